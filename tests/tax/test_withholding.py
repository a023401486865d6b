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
ENROLLED = {**UNREGISTERED, "enrolment_number": "292600000001ES1"}
COMPOSITION = {**COMPANY, "registration": "composition"}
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
        (COMPOSITION, "29", HOME_GST | {"tcs_cgst": 2_95, "tcs_sgst": 2_95, "tds": 1_18}),
        (ENROLLED, "29", HOME_GST | {"tds": 1_18}),
    ],
)
def test_each_tax_follows_the_seller_and_the_place_of_supply(seller, ship_to_state, taxes):
    assert withheld(sold(SAREE, seller=seller, ship_to_state=ship_to_state)) == {
        "commission": 118_00,
        **taxes,
    }


@pytest.mark.parametrize("seller", [COMPOSITION, ENROLLED])
@pytest.mark.parametrize("taxable_paise", [0, 847_46, 1000_00])
def test_a_seller_that_charges_no_gst_is_taxed_on_its_price_however_the_cart_states_it(seller, taxable_paise):
    checkout = sold(order("silks", 1000_00, taxable_paise=taxable_paise), seller=seller)
    refund(checkout, 0, 400_00, taxable_paise * 2 // 5)
    bases = [(each.tcs_base_paise, each.tds_base_paise) for each in checkout.aggregate.all(Deduction)]
    assert bases == [(1000_00, 1000_00), (-400_00, -400_00)]
    (sale,) = sold(
        order("silks", 1000_00, taxable_paise=0, exempt_paise=300_00), seller=seller
    ).aggregate.all(Deduction)
    assert (sale.tcs_base_paise, sale.tds_base_paise) == (700_00, 1000_00)


@pytest.mark.parametrize(("seller", "tds_paise"), [(UNREGISTERED, 1_00), ({"taxpayer": "individual"}, 50_00)])
def test_a_small_seller_of_services_sells_across_states_and_is_not_in_gstr8(seller, tds_paise):
    checkout = sold(order("silks", 1000_00, supply="service"), seller=seller, ship_to_state="27")
    assert [(each.tcs_base_paise, each.tds_paise) for each in checkout.aggregate.all(Deduction)] == [
        (None, tds_paise)
    ]


@pytest.mark.parametrize("price_paise", [1000_00, 1050_00, 1115_00, 1400_00, 1400_60])
def test_a_line_may_hold_any_rate_of_gst_or_a_mix_of_them(price_paise):
    assert withheld(sold(order("silks", price_paise, taxable_paise=1000_00)))["tds"] == 1_00


def test_exempt_goods_bear_tds_and_no_tcs():
    mixed = order("silks", 3180_00, taxable_paise=1000_00, exempt_paise=2000_00, commission_paise=0)
    assert withheld(sold(mixed)) == NEAR_TCS | {"tds": 3_00}
    assert withheld(sold(order("silks", 2000_00, taxable_paise=0, commission_paise=0))) == {"tds": 2_00}


@pytest.mark.parametrize(
    ("seller", "sale", "ship_to_state", "message"),
    [
        (COMPANY, order("s", 1680_00, taxable_paise=1000_00), "29", "exempt_paise: .* no rate is above 40%"),
        (COMPANY, order("s", 1680_00, taxable_paise=0, exempt_paise=1000_00), "29", "no rate is above"),
        (
            COMPANY,
            order("s", 1090_00, taxable_paise=1000_00, supply="operator_taxed"),
            "29",
            "a line of its own",
        ),
        (COMPANY, SAREE, "25", "ship_to_state: 25 is no longer .* is 26"),
        (UNREGISTERED, SAREE, "29", "only with a gstin, or with an enrolment_number and a state"),
        ({**ENROLLED, "state": None}, SAREE, "29", "only with a gstin"),
        (COMPANY, order("s", 100_00, exempt_paise=1), "29", "exempt_paise: with taxable_paise"),
        (COMPANY, order("s", 100_00, discount_paise=100_01), "29", "discount_paise"),
        (ENROLLED, SAREE, "27", "may sell only in state 29"),
        (COMPOSITION, SAREE, "27", "may sell only in state 29"),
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
            "exempt_paise": max(paise - taxable_paise - draw(st.integers(0, taxable_paise * 2 // 5)), 0),
            "commission_paise": draw(st.integers(0, paise)),
            "discount_paise": draw(st.integers(0, paise // 2)),
        }
        if draw(st.integers(0, 4)) == 0:
            facts |= {"supply": "operator_taxed", "taxable_paise": paise * 100 // 105, "exempt_paise": 0}
        orders.append(order(f"s{number}", paise, **facts))
    fees = [
        {"kind": "delivery", "amount_paise": paise}
        for paise in draw(st.lists(st.integers(1, 99_00), max_size=2))
    ]
    seller = draw(st.sampled_from([COMPANY, {**COMPANY, "state": "27", "taxpayer": "huf"}, ENROLLED]))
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
