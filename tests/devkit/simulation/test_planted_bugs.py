"""The oracle can fail: each bug is put into the real code, and must violate the invariant that it would in life."""

import pytest
from msgspec.structs import replace

from ekbaar.backoffice.recon.overdue_captures import OverdueCaptures
from ekbaar.devkit.oracle.invariants import BANK, BUYERS, DURABLE, SELLERS, SHOP, STUCK
from ekbaar.devkit.oracle.transfers import ACCOUNTS, OWED, STOPS
from ekbaar.devkit.simulation import fault_rates, run, shop, workload
from ekbaar.devkit.simulation.fault_rates import Fault
from ekbaar.devkit.simulation.incidents import Incident
from ekbaar.infra.events import outbox
from ekbaar.infra.events.outbox import emit
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import credit, debit
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.errors import RefundTooLarge
from ekbaar.payments.records import Origin, Payment, PaymentStatus, SellerOrder, Source
from ekbaar.payments.rule_runner import RuleRunner
from ekbaar.payments.rules import charges, releases, results
from ekbaar.payments.rules.refunds import requesting
from ekbaar.payouts import gate
from ekbaar.payouts.rules import transitions as payout_transitions
from ekbaar.providers.connectors.cashfree import webhooks as cashfree_events
from ekbaar.providers.connectors.razorpay import webhooks as razorpay_events
from ekbaar.providers.connectors.razorpay.payouts import RazorpayX
from ekbaar.providers.interface.errors import OutcomeUnknown
from ekbaar.tax import calculator


def nothing(*_, **__):
    return None


def drop_trigger(patch, name, table):
    """The database holds the rule too, and would stop the bug before the oracle could see it."""
    real = run._prepare

    async def prepare(database, shards):
        await real(database, shards)
        async with database.connection() as connection:
            await connection.execute(f"DROP TRIGGER {name} ON {table}")

    patch.setattr(run, "_prepare", prepare)


def a_timeout_is_treated_as_failure(patch):
    real = results.fail_check

    def fail_check(change, attempt, lease, error):
        real(change, attempt, lease, error)
        attempt = change.aggregate.get(Payment, attempt.id)
        if attempt.status is PaymentStatus.PENDING and attempt.next_action_issued:
            charges._fail(change, attempt, "timed_out")
            change.emit("payment.failed", attempt)

    patch.setattr(results, "fail_check", fail_check)


def refunds_have_no_cap(patch):
    real_ask = requesting.request_refund

    def ask(change, payment, request):
        try:
            return real_ask(change, payment, request)
        except RefundTooLarge:
            paise = request.amount_paise
            refund = requesting.create(change, payment, paise, Origin.SHOP, Source.SALE, None)
            seller = accounts.seller_held(
                change.aggregate.get(SellerOrder, request.seller_order_id).seller_id
            )
            change.book(
                "refund_asked", refund.id, [debit(seller, paise), credit(accounts.BUYER_PAYABLE, paise)]
            )
            change.bind_key(refund.id)
            return refund.id, False

    patch.setattr(requesting, "request_refund", ask)
    drop_trigger(patch, "within_capture", "refunds")


def a_payout_is_retried_under_a_new_reference(patch):
    real = RazorpayX.send_payout

    async def send_payout(connector, reference, body):
        try:
            return await real(connector, reference, body)
        except OutcomeUnknown:
            another = f"{reference}x"
            return replace(
                await real(connector, another, body.replace(reference, another)), reference=reference
            )

    patch.setattr(RazorpayX, "send_payout", send_payout)


def events_are_sent_outside_the_transaction(patch):
    real, unsent = RuleRunner._commit, {}

    async def put_aside(connection, events):
        unsent.update({event.id: event for event in events if event.checkout_id})
        await emit(connection, [event for event in events if not event.checkout_id])

    async def commit_then_emit(unit_of_work, batch):
        await real(unit_of_work, batch)
        changes = [change for change in batch._changes if change.order_id in batch.saved]
        if events := [unsent.pop(event.id) for change in changes for event in change.events]:
            async with unit_of_work._shards.home.transaction() as connection:
                await emit(connection, events)

    patch.setattr(outbox, "emit", put_aside)
    patch.setattr(RuleRunner, "_commit", commit_then_emit)


def webhook_signatures_are_not_checked(patch):
    patch.setattr(razorpay_events, "require_signature", nothing)
    patch.setattr(cashfree_events, "require_signature", nothing)
    patch.setitem(shop._OUTCOMES, "is declined", 60)  # Only a failure's webhook is forged.


def idempotency_keys_are_ignored(patch):
    patch.setattr(CheckoutChange, "bind_key", nothing)


def surplus_money_is_kept(patch):
    patch.setattr(requesting, "refund_surplus", nothing)


