"""Each figure on Today equals the list that it links to."""

import re
from datetime import timedelta
from html import unescape
from importlib.resources import files

from ekbaar.backoffice.queries import listing
from ekbaar.core.clock import day_of
from ekbaar.infra import db
from tests.market import DAY, HOUR, MINUTE, order
from tests.operators import Tab
from tests.payouts.held_up import BUYERS_ACCOUNT


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def paise(text):
    sign, digits = re.search(r"([-\u2212]?)₹([\d,.]+)", text).groups()
    return int(re.sub(r"\D", "", digits)) * (-1 if sign else 1)


async def rows(tab, link):
    """Of every page of a list."""
    page = await tab.get(link)
    assert page.status == 200, link
    found = [text_of(row) for row in re.findall(r"<tr>\s*<td.*?</tr>", page.html, re.S)]
    if further := re.search(r'rel="next" href="([^"]+)"', page.html):
        found += await rows(tab, link.partition("?")[0] + unescape(further[1]))
    return found


async def dispute(market, status):
    payment = await market.paid(order("silks", 70_00))
    await market.control("disputes", reference=payment["id"], status=status)
    return (await market.reload(payment))["disputes"][0]


async def trade_for_a_day(market, number):
    await market.earn("silks", 1000_00 + number)
    await market.finish(await market.pay(method="card"), "failure")
    await market.finish(await market.finish(await market.pay(method="upi_qr"), "failure"))
    checkout = await market.checkout()
    for duplicate in [await market.pay(checkout), await market.pay(checkout, "card")]:
        await market.finish(duplicate)
    bounced = await market.paid(order("wool", 300_00))
    await market.reload(await market.refund(bounced, 30_00))
    await market.control("refunds/settle", reference=bounced["id"], outcome="failure")
    late, _ = await market.pay(), await market.pay()
    await market.skip(16 * MINUTE)
    await market.finish(late)


async def messy_fortnight(market, receiver):
    await market.start_in_may()
    await market.add_bank_account("silks")
    too_old = await market.paid()
    await market.pay()
    await market.skip(190 * DAY)  # so that the aggregator will not refund it
    await market.post("/subscribers", {"name": "mailer", "url": receiver.url, "types": ["refund.succeeded"]})
    overdue = await dispute(market, "open")
    for number, days in enumerate((9, 3, 1)):
        await trade_for_a_day(market, number)
        await market.run_payouts()
        await market.skip(days * DAY)
    await market.control("payouts/return", reference=(await market.payouts())[0]["id"])

    for amount_paise, is_returned in [(41_00, False), (7_00, True)]:
        refund = await market.reload(await market.refund(too_old, amount_paise))
        approval = await market.approved("refund_by_transfer", refund_id=refund["id"], **BUYERS_ACCOUNT)
        if is_returned:
            await market.control("payouts/return", reference=approval["result_id"])
    await market.pay()
    await market.skip(2 * HOUR)
    await dispute(market, "lost"), await dispute(market, "open")
    receiver.status = 503
    await trade_for_a_day(market, 3)
    await market.add_bank_account("wool")
    await market.earn("wool", 555_00)
    await market.run_payouts()
    await market.skip(10 * MINUTE)
    await market.pay()
    for fault, times in [("http_400", 1), ("http_500", None)]:
        opened = await dispute(market, "open")
        await market.fault("dispute", fault, times=times)
        await market.post(f"/disputes/{opened['id']}/accept")
        await market.wait()
    return overdue


