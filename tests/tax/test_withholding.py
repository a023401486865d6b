"""The commission and tax on one sale, and what its refunds give back. A credit is negative."""

import time
from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ekbaar.core.errors import Invalid
from ekbaar.payments.records import Refund, SellerOrder
from ekbaar.payments.requests import RefundRequest
from ekbaar.payments.rules.refunds import requesting
from ekbaar.payments.rules.withholding import values_left
from ekbaar.tax.deductions import Deduction
from tests.market import order
from tests.payments.in_memory import InMemoryCheckout, rates_of

RATES = rates_of(gst_bps=1800, tcs_bps=50, tds_bps=10, tds_no_pan_bps=500)
COMPANY = {
    "pan_key": "p",
    "taxpayer": "company",
    "state": "29",
    "gstin_suffix": "1ZF",
    "registration": "regular",
}
UNREGISTERED = {**COMPANY, "gstin_suffix": None, "registration": "unregistered"}
SAREE = order("silks", 1180_00, taxable_paise=1000_00)


def sold(*orders, seller=COMPANY, **more):
    checkout = InMemoryCheckout(*orders, rates=RATES, seller=seller, **more)
    checkout.pay()
    return checkout


def withheld(checkout):
    return {head: paise for each in checkout.aggregate.all(Deduction) for head, paise in each.by_head()}


def refund(checkout, index, paise, taxable_paise=None):
    line = checkout.aggregate.all(SellerOrder)[index]
    request = RefundRequest(amount_paise=paise, seller_order_id=line.id, taxable_paise=taxable_paise)
    checkout.run(requesting.request_refund, checkout.payment, request)


HOME_GST, AWAY_GST = {"cgst": 10_62, "sgst": 10_62}, {"igst": 21_24}
NEAR_TCS, FAR_TCS = {"tcs_cgst": 2_50, "tcs_sgst": 2_50}, {"tcs_igst": 5_00}


@pytest.mark.parametrize(
    ("seller", "ship_to_state", "taxes"),
    [
        (COMPANY, "29", HOME_GST | NEAR_TCS | {"tds": 1_00}),
        (COMPANY, "27", HOME_GST | FAR_TCS | {"tds": 1_00}),
        ({**COMPANY, "state": "27"}, "27", AWAY_GST | NEAR_TCS | {"tds": 1_00}),
        ({**COMPANY, "state": "27"}, "29", AWAY_GST | FAR_TCS | {"tds": 1_00}),
        ({**COMPANY, "taxpayer": "individual"}, "29", HOME_GST | NEAR_TCS),
        (
            {**COMPANY, "taxpayer": "huf", "is_pan_operative": False},
            "29",
            HOME_GST | NEAR_TCS | {"tds": 50_00},
        ),
        ({**COMPANY, "registration": "composition"}, "29", HOME_GST | NEAR_TCS | {"tds": 1_00}),
        (UNREGISTERED, "29", HOME_GST | {"tds": 1_00}),
        ({"taxpayer": "individual"}, "29", HOME_GST | {"tds": 50_00}),
    ],
)
def test_each_tax_follows_the_seller_and_the_place_of_supply(seller, ship_to_state, taxes):
    assert withheld(sold(SAREE, seller=seller, ship_to_state=ship_to_state)) == {
        "commission": 118_00,
        **taxes,
    }


def test_exempt_goods_bear_tds_and_no_tcs():
    mixed = order("silks", 3180_00, taxable_paise=1000_00, exempt_paise=2000_00, commission_paise=0)
    assert withheld(sold(mixed)) == NEAR_TCS | {"tds": 3_00}
    assert withheld(sold(order("silks", 2000_00, taxable_paise=0, commission_paise=0))) == {"tds": 2_00}


@pytest.mark.parametrize(
    ("seller", "sale", "ship_to_state", "message"),
    [
        (COMPANY, order("s", 3180_00, taxable_paise=1000_00), "29", "exempt_paise: is needed"),
        (COMPANY, order("s", 100_00, exempt_paise=1), "29", "exempt_paise: with taxable_paise"),
        (COMPANY, order("s", 100_00, discount_paise=100_01), "29", "discount_paise"),
        (UNREGISTERED, SAREE, "27", "may sell only in state 29"),
        ({**COMPANY, "registration": "composition"}, SAREE, "27", "may sell only in state 29"),
    ],
)
def test_a_cart_whose_tax_would_be_a_guess_or_unlawful_is_refused(seller, sale, ship_to_state, message):
    with pytest.raises(Invalid, match=message):
        sold(sale, seller=seller, ship_to_state=ship_to_state)


def test_our_discount_and_our_fee_leave_the_seller_the_full_price():
    checkout = sold(SAREE, discount_paise=100_00, fees=[{"kind": "delivery", "amount_paise": 59_00}])
    assert checkout.nonzero() == {
        "provider_receivable:psp": 1139_00,
        "promotions": 100_00,
        "seller_held:silks": -1034_76,
        "platform_revenue": -50_00,
        "commission": -118_00,
        "gst_payable:cgst": -15_12,
        "gst_payable:sgst": -15_12,
        "tcs_payable:cgst": -2_50,
        "tcs_payable:sgst": -2_50,
        "tds_payable": -1_00,
    }
    refund(checkout, 0, 540_00)
    assert (checkout.balances["promotions"], checkout.balances["seller_held:silks"]) == (50_00, -517_38)


