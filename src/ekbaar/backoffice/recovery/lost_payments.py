"""Recovers lost payments, refunds and disputes. Once its attempt exists again, each is applied like any update."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from asyncpg import Record
from msgspec.structs import replace

from ekbaar.backoffice.recovery import records
from ekbaar.backoffice.recovery.records import Evidence, RecoveryCaseType, RecoveryItem, Search
from ekbaar.core.methods import Method
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, transaction_as
from ekbaar.infra.cases import queue
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.attempt_lookup import attempt_id_sql
from ekbaar.payments.change import CaseType, CheckoutChange, ReceivedUpdate
from ekbaar.payments.records import Cause, Checkout, CheckoutStatus, Payment, PaymentStatus, Step
from ekbaar.payments.rules import results
from ekbaar.payments.rules.refunds.after_restore import is_surplus_reference, parse_reference
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.providers.interface.errors import RetryableError
from ekbaar.providers.interface.gateway import (
    ChargeState,
    GatewayConnector,
    ListedTransaction,
    OrderMetadata,
    OrderUpdate,
)

_PAYMENT_ID = re.compile(r"pmt_[0-9a-z]{28}")
# Time for people to find out, over a weekend, whether an order was shipped.
_LATE_DECISION = timedelta(days=3)
# An item is deferred until the list's last page, since any page may show that it was refunded.
_UNTIL_LISTED = timedelta(days=365)
_DEFERRED = "others_first"
_DEFERRED_SECONDS = 2

_ATTEMPT = f"""
    SELECT id, provider_order_id FROM shard.payments
    WHERE id = {attempt_id_sql("$1", order_id="$2", charge_ids=["$3"], reference="$4")}
"""
_BOOKED = """
    SELECT ARRAY(SELECT charge_id FROM shard.payments WHERE provider = $1 AND charge_id = ANY($2)),
           ARRAY(
               SELECT reference FROM shard.refund_attempts WHERE reference = ANY($3) AND provider_refund_id IS NOT NULL
           ),
           ARRAY(SELECT reference FROM shard.refund_attempts WHERE reference = ANY($3))
"""
_ABOUT_TO_EXPIRE = """
    SELECT DISTINCT provider_order_id FROM shard.payments
    WHERE checkout_id = ANY(ARRAY(SELECT id FROM shard.checkouts WHERE due_at <= $2 AND status = 'OPEN'))
      AND provider = $1 AND provider_order_id IS NOT NULL AND handover IS NOT NULL AND charge_id IS NULL
"""
_HAS_OTHERS = f"""
    SELECT EXISTS (
        SELECT FROM recovery_items WHERE due_at IS NOT NULL AND id <> $1 AND (error ^@ '{_DEFERRED}') IS NOT TRUE
    )
        OR EXISTS (SELECT FROM searches, recoveries WHERE due_at IS NOT NULL AND lifted_at IS NULL)
"""
# A worker that has lost its lease must defer no item: the last page, which makes them due, may have been stored.
_HOLDS_LEASE = "SELECT true FROM searches WHERE id = $1 AND due_at = $2 FOR UPDATE"
_MAKE_DUE = "UPDATE recovery_items SET due_at = $2 WHERE channel = $1 AND due_at > $3"
_AS_ORPHAN = """
    ON CONFLICT (id) DO UPDATE SET evidence = excluded.evidence, is_orphan = true, order_id = excluded.order_id,
        amount_paise = excluded.amount_paise, errors = 0, error = NULL, due_at = NULL
"""
_ORPHANS_ORDERS = (
    "SELECT ARRAY(SELECT order_id FROM recovery_items WHERE due_at IS NULL AND order_id IS NOT NULL)"
)
_RETRY_ORPHANS = """
    UPDATE recovery_items SET due_at = $1
    WHERE due_at IS NULL AND (order_id, amount_paise) IN (SELECT * FROM unnest($2::text[], $3::bigint[]))