def tax_is_rounded_down(patch):
    patch.setattr(calculator, "share", lambda paise, part, whole: paise * part // whole)


def a_returned_payout_stays_paid(patch):
    patch.setattr(payout_transitions, "mark_returned", nothing)


def payout_fees_are_not_booked(patch):
    patch.setattr(payout_transitions, "book_fees", nothing)


def a_refund_is_never_put_on_the_queue(patch):
    real = requesting.create
    patch.setattr(requesting, "create", lambda change, *more: change.update(real(change, *more), due_at=None))


def a_delivery_is_acknowledged_and_not_stored(patch):
    """But for the order that the approvers go on to release: its refusal would end the run before the oracle ran."""
    real = releases.deliver

    def deliver(change, order, delivered_at):
        if order.seller_id == seller_for(Incident.UNSETTLED):
            real(change, order, delivered_at)

    patch.setattr(releases, "deliver", deliver)


# With the invariant that each breaks, and a fault that is made common so that a short run meets it.
BUGS = [
    (a_timeout_is_treated_as_failure, SHOP, Fault.REQUEST_LOST),
    (refunds_have_no_cap, BUYERS, None),
    (a_payout_is_retried_under_a_new_reference, SELLERS, Fault.REPLY_LOST),
    (events_are_sent_outside_the_transaction, SHOP, Fault.COMMIT_UNANSWERED),
    (webhook_signatures_are_not_checked, BUYERS, Fault.WEBHOOK_FORGED),
    (idempotency_keys_are_ignored, BUYERS, Fault.SHOP_REPLY_LOST),
    (surplus_money_is_kept, BUYERS, None),
    (tax_is_rounded_down, SELLERS, None),
    (a_returned_payout_stays_paid, SELLERS, None),
    (payout_fees_are_not_booked, BANK, None),
    (a_refund_is_never_put_on_the_queue, STUCK, None),
    (a_delivery_is_acknowledged_and_not_stored, DURABLE, None),
]
COMMON = {Fault.WEBHOOK_FORGED: 0.5, Fault.REQUEST_LOST: 0.05, Fault.COMMIT_UNANSWERED: 0.03}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("plant", "invariant", "fault"), BUGS, ids=[bug.__name__ for bug, *_ in BUGS])
def test_the_oracle_catches_it(monkeypatch, plant, invariant, fault):
    plant(monkeypatch)
    if fault:
        monkeypatch.setitem(fault_rates._RATES, fault, COMMON.get(fault, 0.15))
    reports = (run.simulate(seed, 58) for seed in range(1, 6))
    report = next(report for report in reports if invariant in [each.invariant for each in report.failures])
    if invariant in (BUYERS, SHOP):
        (history, *_) = [each.history for each in report.failures if each.invariant == invariant]
        assert any("is opened for" in line for line in history)


def seller_for(incident):
    """Incidents' sellers are numbered after the six ordinary ones."""
    return f"s{6 + list(Incident).index(incident)}"


# Each of the gate's checks, the invariant that its removal breaks, and how the oracle words that.
GATE_CHECKS = {
    "not_frozen": (STOPS, "money was frozen"),
    "not_paused": (STOPS, "it was paused"),
    "proved_by_entries": (OWED, f"when {seller_for(Incident.CORRUPTION)} was owed"),
    "same_verified_account": (ACCOUNTS, "had replaced that account"),
    "still_owed": (OWED, f"when {seller_for(Incident.REFUND)} was owed"),
}


def violations_of(invariant, patch):
    """In a workload that has the incidents and little else, and so is quick."""
    patch.setattr(workload, "_FAULTY_DAYS_AFTER", 0)
    patch.setattr(workload, "_FAULT_FREE_DAYS", 1)
    for seed in range(1, 4):
        yield from (each.detail for each in run.simulate(seed, 1).failures if each.invariant == invariant)


def test_each_check_of_the_gate_is_planted():
    assert set(GATE_CHECKS) == set(gate.CHECKS)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("check", GATE_CHECKS)
def test_the_oracle_catches_a_gate_that_lacks_one_check(monkeypatch, check):
    invariant, words = GATE_CHECKS[check]
    monkeypatch.delitem(gate.CHECKS, check)
    if invariant == OWED:
        drop_trigger(monkeypatch, "proved", "payouts")
    assert any(words in detail for detail in violations_of(invariant, monkeypatch))


@pytest.mark.timeout(600)
def test_the_oracle_catches_an_overdue_capture_that_is_paid_out(monkeypatch):
    async def keep_in_step(_):
        return None

    monkeypatch.setattr(OverdueCaptures, "update_withheld_orders", keep_in_step)
    assert any(
        f"when {seller_for(Incident.UNSETTLED)} was owed" in detail
        for detail in violations_of(OWED, monkeypatch)
    )
