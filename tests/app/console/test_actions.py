import asyncio
from typing import get_args

import pytest

from ekbaar.app.console.approval_forms import APPROVAL_FORMS
from ekbaar.app.console.context import Fields
from ekbaar.backoffice.approvals.requests import AnyAction
from ekbaar.core.errors import Invalid
from tests.market import DAY, order
from tests.operators import Tab


async def approve(market, asked):
    assert "somebody else must approve" in asked.text
    checker = await Tab(market).sign_in_as("second", "finance")
    assert "Approved" in (await checker.post(f"{asked.url}/approve")).text


def test_every_field_of_every_kind_of_approval_has_a_form_field():
    for kind in get_args(AnyAction):
        tag = kind.__struct_config__.tag
        if tag not in (
            "opening",
            "assign_refund",
            "adopt_bank_file",
            "assign_dispute",
            "import_sellers",
        ):  # They have forms of their own.
            inputs = {each.name.partition(".")[0] for each in APPROVAL_FORMS[tag].fields}
            assert inputs == set(kind.__struct_fields__) - {"reason", "lines"}


def test_a_typed_amount_is_parsed_exactly_or_rejected():
    for text, paise in [("1,23,456.5", 12345650), ("₹ 1,250", 125000), ("123,456", 12345600), (" ", None)]:
        assert Fields(amount=text).hundredths("amount") == paise
    for text in ("12,50", "1.005", "-5", "1e3", "NaN"):
        with pytest.raises(Invalid):
            Fields(amount=text).hundredths("amount")


async def test_a_form_sent_twice_acts_once_and_a_rejected_one_keeps_its_values(market):
    tab, payment = (
        await Tab(market).sign_in_as("helper", "support"),
        await market.paid(order("silks", 9000_00)),
    )
    page = await tab.get(f"/ask/refund?payment_id={payment['id']}")
    fields = {"payment_id": payment["id"], "amount_paise": "40", "reason": "Torn <hem>"}

    refused = await tab.post("/ask/refund", fields | {"amount_paise": "9,001"}, form_page=page)
    assert refused.status == 409
    assert 'value="9,001"' in refused.html
    assert "Torn &lt;hem&gt;" in refused.html

    twice = await asyncio.gather(*(tab.post("/ask/refund", fields, form_page=page) for _ in range(3)))
    assert {each.url for each in twice} == {f"/console/payments/{payment['id']}"}
    await tab.post("/ask/refund", fields, form_page=refused)  # It is the same form, shown again.
    assert (await market.reload(payment))["refunded_paise"] == 40_00
    await tab.post("/ask/refund", fields)  # from a newly rendered page, so it is a second refund
    large = await tab.post("/ask/refund", fields | {"amount_paise": "5000"})
    assert "somebody else must approve" in large.text
    assert (await market.reload(payment))["refunded_paise"] == 80_00

    boss = await Tab(market).sign_in_as("boss", "finance")
    page = await boss.get("/runs")
    await asyncio.gather(*(boss.post("/runs", form_page=page) for _ in range(3)))
    assert len(await market.sql("SELECT FROM payout_runs WHERE scheduled_for IS NULL")) == 1


async def test_disputes_are_listed_by_deadline_and_answered_with_the_operator_in_the_audit_log(market):
    tab, payments = await Tab(market).sign_in_as("boss", "finance"), [await market.paid() for _ in range(2)]
    for payment in payments:
        await market.control("disputes", reference=payment["id"], status="open", amount_paise=10_00)
        await market.skip(60)
    first, second = [(await market.reload(payment))["disputes"][0] for payment in payments]
    paths = [link for link in (await tab.get("/disputes")).links if "/disputes/" in link]
    assert paths == [f"/console/disputes/{each['id']}" for each in (first, second)]

    assert (
        "must be a PDF" in (await tab.post(f"{paths[0]}/evidence", file=("a.txt", b"a", "text/plain"))).text
    )
    await tab.post(f"{paths[0]}/evidence", file=("proof.pdf", b"%PDF-1.4", "application/pdf"))
    ((evidence_id,),) = await market.sql("SELECT id FROM dispute_evidence")
    await tab.post(f"{paths[0]}/contest", {"summary": "It was delivered.", f"cite.{evidence_id}": "on"})
    asked = await tab.post("/ask/accept_dispute", {"dispute_id": second["id"], "reason": "Never sent"})
    assert "the buyer keeps ₹10.00" in asked.text
    assert (await market.reload(second))["answer"] is None
    await approve(market, asked)
    await market.skip(DAY + 600)
    assert [(await market.reload(each))["status"] for each in (first, second)] == ["UNDER_REVIEW", "LOST"]
    assert "The contest is queued" in (await tab.get(f"/trail?subject_id={first['id']}")).text
    assert (await market.get(f"/trail?subject_id={first['id']}"))["items"][0]["actor"] == "operator boss"


