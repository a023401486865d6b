"""Match payments of fees that a provider bills separately, made from the bank or out of a later batch.

The cost was booked with the fee, so a payment only clears `provider_payable`. It carries no reference of ours and is
recognised by its narration. So it is accepted only up to what is owed, and anything more becomes a case.
"""

import re
from collections import Counter, defaultdict
from datetime import date, timedelta
from typing import Literal, NamedTuple

from ekbaar.core.clock import end_of_day, start_of_day
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import read_balances
from ekbaar.providers.registry import statement_names

# No aggregator's fee is above this.
MAX_FEE_PERCENT = 5
# An invoice can cover payments that are yet to settle, and their fees are booked only when they do.
_BOOKED_WITHIN = timedelta(days=5)
_NO_END = date(9000, 1, 1)


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![A-Z])(?:{words})(?![A-Z])", re.I)


_FEES = _any_word("(?:RZP|PG)?FEES?|CHARGES?|CHRGS?|INVOICE|MDR|POSTPAID")
_CREDITS = _any_word("(?:FEES?|(?P<refund>REFUND))[ _-]?CREDITS?")
# Separate costs, which no settlement line or payout has billed.
_OTHER_FEES = _any_word("CHARGE ?BACK|DISPUTE|PENALTY|INSTANT|ANNUAL|AMC|SET ?UP|MAINTENANCE|SUBSCRIPTION")

# What this run's unbooked batches will add by that day, less what the ledger has added since that day.
_NOT_IN_BALANCE = """
    SELECT (
        coalesce(sum(CASE WHEN is_reversed OR is_history THEN 0 ELSE billed_paise - collected_paise END + (
            SELECT coalesce(sum(amount_paise), 0)
            FROM jsonb_to_recordset(booked) AS line (account text, amount_paise bigint) WHERE account = $2
        )), 0)
        + (SELECT coalesce(sum(amount_paise), 0) FROM entries WHERE account = $2 AND posted_at >= $4)
    )::bigint
    FROM batches WHERE provider = $1 AND NOT is_booked AND settled_on <= $3
"""
# Payout fees refunded since that instant.
_REFUNDED_FEES = """
    SELECT coalesce(sum(amount_paise), 0)::bigint FROM entries
    WHERE account = $1 AND posted_at >= $2 AND amount_paise > 0
      AND (SELECT kind FROM journals WHERE id = journal_id) = 'payout_fee'
"""
_BILLED_BY_BATCH = """
    SELECT settled_on, billed_paise, (
        SELECT coalesce(sum(billed_paise), 0)::bigint FROM settlement_lines
        WHERE batch = number AND kind = 'refund' AND billed_paise <> 0
    )
    FROM batches WHERE provider = $1 AND settled_on BETWEEN $2 AND $3 AND NOT (is_reversed OR is_history)
"""

# Skips adjustments whose case is closed: an operator has already booked that money.
_ADJUSTMENTS = """
    SELECT line_id, batch, provider, amount_paise, (SELECT note FROM settlement_lines WHERE id = line_id),
           (SELECT settled_on FROM batches WHERE number = batch)
    FROM breaks WHERE kind = 'adjustment' AND (
        SELECT closed_at FROM cases WHERE id = (
            SELECT case_id FROM findings WHERE kind = 'settlement_adjustment'
              AND subject IN ('stl_' || line_id, (SELECT id FROM batches WHERE number = batch))
            ORDER BY subject <> 'stl_' || line_id LIMIT 1
        )
    ) IS NULL
    ORDER BY batch, line_id
"""
_COLLECT = """
    WITH cleared AS (DELETE FROM breaks WHERE line_id = $1)
    UPDATE batches SET collected_paise = collected_paise - $3, is_booked = false WHERE number = $2
"""


class BillPayment(NamedTuple):
    outcome: Literal["fees", "credits"]
    account: str


class _CreditsMove(NamedTuple):
    day: date
    is_for_refunds: bool
    paise: int  # bought, or spent if it is below zero


def _purchase(narration: str, day: date, amount_paise: int) -> _CreditsMove | None:
    words = _CREDITS.search(narration)
    return _CreditsMove(day, bool(words["refund"]), -amount_paise) if words and amount_paise < 0 else None


def all_providers(settings: Settings) -> list[str]:
    return list(dict.fromkeys([*settings.providers, *settings.payout_providers]))


def find_named_provider(settings: Settings, narration: str) -> str | None:
    """The one provider whose name begins a word of the narration."""
    named = [
        provider
        for provider in all_providers(settings)
        if any(
            re.search(rf"(?<![A-Z]){re.escape(name)}", narration, re.I) for name in statement_names(provider)
        )
    ]
    return named[0] if len(named) == 1 else None


def _mentions_fees(words: str) -> bool:
    return bool(_FEES.search(words)) and not _OTHER_FEES.search(words)