BOOK_AND_LAMP = order("silks", 2180_00, taxable_paise=1000_00, exempt_paise=1000_00)


@pytest.mark.parametrize(
    ("paise", "taxable_paise", "tcs_left_paise"), [(1000_00, 0, 5_00), (1180_00, 1000_00, 0)]
)
def test_tax_follows_the_part_of_a_line_that_came_back(paise, taxable_paise, tcs_left_paise):
    checkout = sold(BOOK_AND_LAMP)
    refund(checkout, 0, paise, taxable_paise)
    assert checkout.balances["tcs_payable:cgst"] + checkout.balances["tcs_payable:sgst"] == -tcs_left_paise
    assert checkout.balances["tds_payable"] == -1_00


@pytest.mark.parametrize(("paise", "taxable_paise"), [(1000_00, None), (100_00, 1000_00), (1500_00, 0)])
def test_a_part_refund_of_a_mixed_line_must_truly_say_which_part(paise, taxable_paise):
    with pytest.raises(Invalid, match=r"^taxable_paise"):
        refund(sold(BOOK_AND_LAMP), 0, paise, taxable_paise)


def test_three_part_refunds_reverse_exactly_the_hundred_paise_of_tds():
    checkout = sold(SAREE)
    for paise in (393_33, 393_33, 393_34):
        refund(checkout, 0, paise)
    assert [each.tds_paise for each in checkout.aggregate.all(Deduction)] == [100, -33, -33, -34]


@pytest.fixture
def server_zone():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles", "Pacific/Kiritimati"])
def test_midnight_in_india_divides_days_in_any_server_time_zone(zone, server_zone):
    server_zone(zone)
    days = []
    for instant in (datetime(2027, 3, 31, 18, 29, 58, tzinfo=UTC), datetime(2027, 3, 31, 18, 30, tzinfo=UTC)):
        checkout = InMemoryCheckout(SAREE, rates=RATES, seller=COMPANY)
        checkout.time = instant  # A change takes a second.
        checkout.pay()
        days.append({each.day for each in checkout.aggregate.all(Deduction)})
    assert days == [{date(2027, 3, 31)}, {date(2027, 4, 1)}]


@st.composite
def carts(draw):
    orders = []
    for number, paise in enumerate(draw(st.lists(st.integers(5_00, 9000_00), min_size=1, max_size=3))):
        taxable_paise = draw(st.integers(0, paise))
        facts = {
            "taxable_paise": taxable_paise,
            "exempt_paise": draw(st.integers(0, paise - taxable_paise)),
            "commission_paise": draw(st.integers(0, paise)),
            "discount_paise": draw(st.integers(0, paise // 2)),
        }
        orders.append(order(f"s{number}", paise, **facts))
    fees = [
        {"kind": "delivery", "amount_paise": paise}
        for paise in draw(st.lists(st.integers(1, 99_00), max_size=2))
    ]
    seller = draw(st.sampled_from([COMPANY, {**COMPANY, "state": "27", "taxpayer": "huf"}, {}]))
    return orders, {"fees": fees, "discount_paise": draw(st.integers(0, 1_00)), "seller": seller}


@settings(max_examples=150)
@given(carts(), st.lists(st.tuples(st.integers(0, 4), st.integers(1, 99), st.booleans()), max_size=10))
def test_any_series_of_part_refunds_reverses_exactly_what_was_charged(cart, steps):
    checkout = sold(*cart[0], **cart[1])
    charged, total_paise = checkout.nonzero(), checkout.aggregate.checkout.amount_paise

    for index, percent, is_cancelled in steps:
        refundable = [left.refundable_paise for left in checkout.aggregate.remainders().values()]
        paise = refundable[index % len(refundable)] * percent // 100
        if min(paise, sum(refundable) - paise) < 1_00:
            continue
        line = checkout.aggregate.all(SellerOrder)[index % len(refundable)]
        taxable_paise, exempt_paise = values_left(checkout.aggregate, line.id)
        refund(
            checkout,
            index % len(refundable),
            paise,
            -(-taxable_paise * percent // 100) if exempt_paise else None,
        )
        if is_cancelled:
            checkout.run(requesting.cancel, checkout.aggregate.all(Refund)[-1])
        for account, balance_paise in checkout.balances.items():
            if account.startswith(("commission", "gst", "tcs", "tds")):
                assert charged[account] <= balance_paise <= 0
        assert checkout.balances["gst_payable:cgst"] == checkout.balances["gst_payable:sgst"]

    rest = RefundRequest(amount_paise=sum(checkout.aggregate.refundable_by_order().values()))
    checkout.run(requesting.request_refund, checkout.payment, rest)
    assert checkout.nonzero() == {"provider_receivable:psp": total_paise, "buyer_payable": -total_paise}
    for column in (name for name in Deduction.__struct_fields__ if name.endswith("_paise")):
        assert sum(getattr(each, column) or 0 for each in checkout.aggregate.all(Deduction)) == 0
