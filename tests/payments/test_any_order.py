"""The rules alone, with no database, given updates in any order and any number of times."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ekbaar.core.errors import ApiError
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import CheckoutStatus, Payment, PaymentStatus, Refund, RefundStatus, SellerOrder
from ekbaar.payments.requests import RefundRequest
from ekbaar.payments.rules.refunds import bank_transfers, requesting
from ekbaar.providers.interface.gateway import (
    ChargeState,
    DisputeState,
    DisputeUpdate,
    RefundState,
    RefundUpdate,
)
from tests.market import order
from tests.payments.in_memory import InMemoryCheckout, charge


def dashboard_refund(state):
    return RefundUpdate(id="r", charge_id="c", reference=None, state=state, amount_paise=30_00)


WEBHOOKS = [
    *({"charges": (charge(state),)} for state in ChargeState if state is not ChargeState.RETURNED),
    {"charges": (charge(ChargeState.FAILED, charge_id="an earlier try"),)},
    *({"refunds": (dashboard_refund(state),)} for state in RefundState),
]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(WEBHOOKS), max_size=8).flatmap(
        lambda repeats: st.permutations(WEBHOOKS + repeats)
    )
)
def test_repeats_and_any_order_of_arrival_give_the_same_end_state(webhooks):
    checkout = InMemoryCheckout(order("a", 100_00))
    too_early = [webhook for webhook in webhooks if not checkout.webhook(**webhook)]
    checkout.check(charges=(charge(ChargeState.CAPTURED),))
    assert all(checkout.webhook(**webhook) for webhook in too_early)

    assert [each.status for each in checkout.aggregate.all(Payment)] == ["SUCCEEDED"]
    assert [each.status for each in checkout.aggregate.all(Refund)] == ["FAILED"]
    assert checkout.events.count("payment.succeeded") == 1
    assert checkout.nonzero() == {
        "provider_receivable:psp": 100_00,
        "seller_held:a": -63_00,
        "commission": -7_00,
        "buyer_payable": -30_00,
    }


def test_a_late_authorized_webhook_does_not_delay_the_check_of_a_large_capture():
    checkout = InMemoryCheckout(order("a", 60_000_00))
    checkout.webhook(charges=(charge(ChargeState.CAPTURED, 60_000_00),))
    planned = checkout.aggregate.get(Payment, checkout.id)
    checkout.webhook(charges=(charge(ChargeState.AUTHORIZED, 60_000_00),))
    assert (planned.status, checkout.aggregate.get(Payment, checkout.id).due_at) == (
        "PENDING",
        planned.due_at,
    )


@st.composite
def carts(draw):
    amounts = draw(st.lists(st.integers(1_00, 2000_00), min_size=1, max_size=4))
    return [
        order(f"s{number}", paise, commission_paise=draw(st.integers(0, paise)))
        for number, paise in enumerate(amounts)
    ]


STEPS = st.tuples(
    st.sampled_from(["refund", "cancel", "lose", "win"]), st.integers(0, 3), st.integers(1_00, 2000_00)
)


@settings(max_examples=300)
@given(carts(), st.lists(STEPS, max_size=12))
def test_refunds_and_chargebacks_never_take_more_than_the_sale_gave_and_undo_exactly(orders, steps):
    checkout = InMemoryCheckout(*orders)
    checkout.pay()
    after_sale, total_paise = checkout.nonzero(), checkout.aggregate.checkout.amount_paise

    def dispute(number, taken_paise):
        state = DisputeState.LOST if taken_paise else DisputeState.WON
        facts = {"phase": "chargeback", "amount_paise": taken_paise, "taken_paise": taken_paise}
        checkout.check(disputes=(DisputeUpdate(id=str(number), charge_id="c", state=state, **facts),))

    def refund(number, paise):
        order_id = checkout.aggregate.all(SellerOrder)[number % len(orders)].id
        request = RefundRequest(amount_paise=paise, seller_order_id=order_id)
        checkout.run(requesting.request_refund, checkout.payment, request)

    def cancel(refund):
        checkout.run(requesting.cancel, refund)

    for step, number, paise in steps:
        with suppress(ApiError):
            if step == "refund":
                refund(number, paise)
            elif step == "cancel" and checkout.aggregate.all(Refund)[number:]:
                cancel(checkout.aggregate.all(Refund)[number])
            elif step != "cancel":
                dispute(number, min(paise, total_paise) if step == "lose" else 0)
        for account, paise in checkout.balances.items():
            assert (
                not account.startswith(("seller_held", "commission"))
                or after_sale.get(account, 0) <= paise <= 0
            )
        assert checkout.balances["chargeback_losses"] >= 0

    for number in range(4):
        dispute(number, 0)
    for each in checkout.aggregate.all(Refund):
        cancel(each)
    assert checkout.nonzero() == after_sale


def test_a_refund_after_a_dispute_opens_shifts_none_of_the_chargeback_onto_other_sellers():
    checkout = InMemoryCheckout(
        order("a", 600_00, commission_paise=0), order("b", 400_00, commission_paise=0)
    )
    checkout.pay()
    facts = {"id": "d", "charge_id": "c", "phase": "chargeback", "amount_paise": 500_00}
    checkout.check(disputes=(DisputeUpdate(state=DisputeState.OPEN, taken_paise=0, **facts),))
    request = RefundRequest(amount_paise=400_00, seller_order_id=checkout.aggregate.all(SellerOrder)[1].id)
    checkout.run(requesting.request_refund, checkout.payment, request)
    checkout.check(disputes=(DisputeUpdate(state=DisputeState.LOST, taken_paise=500_00, **facts),))
    assert (checkout.balances["seller_held:a"], checkout.balances["chargeback_losses"]) == (-300_00, 200_00)


@settings(max_examples=300)
@given(st.sampled_from([True, None]), st.sampled_from([0, 40_00]), st.permutations([*range(4)] * 2))
def test_a_dispute_and_the_refund_that_pays_it_are_booked_once_in_any_order(
    is_automatic, taken_paise, sequence
):
    checkout = InMemoryCheckout(order("a", 100_00))
    checkout.pay()
    facts = {"charge_id": "c", "amount_paise": 40_00}
    raised_at = checkout.time - timedelta(days=1)
    dispute = partial(DisputeUpdate, id="d", phase="chargeback", raised_at=raised_at, **facts)
    refund = partial(
        RefundUpdate, id="r", reference=None, is_automatic=is_automatic, made_at=checkout.time, **facts
    )
    updates = [
        partial(checkout.webhook, disputes=(dispute(state=DisputeState.OPEN, taken_paise=0),)),
        partial(checkout.check, disputes=(dispute(state=DisputeState.LOST, taken_paise=taken_paise),)),
        partial(checkout.webhook, refunds=(refund(state=RefundState.PENDING),)),
        partial(checkout.check, refunds=(refund(state=RefundState.SUCCEEDED),)),
    ]
    for index in sequence:
        updates[index]()
    assert [(each.source, each.status) for each in checkout.aggregate.all(Refund)] == [
        ("dispute", "SUCCEEDED")
    ]
    assert checkout.nonzero() == {
        "provider_receivable:psp": 60_00,
        "seller_held:a": -50_00,
        "commission": -10_00,
    }


def test_no_rule_can_move_a_record_out_of_a_final_status():
    checkout = InMemoryCheckout(order("a", 100_00))
    checkout.pay()
    request = RefundRequest(amount_paise=10_00)
    refund_id, _ = checkout.run(requesting.request_refund, checkout.payment, request)
    checkout.run(requesting.cancel, checkout.aggregate.get(Refund, refund_id))

    for record, status in [
        (checkout.aggregate.checkout, CheckoutStatus.OPEN),
        (checkout.aggregate.get(Payment, checkout.id), PaymentStatus.FAILED),
        (checkout.aggregate.get(Refund, refund_id), RefundStatus.PENDING),
    ]:
        with pytest.raises(ValueError, match="cannot go from"):
            checkout.run(partial(CheckoutChange.update, record=record, status=status))


def test_a_refund_that_was_cancelled_during_its_transfer_stays_cancelled():
    checkout = InMemoryCheckout(order("a", 100_00))
    checkout.pay()
    facts = {"charge_id": "c", "amount_paise": 40_00}
    refund = partial(RefundUpdate, id="r", reference=None, is_automatic=True, **facts)
    checkout.check(refunds=(refund(state=RefundState.FAILED),))
    (refund_id,) = (each.id for each in checkout.aggregate.all(Refund))
    checkout.run(
        partial(bank_transfers.begin_transfer, already_sent=False),
        checkout.aggregate.get(Refund, refund_id),
        "pyt",
    )

    # The aggregator now says that it went through and paid a dispute, and then that it bounced.
    lost = DisputeUpdate(id="d", phase="chargeback", state=DisputeState.LOST, taken_paise=40_00, **facts)
    checkout.check(disputes=(lost,), refunds=(refund(state=RefundState.SUCCEEDED),))
    checkout.check(refunds=(refund(state=RefundState.FAILED),))
    assert checkout.aggregate.get(Refund, refund_id).status == "CANCELLED"

    checkout.run(bank_transfers.end_transfer, checkout.aggregate.get(Refund, refund_id), "pyt", [])
    ended = checkout.aggregate.get(Refund, refund_id)
    assert (ended.status, ended.payout_id) == ("CANCELLED", None)
