"""The rules alone, with no database: whatever is heard, in whatever order and however often."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from random import Random

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from ekbaar.core.errors import Refusal
from ekbaar.core.methods import Method
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.payments.change import Change, Policy
from ekbaar.payments.records import Cause, Payment, Refund, SellerOrder
from ekbaar.payments.requests import CheckoutRequest, PayRequest, RefundRequest
from ekbaar.payments.rules import attempts, checkouts, refunds, results, standing
from ekbaar.payments.rules.news import News
from ekbaar.payments.sale import Sale
from ekbaar.providers.interface import (
    ChargeReport,
    ChargeState,
    DisputeReport,
    DisputeState,
    Handover,
    Order,
    RefundReport,
    RefundState,
    Report,
)
from ekbaar.sellers.directory import Seller
from tests.market import cart, order

SETTINGS = Settings(providers={"psp": {"key_id": "k", "key_secret": "s"}})


class Table:
    """One sale, a clock that ticks with each change, and what the changes have booked and said."""

    def __init__(self, *orders):
        self.time = datetime(2027, 1, 1, tzinfo=UTC)
        self.sources = Sources(self, Random(0))
        self.balances, self.journal_keys, self.events = Counter(), [], []
        sellers = {
            each["seller_id"]: Seller(
                id=each["seller_id"],
                name="",
                commission_bps=1000,
                sealed_pan=None,
                masked_pan=None,
                gstin=None,
                created_at=self.time,
                updated_at=self.time,
            )
            for each in orders
        }
        self.sale = Sale()
        request = msgspec.convert(cart(*orders), CheckoutRequest)
        draft = checkouts.draft(request, sellers, self.sources, SETTINGS)
        start = self.run(
            lambda change: attempts.start(change, PayRequest(method=Method.UPI_QR), "psp"), draft
        )
        self.id = start.payment_id
        self.run(lambda change: attempts.offer(change, self.id, Order("o"), Handover("upi", "upi://pay")))

    def now(self):
        return self.time

    def run(self, rule, draft=None):
        self.time += timedelta(seconds=1)
        change = Change(
            before=self.sale,
            sale=(draft or self.sale).copy(),
            cause=Cause.WEBHOOK,
            now=self.time,
            sources=self.sources,
            policy=Policy(SETTINGS, frozenset()),
        )
        result = rule(change)
        standing.settle(change)
        self.sale = change.sale
        self.events += [event.type for event in change.events]
        for journal in change.journals:
            assert journal.key not in self.journal_keys
            self.journal_keys.append(journal.key)
            for line in journal.lines:
                self.balances[line.account] += line.amount_paise
        return result

    def webhook(self, **parts):
        return self.run(
            lambda change: results.apply_webhook(change, self.id, News(Report(order_id="o", **parts)))
        )

    def check(self, **parts):
        self.run(
            lambda change: results.apply(change, self.id, News(Report(order_id="o", **parts), self.time))
        )

    def pay(self):
        self.webhook(charges=(charge(ChargeState.CAPTURED, self.sale.checkout.amount_paise),))

    def nonzero(self):
        return {account: paise for account, paise in self.balances.items() if paise}


def charge(state, amount_paise=100_00, charge_id="c"):
    return ChargeReport(id=charge_id, state=state, amount_paise=amount_paise)


def dashboard_refund(state):
    return RefundReport(id="r", charge_id="c", reference=None, state=state, amount_paise=30_00)


STORY = [
    *({"charges": (charge(state),)} for state in ChargeState if state is not ChargeState.RETURNED),
    {"charges": (charge(ChargeState.FAILED, charge_id="an earlier try"),)},
    *({"refunds": (dashboard_refund(state),)} for state in RefundState),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(STORY), max_size=8).flatmap(lambda repeats: st.permutations(STORY + repeats)))
def test_repeats_and_any_order_of_arrival_give_the_same_end(webhooks):
    table = Table(order("a", 100_00))
    too_early = [webhook for webhook in webhooks if not table.webhook(**webhook)]
    table.check(charges=(charge(ChargeState.CAPTURED),))
    assert all(table.webhook(**webhook) for webhook in too_early)

    assert [each.status for each in table.sale.all(Payment)] == ["SUCCEEDED"]
    assert [each.status for each in table.sale.all(Refund)] == ["FAILED"]
    assert table.events.count("payment.succeeded") == 1
    assert table.nonzero() == {
        "provider_receivable:psp": 100_00,
        "seller_held:a": -63_00,
        "commission": -7_00,
        "buyer_payable": -30_00,
    }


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
    table = Table(*orders)
    table.pay()
    after_sale, total_paise = table.nonzero(), table.sale.checkout.amount_paise

    def dispute(number, taken_paise):
        state = DisputeState.LOST if taken_paise else DisputeState.WON
        facts = {"phase": "chargeback", "amount_paise": taken_paise, "taken_paise": taken_paise}
        table.check(disputes=(DisputeReport(id=str(number), charge_id="c", state=state, **facts),))

    def refund(number, paise):
        order_id = table.sale.all(SellerOrder)[number % len(orders)].id
        request = RefundRequest(amount_paise=paise, seller_order_id=order_id)
        table.run(lambda change: refunds.ask(change, table.id, request))

    def cancel(refund):
        table.run(lambda change: refunds.cancel(change, refund.id))

    for step, number, paise in steps:
        with suppress(Refusal):
            if step == "refund":
                refund(number, paise)
            elif step == "cancel" and table.sale.all(Refund)[number:]:
                cancel(table.sale.all(Refund)[number])
            elif step != "cancel":
                dispute(number, min(paise, total_paise) if step == "lose" else 0)
        for account, paise in table.balances.items():
            assert (
                not account.startswith(("seller_held", "commission"))
                or after_sale.get(account, 0) <= paise <= 0
            )
        assert table.balances["chargeback_losses"] >= 0

    for number in range(4):
        dispute(number, 0)
    for each in table.sale.all(Refund):
        cancel(each)
    assert table.nonzero() == after_sale