"""


@dataclass(frozen=True, slots=True)
class PaymentRecovery:
    database: Database
    runtime: Runtime
    unit_of_work: CheckoutUnitOfWork
    connector: GatewayConnector

    async def search(self, search: Search) -> str | None:
        """Store an item for each unbooked transaction on one page, and return the next page's cursor."""
        name, now = self.connector.name, self.runtime.now()
        later = now + _UNTIL_LISTED
        page = await self.connector.list_transactions(search.since, search.until, search.cursor)
        async with transaction_as(self.database, SYSTEM_ACTOR, now) as connection:
            # This may lock the recovery, which everything else locks before its searches.
            transactions = await self._not_booked(connection, page.items)
            if not await connection.fetchval(_HOLDS_LEASE, search.id, search.due_at):
                return search.cursor
            if search.cursor is None:
                # Razorpay lists a payment by when it began, which for these may be before the search's period.
                rows = await fetch_all(connection, _ABOUT_TO_EXPIRE, name, search.until)
                transactions += [ListedTransaction(order_id=order_id) for (order_id,) in rows]
            items = [
                records.new_item(name, each.order_id or each.charge_id, Evidence(transaction=each), later)
                for each in transactions
            ]
            await records.add_items(connection, items)
            if page.gap:
                summary = f"{page.gap} Compare its dashboard with the books for the time that was searched."
                kind, ours = (
                    RecoveryCaseType.SEARCH_INCOMPLETE,
                    {"since": search.since, "until": search.until},
                )
                await queue.open_case(connection, self.runtime, kind, name, summary, ours=ours)
            if page.cursor is None:
                await connection.execute(_MAKE_DUE, name, now, now + _UNTIL_LISTED / 2)
        return page.cursor

    async def recover(self, item: RecoveryItem) -> None:
        """Afterwards it is booked, or is not ours, or is stored as an orphan."""
        transaction, metadata = item.evidence.transaction, None
        assert transaction is not None  # Every item at a gateway has one.
        attempt = await self._find_attempt(transaction, None)
        if attempt is None:
            metadata = await self.connector.get_order_metadata(transaction)
            if metadata is None or not _PAYMENT_ID.fullmatch(metadata.reference or ""):
                return  # Something else uses the same account.
            attempt = await self._find_attempt(transaction, metadata.reference)
            if attempt is None:
                await self._recover_attempt(item.id, metadata, in_full=transaction.is_return)
                return
        (attempt_id, order_id), asked_at = attempt, self.runtime.now()
        update = await self.connector.check_order(
            attempt_id, metadata.order_id if metadata else order_id, in_full=transaction.is_return
        )
        await self._defer_if_surplus(item.id, update)
        await self.unit_of_work.apply(
            Payment, attempt_id, Cause.RECONCILIATION, _apply_update, ReceivedUpdate(update, asked_at)
        )

    async def _not_booked(
        self, connection: Connection, transactions: list[ListedTransaction]
    ) -> list[ListedTransaction]:
        references = {
            each.refund_reference for each in transactions if parse_reference(each.refund_reference)
        }
        booked = await fetch_all(
            connection,
            _BOOKED,
            self.connector.name,
            [each.charge_id for each in transactions],
            list(references),
        )
        charges, refunds, planned = (set().union(*each) for each in zip(*booked, strict=True))
        if references.difference(planned):
            await records.record_loss(connection)
        return [
            each
            for each in transactions
            if (each.refund_reference not in refunds if each.is_return else each.charge_id not in charges)
        ]

    async def _find_attempt(self, listed: ListedTransaction, reference: str | None) -> Record | None:
        """Its id, and the id of its order at the gateway."""
        ids = listed.order_id, listed.charge_id, reference
        return next(iter(await fetch_all(self.database, _ATTEMPT, self.connector.name, *ids)), None)

    async def _recover_attempt(self, current_id: str, metadata: OrderMetadata, *, in_full: bool) -> None:
        name, reference, asked_at = self.connector.name, metadata.reference or "", self.runtime.now()
        update = await self.connector.check_order(reference, metadata.order_id, in_full=in_full)
        captures = [each for each in update.charges if each.state is ChargeState.CAPTURED]
        if not captures:
            return
        amount_paise = captures[0].amount_paise
        async with transaction_as(self.database, SYSTEM_ACTOR, self.runtime.now()) as connection:
            await records.record_loss(connection)
            # One that was opened after the payment is the same order again, unless its total says otherwise.
            checkouts = await fetch_all(
                connection,
                "SELECT id FROM shard.checkouts WHERE order_id = $1 AND (id < $2 OR amount_paise = $3)",
                metadata.shop_order_id,
                reference.replace("pmt_", "chk_"),
                amount_paise,
            )
            if not checkouts:
                await self._store_orphan(connection, metadata, amount_paise)
                return
        await self._defer_if_surplus(current_id, update)
        received = ReceivedUpdate(update, asked_at)
        await self.unit_of_work.apply(
            Checkout, checkouts[0]["id"], Cause.RECONCILIATION, _recreate_attempt, name, metadata, received
        )

    async def _defer_if_surplus(self, current_id: str, update: OrderUpdate) -> None:
        """A payment that we refunded as surplus must be booked after the one that paid its checkout, at any gateway."""
        if _surplus_charges(update) and await self.database.fetchval(_HAS_OTHERS, current_id):
            raise RetryableError(_DEFERRED, "it waits for the rest of the search", _DEFERRED_SECONDS)

    async def _store_orphan(self, connection: Connection, metadata: OrderMetadata, paise: int) -> None:
        """It is neither booked nor refunded: the order may have been shipped, and only the shop knows its sellers."""
        name, order_id, payment_id = self.connector.name, metadata.shop_order_id, metadata.reference or ""
        listed = ListedTransaction(order_id=metadata.order_id, is_return=True)
        item = records.new_item(
            name, metadata.order_id, Evidence(transaction=listed, reference=payment_id), None
        )
        orphan = replace(item, is_orphan=True, order_id=order_id, amount_paise=paise)
        await records.RECOVERY_ITEMS.insert(connection, [orphan], _AS_ORPHAN)
        await queue.open_case(
            connection,
            self.runtime,
            RecoveryCaseType.ORPHANED_PAYMENT,
            payment_id,
            f"{name} took {format_paise(paise)} for order {order_id}, whose checkout the database has lost. "
            "Have the shop open it again, with the same order_id and total, and it is paid.",
            amount_paise=paise,
            ours={"order_id": order_id},
            theirs={"order_id": metadata.order_id},
        )


