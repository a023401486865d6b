"""Recovers lost payouts. Each is booked under its own id as if it had just been sent, and then proceeds as usual."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from math import ceil, sqrt

from msgspec.structs import replace

from ekbaar.backoffice.recovery import records
from ekbaar.backoffice.recovery.records import Evidence, RecoveryCaseType, RecoveryItem, Search
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, transaction_as
from ekbaar.infra.cases import queue
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.ledger.journals import Journal
from ekbaar.payouts.booking import rail_for
from ekbaar.payouts.effects import PayoutEffects
from ekbaar.payouts.id_series import PAYOUT_ID, Series, load_series, skip_past
from ekbaar.payouts.records import BANK_ACCOUNTS, PAYOUTS, AccountStatus, BankAccount, Payout
from ekbaar.payouts.rules import results, transitions
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.payouts.service import Payouts
from ekbaar.providers.interface.gateway import ProviderPage
from ekbaar.providers.interface.payouts import PayoutConnector, PayoutState, PayoutUpdate
from ekbaar.providers.payout_providers import payout_channel
from ekbaar.sellers.directory import lock_sellers

_CASE_TYPE = RecoveryCaseType.ORPHANED_PAYOUT
_PROBES_AT_ONCE = 25
# As many as a worker sends at once. Times the square root of the minutes lost: 1,215 ids for a day.
_MIN_MARGIN = 32
# If no witness has said how far the series went, a whole run may have been refused before one payout arrived.
_WHOLE_RUN = """
    SELECT count(*) FROM sellers WHERE EXISTS (
        SELECT FROM recoveries WHERE lifted_at IS NULL AND is_held AND cause <> 'commits_lost'
    )
"""

# Cashfree's id for a payee is our own for the account, even if the database has lost its registration.
_IS_PAYEE = "(payee_ids @> jsonb_build_object({provider}::text, {payee}::text) OR bank_accounts.id = {payee})"
_OF_ONE_SELLER = "count(DISTINCT seller_id) = 1 AND count(seller_id) = count(*)"
_ACCOUNT = f"""
    SELECT max(id) FROM bank_accounts WHERE {_IS_PAYEE.format(provider="$1", payee="$2")} HAVING {_OF_ONE_SELLER}
"""
_IS_ORPHANS_PAYEE = _IS_PAYEE.format(
    provider="split_part(channel, '/', 1)", payee="(evidence #>> '{payout,payee_id}')"
)
# Orphans whose payee has become known.
RETRY_ORPHANS = f"""
    UPDATE recovery_items SET due_at = $1 WHERE due_at IS NULL AND evidence ? 'payout'
      AND (SELECT {_OF_ONE_SELLER} FROM bank_accounts WHERE {_IS_ORPHANS_PAYEE})
