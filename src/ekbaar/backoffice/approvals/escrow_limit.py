"""Refuse a manual journal that would take other people's money out of the escrow."""

from ekbaar.backoffice.recon.escrow import BeyondOwnMoney, before_and_after, guarded_accounts
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, advisory_lock
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, Line


async def require_own_money(connection: Connection, settings: Settings, journal: Journal) -> None:
    """Goes by the journal's lines, whatever its kind. One that does not reduce the escrow's cover always passes."""
    guarded = guarded_accounts(settings)
    leaving = [line for line in journal.lines if line.account in guarded and line.amount_paise < 0]
    if not leaving:
        if guarded and _books_suspense_as_ours(journal, guarded):
            await _require_not_short(connection, settings, journal)
        return
    await advisory_lock(connection, "escrow")
    # Rounding a challan costs a few rupees, and must not keep tax from being paid.
    rounding = [
        line for line in journal.lines if journal.kind == "tax_deposit" and line.account == accounts.ROUNDING
    ]
    lines = [*journal.lines, *(Line(leaving[0].account, line.amount_paise) for line in rounding)]
    before, after = await before_and_after(connection, settings, lines)

    debited_paise = sum(
        [await _already_debited_paise(connection, line, journal.reference) for line in leaving]
    )
    taken_paise = before.spare_paise - after.spare_paise
    own_paise = max(before.spare_paise + debited_paise, 0)
    if taken_paise > own_paise:
        raise BeyondOwnMoney(before.account, taken_paise, own_paise)


def _books_suspense_as_ours(journal: Journal, guarded: set[str]) -> bool:
    debited = {line.account for line in journal.lines if line.amount_paise > 0} - guarded
    return any(accounts.family_of(each) in (accounts.MAIN_BOOKS, "bank") for each in debited) and any(
        line.account == accounts.SUSPENSE and line.amount_paise < 0 for line in journal.lines
    )


async def _require_not_short(connection: Connection, settings: Settings, journal: Journal) -> None:
    """The money has already left, and is in suspense. Booking it as a withdrawal would hide that it was not ours."""
    is_from_escrow = await connection.fetchval(
        """
        SELECT EXISTS (
            SELECT FROM bank_lines WHERE outcome = 'suspense' AND 'bank:' || account = ANY($1) AND amount_paise < 0
        )
        """,
        list(guarded_accounts(settings)),
    )
    if is_from_escrow:
        await advisory_lock(connection, "escrow")
        _, after = await before_and_after(connection, settings, journal.lines)
        if after.spare_paise < 0:
            taken_paise = -sum(
                line.amount_paise for line in journal.lines if line.account == accounts.SUSPENSE
            )
            raise BeyondOwnMoney(after.account, taken_paise, max(after.spare_paise + taken_paise, 0))


async def _already_debited_paise(connection: Connection, line: Line, utr: str | None) -> int:
    """A debit that the statement showed first is already off the balance, until it is matched with this journal."""
    is_in_suspense = await connection.fetchval(
        """
        SELECT EXISTS (
            SELECT FROM bank_lines
            WHERE outcome = 'suspense' AND 'bank:' || account = $1 AND amount_paise = $2 AND $3 = ANY(tokens)
        ) AND NOT EXISTS (
            SELECT FROM bank_items WHERE cleared_on IS NULL AND 'bank:' || account = $1 AND reference = $3
        )
        """,
        line.account,
        line.amount_paise,
        utr,
    )
    return -line.amount_paise if is_in_suspense else 0