async def retry_orphans(database: Database, now: datetime) -> bool:
    """Those whose checkout the shop has opened again. True if there are any."""
    query = "SELECT order_id, amount_paise FROM shard.checkouts WHERE order_id = ANY($1)"
    opened = await fetch_all(database, query, await database.fetchval(_ORPHANS_ORDERS))
    return (
        bool(opened) and await database.execute(_RETRY_ORPHANS, now, *zip(*opened, strict=True)) != "UPDATE 0"
    )


def defer_late_refunds(change: CheckoutChange, _: Payment) -> None:
    """A late payment is refunded unless the shop accepts it, which the shop may have done in the time that was lost."""
    for payment in change.aggregate.all(Payment):
        if payment.decide_by is None or change.aggregate.promised_paise(payment):
            continue
        change.update(payment, decide_by=max(payment.decide_by, change.now + _LATE_DECISION))
        change.open_case(
            CaseType.LATE_IN_DOUBT,
            payment.id,
            payment.amount_paise,
            f"{payment.id} is late, and the database may have lost its acceptance. If the "
            f"order was shipped, accept it. Otherwise it is refunded in {_LATE_DECISION.days} days.",
            ours={},
            theirs={},
        )


def _surplus_charges(update: OrderUpdate) -> set[str]:
    """The ids of the charges that we refunded automatically, as surplus."""
    return {each.charge_id for each in update.refunds if is_surplus_reference(each.reference)}


def _apply_update(change: CheckoutChange, attempt: Payment, received: ReceivedUpdate) -> None:
    """A charge that was surplus must be surplus again. Otherwise it would pay, and ship, its order."""
    update, surplus = received.update, _surplus_charges(received.update)
    kept = tuple(each for each in update.charges if each.id not in surplus)
    kept_only = replace(update, charges=kept, refunds=(), disputes=())
    results.apply(change, attempt.id, ReceivedUpdate(kept_only, received.asked_at))
    checkout = change.checkout
    was_late = any(
        each.id in surplus and each.amount_paise == checkout.amount_paise for each in update.charges
    )
    if was_late and checkout.status is CheckoutStatus.OPEN:
        change.emit(EventType.CHECKOUT_EXPIRED, change.update(checkout, status=CheckoutStatus.EXPIRED))
    results.apply(change, attempt.id, received)


def _recreate_attempt(
    change: CheckoutChange,
    checkout: Checkout,
    provider: str,
    metadata: OrderMetadata,
    received: ReceivedUpdate,
) -> None:
    attempt_id = metadata.reference or ""
    if (attempt := change.aggregate.find(Payment, attempt_id)) is None:
        step = Step(status=PaymentStatus.PENDING, cause=change.cause, detail="recovered", at=change.now)
        attempt = change.add(
            Payment(
                id=attempt_id,
                checkout_id=checkout.id,
                attempt_id=attempt_id,
                method=next((each for each in Method if each == metadata.method), Method.UPI_INTENT),
                provider=provider,
                status=step.status,
                amount_paise=checkout.amount_paise,
                history=(step,),
                created_at=change.now,
            )
        )
    _apply_update(change, attempt, received)
    defer_late_refunds(change, attempt)
    change.close_case(RecoveryCaseType.ORPHANED_PAYMENT, attempt_id, f"Booked on {checkout.id}.")