"""

# What a lost payout kept in reserve is not known, so its lines show no change.
_LAST_RESERVE = "SELECT reserved_paise FROM payouts WHERE seller_id = $1 ORDER BY serial DESC LIMIT 1"


@dataclass(frozen=True, slots=True)
class PayoutRecovery:
    database: Database
    runtime: Runtime
    vault: Vault
    payouts: Payouts
    connector: PayoutConnector

    async def search(self, search: Search) -> str | None:
        """Store an item for each unconfirmed payout on one page, and return the next page's cursor."""
        async with self.database.connection() as connection:
            series = await load_series(connection, self.runtime, self.connector.name)
        listed = await self.connector.list_payouts(search.since, search.until, search.cursor)
        page = await self._probe_series(search, series) if listed is None else listed
        ours = {each.reference or "" for each in page.items if PAYOUT_ID.fullmatch(each.reference or "")}

        channel, now = payout_channel(self.connector.name), self.runtime.now()
        async with self.database.transaction() as connection:
            await skip_past(connection, series.provider, max(map(series.number_of, ours), default=0))
            rows = await connection.fetch(
                "SELECT id FROM payouts WHERE id = ANY($1) AND provider_payout_id IS NOT NULL", list(ours)
            )
            unconfirmed = ours - {payout_id for (payout_id,) in rows}
            if listed is None and search.cursor is None:
                rows = await connection.fetch(
                    "SELECT id FROM payouts WHERE status = 'PENDING' AND provider = $1 AND provider_payout_id IS NULL",
                    self.connector.name,
                )
                unconfirmed |= {payout_id for (payout_id,) in rows}
            items = [records.new_item(channel, each, Evidence(reference=each), now) for each in unconfirmed]
            await records.add_items(connection, items)
        return page.cursor

    async def recover(self, item: RecoveryItem) -> None:
        """Afterwards it is booked, or moved no money, or is stored as an orphan."""
        payout_id, asked_at = item.evidence.reference or "", self.runtime.now()
        update = await self.connector.check_payout(payout_id, None)
        if update is None:
            return
        async with transaction_as(self.database, SYSTEM_ACTOR, self.runtime.now()) as connection:
            await advisory_lock(connection, "payouts")
            known = await PAYOUTS.first(connection, "WHERE id = $1", payout_id)
            if not known or known.sent_at is None:
                await records.record_loss(connection)
            if known:
                await self.payouts.unit_of_work.apply_within(
                    connection, payout_id, results.apply_update, update, asked_at=asked_at
                )
            elif account_id := await connection.fetchval(_ACCOUNT, self.connector.name, update.payee_id):
                (account,) = await BANK_ACCOUNTS.select(connection, "WHERE id = $1", account_id)
                await self._book(connection, update, account, None)
            elif update.state is PayoutState.FAILED:
                await self._close_case(connection, payout_id, "It has failed, so nobody was paid.")
            else:
                await self._store_orphan(connection, item, update)

    async def adopt(
        self, connection: Connection, orphan: RecoveryItem, seller_id: str | None, refund_id: str | None
    ) -> tuple[str, list[Journal]]:
        """For the approval `adopt_payout`. With neither a seller nor a refund, the payout is left to reconciliation."""
        update = orphan.evidence.payout
        assert update is not None  # as `_store_orphan` stored it
        payout_id, payee = update.reference or "", f"{self.connector.name}'s {update.payee_id}"
        what = f"payout {payout_id}, {format_paise(update.amount_paise)} to {payee}"
        await connection.execute("DELETE FROM recovery_items WHERE id = $1", orphan.id)
        if seller_id and refund_id:
            raise Invalid("refund_id", "cannot be given with seller_id")
        if not seller_id and not refund_id:
            await self._close_case(connection, payout_id, "It was left to reconciliation.")
            warning = "If it paid a seller or a refund, that will be paid again."
            return f"Leave {what}, with no payee. {warning}", []
        if seller_id and not await lock_sellers(connection, [seller_id]):
            raise NotFound("seller", seller_id)
        if refund_id:
            owed_paise = await self.payouts.refunds.begin_transfer(
                connection, refund_id, payout_id, already_sent=True
            )
            if owed_paise != update.amount_paise:
                raise Invalid(
                    "refund_id", f"is for {format_paise(owed_paise)}, which is not the payout's amount"
                )
        account = self._lost_account(update, seller_id)
        await BANK_ACCOUNTS.insert(connection, [account])
        journals = await self._book(connection, update, account, refund_id)
        return f"Book {what}, as having gone to {seller_id or f'refund {refund_id}'}.", journals

    async def _probe_series(self, search: Search, series: Series) -> ProviderPage[PayoutUpdate]:
        """For a provider with no list: look up the next ids of the series. The cursor is the last number looked up.

        It ends a margin past the last known id, in case the last witness is gone.
        """
        first = int(search.cursor or search.payouts) + 1
        numbers = range(first, first + _PROBES_AT_ONCE)
        answers = await asyncio.gather(
            *(self.connector.check_payout(series.id_of(number), None) for number in numbers),
            return_exceptions=True,
        )
        found: dict[int, PayoutUpdate] = {}
        for number, answer in zip(numbers, answers, strict=True):
            if isinstance(answer, BaseException):
                if number == first:
                    raise answer
                numbers = range(first, number)  # A rate limit may never allow a whole page.
                break
            if answer:
                found[number] = answer
        margin = ceil(_MIN_MARGIN * sqrt(1 + (search.until - search.since) / timedelta(minutes=1)))
        end = max([series.issued, series.remembered, *found]) + margin
        if numbers[-1] >= end:
            end += await self.database.fetchval(_WHOLE_RUN)
        is_done = numbers[-1] >= end
        return ProviderPage(list(found.values()), None if is_done else str(numbers[-1]))

    async def _book(
        self, connection: Connection, update: PayoutUpdate, account: BankAccount, refund_id: str | None
    ) -> list[Journal]:
        effects, name = PayoutEffects(self.runtime, self.runtime.now()), self.connector.name
        sent_at = update.created_at or effects.now
        payout = Payout(
            id=update.reference or "",
            number=(await load_series(connection, self.runtime, name)).number_of(update.reference or ""),
            is_recovered=True,
            seller_id=account.seller_id,
            refund_id=refund_id,
            bank_account_id=account.id,
            provider=name,
            paid_from=self.payouts.payout_providers.settings[name].bank_account,
            amount_paise=update.amount_paise,
            reserved_paise=await connection.fetchval(_LAST_RESERVE, account.seller_id) or 0,
            rail=rail_for(update.amount_paise, self.connector.max_imps_paise, takes_imps=account.takes_imps),
            provider_payout_id=update.id,
            created_at=sent_at,
            sent_at=sent_at,
            changed_at=effects.now,
        )
        transitions.book_in_transit(effects, payout)
        await PAYOUTS.insert(connection, [payout])
        await effects.write(connection)

        def rule(transfer: Transfer) -> None:
            results.apply_update(transfer, update)
            transfer.update(due_at=effects.now)  # An orphan's update may be stale.

        journals = await self.payouts.unit_of_work.apply_within(connection, payout.id, rule)
        await self._close_case(connection, payout.id, "It is booked.")
        return effects.journals + journals

    def _lost_account(self, update: PayoutUpdate, seller_id: str | None) -> BankAccount:
        """Only the provider's id for it is known. It is not a current account, so it is never paid."""
        return BankAccount(
            id=self.runtime.new_id("ban"),
            seller_id=seller_id,
            is_current=False,
            holder_name="",
            encrypted_number=self.vault.encrypt(""),
            masked_number="unknown",
            number_hash="",
            ifsc="unknown",
            status=AccountStatus.REJECTED,
            reason="forgotten",
            provider=self.connector.name,
            payee_ids={self.connector.name: update.payee_id} if update.payee_id else {},
            created_at=self.runtime.now(),
        )

    async def _store_orphan(self, connection: Connection, item: RecoveryItem, update: PayoutUpdate) -> None:
        payout_id, paise = item.evidence.reference or "", update.amount_paise
        item = replace(
            item, evidence=replace(item.evidence, payout=update), is_orphan=True, amount_paise=paise
        )
        await records.RECOVERY_ITEMS.save(connection, [replace(item, errors=0, error=None, due_at=None)])
        summary = (
            f"The database has lost payout {payout_id}, and cannot tell whose account it went to. "
            f"Find it on {self.connector.name}'s dashboard, and ask for `adopt_payout`."
        )
        theirs = {
            "payout_id": update.id,
            "payee_id": update.payee_id,
            "state": update.state,
            "utr": update.utr,
        }
        await queue.open_case(
            connection, self.runtime, _CASE_TYPE, payout_id, summary, amount_paise=paise, theirs=theirs
        )

    async def _close_case(self, connection: Connection, payout_id: str, resolution: str) -> None:
        await queue.close_case(connection, _CASE_TYPE, payout_id, resolution, self.runtime.now())
