"""A month of trade, with each kind of difference planted once at each aggregator."""

from collections import Counter
from datetime import timedelta

from ekbaar.core.working_days import DEFAULT_CALENDAR
from tests.market import order

METHODS = {"razorpay": "upi_intent", "cashfree": "upi_qr"}
PLANTED = [
    "line_late",
    "line_missing",
    "duplicate_line",
    "wrong_amount",
    "wrong_fee",
    "unknown_payment",
    "adjustment",
    "batch_sum",
    "batch_late",
    "batch_short",
    "batch_missing",
    "batch_split",
    "wrong_utr",
    "batch_reversed",
]


async def trade(market, number):
    """Returns a payment at each aggregator. On some days a sale is refunded, disputed or delivered."""
    plain = {
        name: await market.paid(order("silks", 1000_00 + number), method=method)
        for name, method in METHODS.items()
    }
    if number % 3 == 0:
        other = await market.delivered(order("wool", 500_00), method=list(METHODS.values())[number % 2])
        await market.refund(other, 50_00)
        await market.refund(other, 50_00)
        if number % 9 == 0:
            for status in ("lost", "won")[: 1 + number // 9 % 2]:
                await market.control("disputes", reference=other["id"], amount_paise=100_00, status=status)
                await market.wait()
    await market.wait()
    return plain


async def test_a_month_finds_each_difference_raises_no_false_case_and_ends_at_the_banks_balance(open_finance):
    finance, market = await open_finance(taxed=True)
    await market.add_bank_account("wool")
    to_plant, first_day = list(PLANTED), finance.today
    for number in range(31):
        if DEFAULT_CALENDAR.is_working_day(finance.today):
            payments = await trade(market, number)
            if to_plant:
                kind = to_plant.pop(0)
                for provider, payment in payments.items():
                    await finance.plant(provider, kind, None if kind in PLANTED[5:7] else payment)
        if number == 12:
            await market.control(
                "bank/lines", direction="credit", amount_paise=77_00, narration="CASH DEPOSIT"
            )
        if number == 20:
            await market.control("payouts/return", reference=(await market.payouts(status="PAID"))[0]["id"])
        await finance.noon_of(first_day + timedelta(days=number + 1))
        await finance.morning(date=finance.today - timedelta(days=1))
    # Every sale was made just after a noon, so its return window and other timers end just after this one.
    await market.skip_to(market.now() + timedelta(hours=1))
    last = await finance.morning()

    of_each = {
        "not_settled": 1,
        "settlement_line_duplicate": 1,
        "settlement_amount_differs": 1,
        "fee_differs": 1,
        "settlement_line_unknown": 1,
        "settlement_adjustment": 1,
        "batch_sum_differs": 1,
        "batch_short": 1,
        "batch_not_at_bank": 2,  # the missing one, and the one whose UTR is wrong
        "bank_line_unknown": 1,  # that one's credit
        "batch_reversed": 1,
    }
    cash = Counter(bank_line_unknown=1)
    assert (
        Counter(case["kind"] for case in await finance.cases()) == Counter(of_each) + Counter(of_each) + cash
    )
    # The late line and the late batch each had a case, which closed by itself.
    assert Counter(case["kind"] for case in await finance.cases("closed")) == {
        "batch_not_at_bank": 2,
        "not_settled": 2,
    }
    sized = {("settlement_amount_differs", 10_00), ("fee_differs", 5_00), ("settlement_line_unknown", 750_00)}
    sized |= {("settlement_adjustment", 25_00), ("batch_sum_differs", 10_00), ("batch_short", 10_00)}
    assert sized <= set(await finance.found())
    assert (await market.balances())["bank:main"] == await finance.bank_balance()

    before = await market.table_hashes()
    again = await finance.morning()
    after = await market.table_hashes()
    assert {table for table in before if before[table] != after[table]} == {"recon_runs"}
    assert (again.matched, again.newly_matched, again.open_cases) == (last.matched, 0, 25)
