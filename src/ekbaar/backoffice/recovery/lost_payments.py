"""Forgotten payments, refunds and disputes. Once its attempt is back, each goes the usual way for results."""

import re
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from ekbaar.backoffice.recovery.records import (
    RECOVERY_ITEMS,
    CaseType,
    Evidence,
    RecoveryItem,
    Search,
    add_leads,
    lead_id,
    note_loss,
)
from ekbaar.core.methods import Method
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, transaction_as
from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.attempt_lookup import attempt_id_sql
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Cause, Checkout, CheckoutStatus, Payment, PaymentStatus, Step
from ekbaar.payments.rules import results
from ekbaar.payments.rules.received_update import ReceivedUpdate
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

_PAYMENT_ID = re.compile(r"pmt_[0-9a-v]{28}")
# Time for people to find out, over a weekend, whether an order was shipped.
_LATE_DECISION = timedelta(days=3)
# A lead is put off until the list's last page, since any page may show that it was refunded.
_UNTIL_LISTED = timedelta(days=365)
_OTHERS_FIRST = "others_first"
_OTHERS_FIRST_SECONDS = 2

_ATTEMPT = f"""
    SELECT id, provider_order_id FROM payments
    WHERE id = {attempt_id_sql("$1", order_id="$2", charge_ids=["$3"], reference="$4")}
"""
_BOOKED = """
    SELECT ARRAY(SELECT charge_id FROM payments WHERE provider = $1 AND charge_id = ANY($2)),
           ARRAY(SELECT reference FROM refund_tries WHERE reference = ANY($3) AND provider_refund_id IS NOT NULL),
           ARRAY(SELECT reference FROM refund_tries WHERE reference = ANY($3))
"""
_ABOUT_TO_EXPIRE = """
    SELECT DISTINCT provider_order_id FROM payments
    WHERE checkout_id = ANY(ARRAY(SELECT id FROM checkouts WHERE due_at <= $2 AND status = 'OPEN'))
      AND provider = $1 AND provider_order_id IS NOT NULL AND handover IS NOT NULL AND charge_id IS NULL
"""
_HAS_OTHERS = f"""
    SELECT EXISTS (SELECT FROM leads WHERE due_at IS NOT NULL AND id <> $1 AND (error ^@ '{_OTHERS_FIRST}') IS NOT TRUE)
        OR EXISTS (SELECT FROM searches, recoveries WHERE due_at IS NOT NULL AND lifted_at IS NULL)
"""
# A stray's checkout has been opened again.
WAKE_STRAYS = """
    UPDATE leads SET due_at = $1 WHERE due_at IS NULL
      AND amount_paise = (SELECT amount_paise FROM checkouts WHERE order_id = leads.order_id)
"""