async def test_holds_pauses_and_replays_take_effect(market, open_receiver):
    receiver, tab = await open_receiver(), await Tab(market).sign_in_as("boss", "finance")
    subscriber = await market.post("/subscribers", {"name": "shop", "url": receiver.url})
    payment = await market.delivered()
    (sold,) = (await market.checkout_of(payment))["seller_orders"]

    await tab.post(f"/seller-orders/{sold['id']}/hold", {"reason": "On its way back"})
    page = await tab.post("/sellers/silks/pause", {"reason": "Papers are due"})
    assert "On its way back" in page.text
    assert "Papers are due" in page.text
    paused = (await tab.get("/sellers?show=paused")).text
    assert ("Mysuru Silks" in paused, "Leh Wool" in paused) == (True, False)
    await tab.post(f"/seller-orders/{sold['id']}/end-hold")
    assert "There is no pause, and no hold" in (await tab.post("/sellers/silks/resume")).text
    assert "have been paused since" in (await tab.post("/pause", {"reason": "Bank is down"})).text
    await tab.post("/resume")
    assert (await market.get("/payout-pauses"))["items"] == []

    (event,) = (await market.get("/events"))["items"]
    replayed = await tab.post(f"/subscribers/{subscriber['id']}/replay", {"event_id": event["id"]})
    assert "sent again: 1." in replayed.text


async def test_a_dashboard_refund_is_assigned_in_parts_that_add_up_once_a_checker_agrees(market):
    tab = await Tab(market).sign_in_as("boss", "finance")
    payment = await market.paid(order("silks", 100_00), order("wool", 100_00))
    await market.control("refunds", reference=payment["id"], amount_paise=30_00)
    (refund,) = (await market.reload(payment))["refunds"]
    share = f"share.{(await market.checkout_of(payment))['seller_orders'][0]['id']}"
    assert "must add up to ₹30.00" in (await tab.post(f"/refunds/{refund['id']}/assign", {share: "20"})).text
    before, parts = await market.balances(), {share: "20", "marketplace_paise": "10", "reason": "Goodwill"}
    asked = await tab.post(f"/refunds/{refund['id']}/assign", parts)
    assert await market.balances() == before
    await approve(market, asked)
    assert (await market.balances())["refund_losses"] == 10_00


async def test_a_failed_refund_is_cancelled_only_by_two_people_and_only_once(open_market):
    market = await open_market(only="razorpay")
    tab, payment = await Tab(market).sign_in_as("boss", "finance"), await market.paid()
    before = await market.balances()
    await market.control("refunds/mode", provider="razorpay", outcome="failure")
    refund = await market.refund(payment, 33_33)
    await market.wait(3 * DAY)
    assert (
        f"/console/ask/cancel_refund?refund_id={refund['id']}"
        in (await tab.get(f"/refunds/{refund['id']}")).links
    )

    fields = {"refund_id": refund["id"], "reason": "The buyer kept the goods"}
    asked = await tab.post("/ask/cancel_refund", fields)
    assert (await market.balances())["buyer_payable"] == 33_33
    await approve(market, asked)
    assert (await market.balances(), await market.cases()) == (before, [])
    assert "nothing left to cancel" in (await tab.post("/ask/cancel_refund", fields)).text


async def test_every_approval_form_renders_and_a_field_with_choices_is_a_list(market):
    tab = await Tab(market).sign_in_as("boss", "finance")
    for kind, form in APPROVAL_FORMS.items():
        page = await tab.get(f"/ask/{kind}")
        assert page.status == 200, kind
        for field in form.fields:
            is_list = bool(field.choices) or field.widget in ("our_bank", "yes_or_no", "state")
            assert (f'<select id="field-{field.name}"' in page.html) == is_list, (kind, field.name)
