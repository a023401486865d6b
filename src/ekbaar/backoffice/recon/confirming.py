"""Before matching, ask providers about money that a settlement or statement shows and our books lack.

The answer is applied like any status check's, so a confirmed payment pays its order or is refunded.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from asyncpg import Record

from ekbaar.backoffice.recon.locks import recon_transaction
from ekbaar.backoffice.recon.matching_bank.bank_files import BankFileConfirmer
from ekbaar.backoffice.recon.matching_bank.lines import IS_OPEN, PAYOUT_OF_LINE
from ekbaar.backoffice.recon.matching_settlements import lines
from ekbaar.backoffice.recon.matching_settlements.lines import NEW_LINES
from ekbaar.backoffice.recon.matching_settlements.lookups import with_attempts
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.jobs.definitions import Progress
from ekbaar.payments.status_checks import StatusChecks
from ekbaar.payouts.rules import results
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.payout_providers import PayoutProviders

_CALLS_AT_ONCE = 16
_CHANGES_AT_ONCE = 1000
# A run waits for this many answers from each kind of call. Workers ask about the rest, in time for the next run.
_MAX_CHECKS_AWAITED = 5000
# After this long the provider's answer will not change, and the case is left to an operator.
_CHECK_PERIOD = timedelta(days=14)

# `handle` is the aggregator's id for a line's order, or else for its payment.
_COLUMNS = "provider, kind, reference, handle, amount_paise"
_UNMATCHED = f"""
    SELECT {_COLUMNS} FROM (
        SELECT {_COLUMNS} FROM {NEW_LINES} AS new
        UNION ALL SELECT {_COLUMNS} FROM breaks WHERE verdict IN ('unconfirmed', 'early') AND found_at > $2
    ) AS line
    WHERE kind <> 'adjustment' AND NOT EXISTS (
        SELECT FROM receivables AS ours
        WHERE (ours.provider, ours.kind, ours.reference) = (line.provider, line.kind, line.reference)
    )
"""
_BOOKED = """
    SELECT checkout_id, kind, amount_paise FROM receivables
    WHERE kind <> 'payment' AND checkout_id IN (SELECT unnest($1::text[]))
"""

# Payouts with statement lines that their journals do not explain: the first debit and last credit of the amount.
_UNCONFIRMED_PAYOUTS = f"""
    WITH lines AS MATERIALIZED (
        SELECT day, amount_paise, utr, {PAYOUT_OF_LINE} AS payout_id FROM bank_lines AS line
        WHERE {IS_OPEN} AND (outcome IS NULL OR day > $1)
    ), sized AS (
        SELECT *, (SELECT amount_paise FROM payouts WHERE id = payout_id AND provider <> 'bank_file') AS payout_paise
        FROM lines WHERE payout_id IS NOT NULL
    ), theirs AS (
        SELECT payout_id, sum(amount_paise) AS paise,
               min(day) FILTER (WHERE amount_paise = -payout_paise) AS debited_on,
               min(utr) FILTER (WHERE amount_paise = -payout_paise) AS utr,
               max(day) FILTER (WHERE amount_paise = payout_paise) AS returned_on
        FROM sized WHERE payout_paise IS NOT NULL GROUP BY payout_id
    )
    SELECT payout_id, debited_on, utr, returned_on FROM theirs LEFT JOIN (
        SELECT cause_id AS payout_id, sum(amount_paise) AS paise FROM bank_items
        WHERE account = ANY(ARRAY(SELECT DISTINCT account FROM statements)) AND cleared_on IS NULL GROUP BY 1
    ) AS ours USING (payout_id)
    WHERE theirs.paise <> coalesce(ours.paise, 0) OR returned_on IS NOT NULL
"""


@dataclass(frozen=True, slots=True)
class Confirmer:
    database: Database
    runtime: Runtime
    status_checks: StatusChecks
    payout_providers: PayoutProviders
    unit_of_work: PayoutUnitOfWork
    bank_files: BankFileConfirmer

    async def payments(self, progress: Progress) -> None:
        async with recon_transaction(self.database) as connection:
            last_line_id = await lines.last_matched_line(connection)
            since = self.runtime.now() - _CHECK_PERIOD
            attempt_ids = await _unconfirmed_attempts(connection, last_line_id, since)
        unchecked = await _check_each(
            attempt_ids, self.status_checks.check_now, "Confirming payments", progress
        )
        for start in range(0, len(unchecked), _CHANGES_AT_ONCE):
            await asyncio.gather(
                *map(self.status_checks.check_soon, unchecked[start : start + _CHANGES_AT_ONCE])
            )

    async def payouts(self, progress: Progress) -> None:
        """The statement is trusted where the provider does not answer or is out of date."""
        await self.bank_files.confirm()
        async with recon_transaction(self.database) as connection:
            rows = await connection.fetch(_UNCONFIRMED_PAYOUTS, (self.runtime.now() - _CHECK_PERIOD).date())
        await _check_each([row[0] for row in rows], self._check_payout, "Confirming payouts", progress)
        for start in range(0, len(rows), _CHANGES_AT_ONCE):
            await asyncio.gather(*map(self._apply_statement, rows[start : start + _CHANGES_AT_ONCE]))

    async def _apply_statement(self, row: Record) -> None:
        payout_id, debited_on, utr, returned_on = row
        await self.unit_of_work.apply(payout_id, results.apply_statement, debited_on, utr, returned_on)

    async def _check_payout(self, payout_id: str) -> bool:
        found, asked_at = await self.unit_of_work.find(payout_id), self.runtime.now()
        if found is None or (connector := self.payout_providers.connectors.get(found[0].provider)) is None:
            return True
        try:
            update = await connector.check_payout(payout_id, found[0].provider_payout_id)
        except ProviderError:
            return False
        if update is not None:
            await self.unit_of_work.apply(payout_id, results.apply_update, update, asked_at=asked_at)
        return True


async def _unconfirmed_attempts(connection: Connection, last_line_id: int, since: datetime) -> list[str]:
    """Those with more unmatched lines of some kind and amount than their checkout has journals waiting for."""
    theirs = Counter[tuple[str, tuple[str, str, int]]]()
    async for found in with_attempts(connection, _UNMATCHED, last_line_id, since):
        theirs.update(
            (attempt.id, (attempt.checkout_id, line["kind"], line["amount_paise"]))
            for line, attempt in found
            if line["kind"] != "payment" or not attempt.has_lines_charge
        )
    booked = await connection.fetch(_BOOKED, [alike[0] for _, alike in theirs]) if theirs else []
    ours = Counter(map(tuple, booked))
    return sorted({attempt_id for (attempt_id, alike), count in theirs.items() if count > ours[alike]})


async def _check_each(
    ids: Sequence[str], check: Callable[[str], Awaitable[bool]], stage: str, progress: Progress
) -> Sequence[str]:
    """Return the ids left unchecked. Stops once a whole round of calls fails."""
    for start in range(0, min(len(ids), _MAX_CHECKS_AWAITED), _CALLS_AT_ONCE):
        progress(stage, start, len(ids))
        end = start + _CALLS_AT_ONCE
        if not any(await asyncio.gather(*map(check, ids[start:end]))) or end >= _MAX_CHECKS_AWAITED:
            return ids[end:]
    return []
