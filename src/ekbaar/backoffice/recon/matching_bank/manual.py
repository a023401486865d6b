"""Match a statement line in suspense as a `match` approval says, in the transaction that approves it."""

import re

from ekbaar.backoffice.recon.checks import bank
from ekbaar.backoffice.recon.checks.findings import sync_cases
from ekbaar.backoffice.recon.locks import lock_recon
from ekbaar.backoffice.recon.matching_bank.file_debits import tag_line
from ekbaar.backoffice.recon.matching_bank.lines import match_bank_lines
from ekbaar.core.errors import Conflict, NotFound
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.approved_journals import note_approval
from ekbaar.ledger.journals import Journal

_LINE_ID = re.compile(r"bln_([0-9]{1,18})")


class CannotMatch(Conflict):
    """The line is not in suspense, or does not fit what you would match it with. `detail` says why."""

    code = "cannot_match"


async def match_line(
    connection: Connection, runtime: Runtime, settings: Settings, subject: str, to: str
) -> tuple[str, list[Journal]]:
    """`to` is a batch's id, a bank file's, a provider's payable account, or a journal's cause, such as a payout."""
    await lock_recon(connection)
    line_id = int(found[1]) if (found := _LINE_ID.fullmatch(subject)) else 0
    line = await connection.fetchrow("SELECT * FROM bank_lines WHERE id = $1", line_id)
    if line is None:
        raise NotFound("bank line", subject)
    if line["outcome"] != "suspense":
        raise CannotMatch(f"{subject} is not in suspense.")
    if line["adjusted_by"]:
        raise CannotMatch(f"{subject} was settled by {line['adjusted_by']}. Book the opposite of that first.")
    reference = await connection.fetchval(
        """
        SELECT reference FROM bank_items
        WHERE account = $1 AND cleared_on IS NULL AND cause_id = $2 AND NOT kind ^@ 'payout_'
        """,
        line["account"],
        to,
    )
    journals = await match_bank_lines(connection, settings, runtime.now(), only=line_id, to=reference or to)
    if not journals and not await tag_line(connection, line_id, to):
        message = f"to: {to} is not a batch, a provider's payable or an unmatched journal of this amount."
        raise CannotMatch(message, field="to")
    await note_approval(connection, journals)
    await sync_cases(connection, runtime, bank.KINDS, await bank.check(connection, settings))
    what = f"{format_paise(line['amount_paise'])} in {line['account']} on {line['day']}"
    return f"Match {subject} ({what}, UTR {line['utr'] or 'none'}) with {to}.", journals