class ProviderBills:
    """What is owed to each provider. Valid only until the journals for the lines that it has explained are posted."""

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings
        self._paid_paise = Counter[str]()
        self._bought: dict[str, list[_CreditsMove]] = defaultdict(list)

    async def explain(self, narration: str, day: date, amount_paise: int) -> BillPayment | None:
        """Recognise a statement line as a fee payment or a purchase of credits, by its narration."""
        if not (_mentions_fees(narration) or _CREDITS.search(narration)):
            return None
        if (provider := find_named_provider(self._settings, narration)) is None:
            return None
        if purchase := _purchase(narration, day, amount_paise):
            self._bought[provider].append(purchase)
            return self._pay("credits", provider, amount_paise)
        if not await self.is_owed(provider, day, amount_paise):
            return None
        return self._pay("fees", provider, amount_paise)

    async def accept(self, provider: str, day: date, amount_paise: int) -> BillPayment:
        """Accept a statement line that operators attribute to the provider. More than is owed counts as an advance."""
        is_advance = amount_paise < 0 and not await self.is_owed(provider, day, amount_paise)
        return self._pay("credits" if is_advance else "fees", provider, amount_paise)

    def _pay(self, outcome: Literal["fees", "credits"], provider: str, amount_paise: int) -> BillPayment:
        self._paid_paise[provider] -= amount_paise
        return BillPayment(outcome, accounts.provider_payable(provider))

    async def is_owed(self, provider: str, day: date, amount_paise: int) -> bool:
        """Whether that much was owed to the provider by about that day or, for a credit, is owed by it."""
        if amount_paise > 0:
            return amount_paise <= -await self._balance(provider, _NO_END)
        # Credits pay only for their own purpose, so a provider that holds some may still collect its other fees.
        owed_paise = min(
            [
                await self._balance(provider, by) + await self._unspent_credits_paise(provider, by)
                for by in (day + _BOOKED_WITHIN, _NO_END)
            ]
        )
        refunded_paise: int = await self._connection.fetchval(
            _REFUNDED_FEES, accounts.provider_payable(provider), start_of_day(day)
        )
        short_paise = -amount_paise - owed_paise - refunded_paise
        return short_paise <= 0 or short_paise <= await self._max_unbilled_paise(provider, day)

    async def _balance(self, provider: str, by: date) -> int:
        """The payable account's balance at the end of that day, including what this run has yet to book."""
        account = accounts.provider_payable(provider)
        (payable,) = await read_balances(self._connection, [account])
        more_paise: int = await self._connection.fetchval(
            _NOT_IN_BALANCE, provider, account, by, end_of_day(by)
        )
        return payable.balance_paise + more_paise - self._paid_paise[provider]

    async def _unspent_credits_paise(self, provider: str, by: date) -> int:
        """Unspent credits. Fee credits pay fees and refund credits pay refunds, from the day that they are bought."""
        lines = await self._connection.fetch(
            "SELECT narration, day, amount_paise FROM bank_lines WHERE about = $1 AND outcome = 'credits'",
            accounts.provider_payable(provider),
        )
        purchases = [*(_purchase(*line) for line in lines), *self._bought[provider]]
        if not (moves := [each for each in purchases if each and each.day <= by]):
            return 0
        for day, billed_paise, refunds_paise in await self._connection.fetch(
            _BILLED_BY_BATCH, provider, min(moves).day, by
        ):
            moves += [
                _CreditsMove(day, True, -refunds_paise),
                _CreditsMove(day, False, refunds_paise - billed_paise),
            ]
        left = Counter[bool]()
        for move in sorted(moves, key=lambda each: (each.day, -each.paise)):
            left[move.is_for_refunds] = max(left[move.is_for_refunds] + move.paise, 0)
        return left.total()

    async def _max_unbilled_paise(self, provider: str, day: date) -> int:
        """The most that an aggregator which bills separately can charge for payments not yet in a batch."""
        last = await self._connection.fetchrow(
            """
            SELECT settled_on, billed_paise FROM batches
            WHERE provider = $1 AND fee_paise > 0 ORDER BY settled_on DESC, number DESC LIMIT 1
            """,
            provider,
        )
        if last is None or last["billed_paise"] <= 0 or provider not in self._settings.providers:
            return 0
        unsettled_paise: int = await self._connection.fetchval(
            """
            SELECT coalesce(sum(amount_paise), 0)::bigint FROM receivables
            WHERE provider = $1 AND kind = 'payment' AND day > $2 AND day <= $3
            """,
            provider,
            self._settings.bank_holidays.last_day_due_by(
                last["settled_on"], self._settings.providers[provider].settlement_days
            ),
            day,
        )
        return unsettled_paise * MAX_FEE_PERCENT // 100


async def match_adjustments(connection: Connection, settings: Settings) -> None:
    """An aggregator may collect its invoice, or refund a fee, as an adjustment in a later batch."""
    bills = ProviderBills(connection, settings)
    for line_id, batch, provider, amount_paise, note, settled_on in await connection.fetch(_ADJUSTMENTS):
        if _mentions_fees(note or "") and await bills.is_owed(provider, settled_on, amount_paise):
            await connection.execute(_COLLECT, line_id, batch, amount_paise)
