"""A file that is not ours is stopped before anything is booked."""

import pytest

from ekbaar.backoffice.recon.importing.ownership import NotOurAccount
from ekbaar.backoffice.recon.statements.mapping import ColumnMapping
from tests.backoffice.opening_balances.test_first_days import move_in, trade_the_old_way
from tests.backoffice.recon.test_bank import statement


def report(finance, *payments, batch="setl_Stranger000001", utr="KOTAN27152000777"):
    """Each payment is the aggregator's id for it, its order's id and its rupees."""
    header = "transaction_entity,entity_id,amount,currency,fee (exclusive tax),tax,debit,credit,order_id,"
    rows = [
        f"payment,{charge},{rupees}.00,INR,2.00,0.00,0.00,{rupees - 2}.00,{order},{batch},{finance.today},{utr}"
        for charge, order, rupees in payments
    ]
    return "\n".join([header + "settlement_id,settled_at,settlement_utr", *rows])


async def refused_alike(finance, content, **query):
    problem = await finance.refused(content, **query)
    previews = finance.market.stack.services.previews
    with pytest.raises(NotOurAccount) as in_preview:
        await previews.read(await previews.add("file", content.encode()), None, ColumnMapping())
    assert (problem["code"], problem["detail"]) == ("not_our_account", str(in_preview.value))
    return problem["detail"]


async def test_a_statement_with_no_number_must_continue_the_balance(open_finance):
    finance, market = await open_finance()

    async def added(opening, *lines):
        return (await finance.upload(statement(finance, opening, *lines, account=None)))["added"]

    first = await finance.upload(statement(finance, 40, (9, 10, "A"), (8, 5, "B"), account=None))
    assert (first["added"], "no account number" in str(first["notes"])) == (2, True)
    for days_ago in 12, 8, 3:
        stranger = statement(finance, 7000, (days_ago, 10, "A"), (days_ago - 1, 5, "Y"), account=None)
        detail = await refused_alike(finance, stranger, account="main")
        assert all(words in detail for words in ("₹7,000.00", "₹55.00", "Account No"))
    await refused_alike(finance, f"Date,Narration,Debit,Credit\n{finance.today},X,,5.00")
    assert len(await market.sql("SELECT FROM source_files")) == 1

    assert await added(55, (8, 1, "LATER THAT DAY"), (6, 4, "C")) == 2
    assert await added(56, (6, 4, "C"), (5, 1, "D")) == 1
    assert await added(0, (11, 40, "EARLIER")) == 1
    assert (await finance.upload(statement(finance, 900, (1, 5, "AFTER A GAP"))))["added"] == 1
    assert await added(905, (0, 1, "E")) == 1


@pytest.mark.parametrize("days_ago", [7, 5, 2, 1])
@pytest.mark.parametrize("last_rupees", [50, -250])
async def test_another_accounts_statement_is_not_ours_for_closing_at_a_balance_that_we_once_had(
    open_finance, days_ago, last_rupees
):
    finance, _ = await open_finance()
    await finance.upload(statement(finance, 0, (9, 100, "A"), (8, 50, "B")))
    await finance.upload(statement(finance, 150, (7, 100, "A"), (6, last_rupees, "B")))
    lines = (days_ago, 300, "STRANGER"), (days_ago - 1, -7300, "SWEEP")
    await refused_alike(finance, statement(finance, 7000, *lines, account=None), account="main")


async def test_a_statement_with_no_number_may_hold_a_stored_one(open_finance):
    finance, _ = await open_finance()
    await finance.upload(statement(finance, 40, (5, 10, "B")))
    longer = statement(finance, 0, (6, 40, "A"), (5, 10, "B"), (4, 1, "C"), account=None)
    assert (await finance.upload(longer))["added"] == 2


async def test_a_report_with_nothing_of_ours_is_refused_until_the_bank_shows_its_credit(open_finance):
    finance, market = await open_finance()
    await market.paid()
    theirs = report(finance, ("pay_Stranger000001", "order_Stranger00001", 300))
    assert "Nothing in this report is ours" in await refused_alike(finance, theirs)
    assert await market.sql("SELECT FROM batches UNION ALL SELECT FROM source_files") == []
    await finance.upload(statement(finance, 0, (0, 298, "NEFT/KOTAN27152000777/RAZORPAY")))
    assert (await finance.upload(theirs))["added"] == 1


@pytest.mark.parametrize("provider", ["razorpay", "cashfree"])
@pytest.mark.parametrize("receivable", ["4960", "100"])
async def test_a_report_from_before_the_opening_day_must_fit_what_was_owed_then(
    open_market, provider, receivable
):
    books, market = await trade_the_old_way(open_market, provider)
    await move_in(market, books.today, bank="980", receivable=receivable)
    await books.pass_working_days(3)
    content = await books.download(provider)
    if receivable == "100":
        assert "only ₹100.00" in (await books.refused(content))["detail"]
    else:
        assert (await books.upload(content))["added"] == 3