async def test_after_a_messy_fortnight_each_figure_equals_its_list(open_market, open_receiver, monkeypatch):
    market = await open_market(only="razorpay", return_window_days=0, payout_terms={"minimum_paise": 0})
    shop = await open_receiver()
    subscriber = await market.post("/subscribers", {"name": "shop", "url": shop.url})
    unanswered = await messy_fortnight(market, await open_receiver())
    tab = await Tab(market).sign_in_as("boss", "finance")
    shop.refused_ids.add(replayed := shop.acknowledged[-1]["id"])
    await tab.post(f"/subscribers/{subscriber['id']}/replay", {"event_id": replayed})
    await tab.post(f"/cases/{(await market.cases())[0]['id']}/owner", {"owner": "boss"})
    for asker in (tab, await Tab(market).sign_in_as("clerk", "finance")):
        asked = await asker.post("/ask/accept_dispute", {"dispute_id": unanswered["id"], "reason": "Lost"})
        assert asked.status == 200
    await market.wait()

    today = await tab.get("/")
    main = today.html.partition("<main")[2]
    monkeypatch.setattr(listing, "PAGE_ROWS", 3)
    monkeypatch.setattr(listing, "MAX_SCAN_ROWS", 7)
    compared = set()
    for link, label in re.findall(r'<a [^>]*href="(/console/[^"]+)"[^>]*>(.*?)</a>', main, re.S):
        link, figure = unescape(link), text_of(label)
        if not re.match(r"[-\u2212]?₹?\d", figure) or re.match("/console/(reports|recon)", link):
            continue
        found = await rows(tab, link)
        if "₹" in figure:
            assert paise(figure) == sum(map(paise, found)), link
        elif figure.endswith("%"):
            assert figure == f"{sum('Failed' not in each for each in found) / len(found):.1%}", link
        else:
            assert int(figure.split()[0]) == len(found), link
        compared.add(re.match(r"/console/(\w+)", link)[1])
    assert compared == {"approvals", "cases", "disputes", "money", "payments", "subscribers"}
    unlinked = text_of(re.sub(r"<(a|svg|dt|h2|header)\b.*?</\1>", "", main, flags=re.S))
    assert re.findall(r"₹[\d,.]+|[\d.]+%|\d+ (?:paid|failed|waiting)", unlinked) == []

    async def booked_today(kinds, payee):
        ((total,),) = await market.sql(
            f"""
            SELECT coalesce(-sum(entries.amount_paise), 0) FROM journals JOIN entries ON journal_id = journals.id
            LEFT JOIN payouts ON payouts.id = cause_id
            WHERE ist_day(journals.posted_at) = $1 AND account ~ '^(bank|provider_receivable):'
                AND journals.kind ~ $2 AND {payee}
            """,
            day_of(market.now()),
            f"^({kinds})",
        )
        return total

    shown = {name: paise(today.text.partition(name)[2]) for name in ("Paid to sellers", "Back to buyers")}
    assert await booked_today("payout_(done|returned)", "refund_id IS NOT NULL") == 41_00
    assert shown == {
        "Paid to sellers": await booked_today("payout_(done|returned)", "refund_id IS NULL"),
        "Back to buyers": await booked_today("refund|chargeback|payout_(done|returned)", "seller_id IS NULL"),
    }
    ((pending,),) = await market.sql("SELECT count(*) FROM payments WHERE status IN ('CREATED', 'PENDING')")
    by_age = [
        int(each)
        for each in re.findall(r"(?:minutes|hours|days) (\d+)", today.text.partition("Under")[2])[:5]
    ]
    assert (sum(by_age), all(by_age)) == (pending, True)
    for expected in (
        *("3 disputes to answer", "1 overdue dispute", "1 refused answer", "1 answer not sent yet"),
        *("shop 1 waiting Failing: HTTP 422", "Failing: HTTP 503"),
    ):
        assert expected in today.text


async def test_the_migration_moves_earlier_refunds_by_transfer_out_of_what_sellers_were_paid(market):
    tab, payment = await Tab(market).sign_in_as("helper", "support"), await market.paid(order_id="OD-7001")
    await market.skip(190 * DAY)
    refund = await market.reload(await market.refund(payment, 41_00))
    await market.approved("refund_by_transfer", refund_id=refund["id"], **BUYERS_ACCOUNT)
    await market.sql(  # as it was tallied before
        "INSERT INTO money_changes VALUES ($1, 'refund_payout_done', 4100), ($1, 'payout_done', -4100)",
        day_of(market.now()),
    )
    assert "Paid to sellers ₹41.00" in (await tab.get("/")).text
    migration = (files(db) / "migrations/0004_marketplace/60_support.sql").read_text()
    await market.sql(migration[migration.rindex("INSERT INTO money_changes") :])
    assert "Paid to sellers ₹0.00 Yesterday ₹0.00 Back to buyers ₹41.00" in (await tab.get("/")).text
    (row,) = await rows(tab, "/money?flow=buyers")
    assert row.startswith("OD-7001 Refund by bank transfer")


async def test_older_than_and_a_date_both_apply(market):
    tab = await Tab(market).sign_in_as("helper", "support")
    for order_id, seconds in [("first", 2 * DAY), ("second", 2 * HOUR), ("third", 0)]:
        await market.paid(order_id=order_id)
        await market.skip(seconds)
    today = day_of(market.now())
    for until, expected in [(today, ["second", "first"]), (today - timedelta(days=1), ["first"])]:
        assert [
            row.split()[0] for row in await rows(tab, f"/payments?older=1+hour&until={until}")
        ] == expected
    for bad in (
        "/payments?since=x",
        "/payments?before=9999-12-31T23:59:59Z",
        "/money?cursor=x",
        "/money?flow=x",
    ):
        assert (await tab.get(bad)).status == 400, bad


async def test_an_order_with_nothing_to_pay_is_no_part_of_the_success_rate(market):
    tab = await Tab(market).sign_in_as("helper", "support")
    await market.checkout(order("silks", 100_00, discount_paise=100_00))
    await market.paid()
    link = re.search(r'href="([^"]+)">1 paid', (await tab.get("/")).html)[1]
    assert (len(await rows(tab, unescape(link))), len(await rows(tab, "/payments"))) == (1, 2)