@dataclass(frozen=True, slots=True)
class PaymentRecovery:
    database: Database
    runtime: Runtime
    unit_of_work: CheckoutUnitOfWork
    connector: GatewayConnector

    async def search(self, search: Search) -> str | None:
        """Store the leads on one page, and return the next page's cursor."""
        name, now = self.connector.name, self.runtime.now()
        page = await self.connector.list_transactions(search.since, search.until, search.cursor)
        async with transaction_as(self.database, SYSTEM_ACTOR, now) as connection:
            movements = await self._not_booked(connection, page.items)
            if search.cursor is None:
                # Razorpay lists a payment by when it began, which for these may be before the search's span.
                rows = await connection.fetch(_ABOUT_TO_EXPIRE, name, search.until)
                movements += [ListedTransaction(order_id=order_id) for (order_id,) in rows]
            leads = [
                RecoveryItem(
                    id=lead_id(name, each.order_id or each.charge_id),
                    channel=name,
                    clue=Evidence(movement=each),
                    due_at=now + _UNTIL_LISTED,
                )
                for each in movements
            ]
            await add_leads(connection, leads)
            if page.gap:
                await queue.record(connection, [self._gap_case(search, page.gap)])
            if page.cursor is None:
                await connection.execute(
                    "UPDATE leads SET due_at = $2 WHERE channel = $1 AND due_at > $3",
                    name,
                    now,
                    now + _UNTIL_LISTED / 2,
                )
        return page.cursor

    async def follow(self, lead: RecoveryItem) -> None:
        """Afterwards the books have it, or it is not ours, or it has been stored as a stray."""
        movement, label = lead.clue.movement, None
        assert movement is not None  # Every lead at a gateway has one.
        attempt = await self._find_attempt(movement, None)
        if attempt is None:
            label = await self.connector.get_order_metadata(movement)
            if label is None or not _PAYMENT_ID.fullmatch(label.reference or ""):
                return  # Something else uses the same account.
            attempt = await self._find_attempt(movement, label.reference)
            if attempt is None:
                await self._adopt(lead.id, label, in_full=movement.is_return)
                return
        (attempt_id, order_id), asked_at = attempt, self.runtime.now()
        report = await self.connector.check_order(
            attempt_id, label.order_id if label else order_id, in_full=movement.is_return
        )
        await self._let_others_go_first(lead.id, report)
        await self.unit_of_work.apply(
            Payment, attempt_id, Cause.RECONCILIATION, _hear, attempt_id, ReceivedUpdate(report, asked_at)
        )

    def _gap_case(self, search: Search, gap: str) -> Case:
        return Case(
            id=self.runtime.new_id("case"),
            kind=CaseType.SEARCH_INCOMPLETE,
            subject=self.connector.name,
            summary=f"{gap} Compare its dashboard with the books for the time that was searched.",
            ours={"since": search.since, "until": search.until},
            opened_at=self.runtime.now(),
        )

    async def _not_booked(
        self, connection: Connection, movements: list[ListedTransaction]
    ) -> list[ListedTransaction]:
        references = {each.refund_reference for each in movements if parse_reference(each.refund_reference)}
        ((charges, refunds, planned),) = await connection.fetch(
            _BOOKED, self.connector.name, [each.charge_id for each in movements], list(references)
        )
        if references.difference(planned):
            await note_loss(connection)
        return [
            each
            for each in movements
            if (each.refund_reference not in refunds if each.is_return else each.charge_id not in charges)
        ]

    async def _find_attempt(
        self, movement: ListedTransaction, reference: str | None
    ) -> tuple[str, str | None] | None:
        async with self.database.connection() as connection:
            row = await connection.fetchrow(
                _ATTEMPT, self.connector.name, movement.order_id, movement.charge_id, reference
            )
        return None if row is None else (row[0], row[1])

    async def _adopt(self, lead: str, label: OrderMetadata, *, in_full: bool) -> None:
        name, reference, asked_at = self.connector.name, label.reference or "", self.runtime.now()
        report = await self.connector.check_order(reference, label.order_id, in_full=in_full)
        captures = [each for each in report.charges if each.state is ChargeState.CAPTURED]
        if not captures:
            return
        amount_paise = captures[0].amount_paise
        async with transaction_as(self.database, SYSTEM_ACTOR, self.runtime.now()) as connection:
            await note_loss(connection)
            # One that was opened after the payment is the same order again, unless its total says otherwise.
            checkout_id = await connection.fetchval(
                "SELECT id FROM checkouts WHERE order_id = $1 AND (id < $2 OR amount_paise = $3)",
                label.shop_order_id,
                reference.replace("pmt_", "chk_"),
                amount_paise,
            )
            if checkout_id is None:
                await self._keep_stray(connection, label, amount_paise)
                return
        await self._let_others_go_first(lead, report)
        await self.unit_of_work.apply(
            Checkout,
            checkout_id,
            Cause.RECONCILIATION,
            _put_back,
            name,
            label,
            ReceivedUpdate(report, asked_at),
        )

    async def _let_others_go_first(self, lead: str, report: OrderUpdate) -> None:
        """A payment that we returned as surplus comes after the one that paid its checkout, wherever that is."""
        if _returned(report):
            async with self.database.connection() as connection:
                if await connection.fetchval(_HAS_OTHERS, lead):
                    raise RetryableError(
                        _OTHERS_FIRST, "it waits for the rest of the search", _OTHERS_FIRST_SECONDS
                    )

    async def _keep_stray(self, connection: Connection, label: OrderMetadata, amount_paise: int) -> None:
        """It is neither booked nor refunded: the order may have been shipped, and only the shop knows its sellers."""
        name = self.connector.name
        stray = RecoveryItem(
            id=lead_id(name, label.order_id),
            channel=name,
            clue=Evidence(
                movement=ListedTransaction(order_id=label.order_id, is_return=True), reference=label.reference
            ),
            is_stray=True,
            order_id=label.shop_order_id,
            amount_paise=amount_paise,
            due_at=None,
        )
        case = Case(
            id=self.runtime.new_id("case"),
            kind=CaseType.PAYMENT_STRAY,
            subject=label.reference or "",
            amount_paise=amount_paise,
            summary=f"{name} took {format_paise(amount_paise)} for order {label.shop_order_id}, whose checkout the "
            "database has forgotten. Have the shop open it again, with the same order_id and total, and it is paid.",
            ours={"order_id": label.shop_order_id},
            theirs={"order_id": label.order_id},
            opened_at=self.runtime.now(),
        )
        await RECOVERY_ITEMS.insert(
            connection,
            [stray],
            """
            ON CONFLICT (id) DO UPDATE SET clue = excluded.clue, is_stray = true, order_id = excluded.order_id,
                amount_paise = excluded.amount_paise, errors = 0, error = NULL, due_at = NULL
            """,
        )
        await queue.record(connection, [case])


def put_off_late_refunds(change: CheckoutChange) -> None:
    """Silence refunds a late payment, but the shop may have accepted this one in the time that was lost."""
    for payment in change.aggregate.all(Payment):
        if payment.decide_by is None or change.aggregate.promised_paise(payment):
            continue
        change.update(payment, decide_by=max(payment.decide_by, change.now + _LATE_DECISION))
        change.cases.append(
            Case(
                id=change.runtime.new_id("case"),
                kind=CaseType.LATE_IN_DOUBT,
                subject=payment.id,
                checkout_id=payment.checkout_id,
                amount_paise=payment.amount_paise,
                summary=f"{payment.id} is late, and the database may have forgotten that it was accepted. If the "
                f"order was shipped, accept it. Otherwise it is refunded in {_LATE_DECISION.days} days.",
                ours={"order_id": change.aggregate.checkout.order_id},
                opened_at=change.now,
            )
        )


def _returned(report: OrderUpdate) -> set[str]:
    """The charges that we refunded by ourselves, as being of no use to their checkout."""
    return {each.charge_id for each in report.refunds if is_surplus_reference(each.reference)}


def _hear(change: CheckoutChange, attempt_id: str, received: ReceivedUpdate) -> None:
    """What was surplus must be so again. Otherwise it would pay its checkout, and the order would be shipped."""
    report, returned = received.update, _returned(received.update)
    kept = tuple(each for each in report.charges if each.id not in returned)
    results.apply(
        change,
        attempt_id,
        ReceivedUpdate(replace(report, charges=kept, refunds=(), disputes=()), received.asked_at),
    )
    checkout = change.aggregate.checkout
    was_late = any(
        each.id in returned and each.amount_paise == checkout.amount_paise for each in report.charges
    )
    if was_late and checkout.status is CheckoutStatus.OPEN:
        change.emit(EventType.CHECKOUT_EXPIRED, change.update(checkout, status=CheckoutStatus.EXPIRED))
    results.apply(change, attempt_id, received)


def _put_back(change: CheckoutChange, provider: str, label: OrderMetadata, received: ReceivedUpdate) -> None:
    checkout, attempt_id = change.aggregate.checkout, label.reference or ""
    if change.aggregate.find(Payment, attempt_id) is None:
        step = Step(status=PaymentStatus.PENDING, cause=change.cause, detail="recovered", at=change.now)
        change.add(
            Payment(
                id=attempt_id,
                checkout_id=checkout.id,
                attempt_id=attempt_id,
                method=next((each for each in Method if each == label.method), Method.UPI_INTENT),
                provider=provider,
                status=step.status,
                amount_paise=checkout.amount_paise,
                history=(step,),
                created_at=change.now,
            )
        )
    _hear(change, attempt_id, received)
    put_off_late_refunds(change)
    change.cases.append(
        CaseClosure(
            kind=CaseType.PAYMENT_STRAY,
            subject=attempt_id,
            closed_at=change.now,
            resolution=f"Booked on {checkout.id}.",
        )
    )
