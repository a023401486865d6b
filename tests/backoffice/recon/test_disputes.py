"""Disputes that are paid by a refund, debited for another amount, or one of several."""

import pytest

from tests.market import DAY, HOUR, order

BOTH = pytest.mark.parametrize("provider", ["razorpay", "cashfree"])
DEBITS = pytest.mark.parametrize("debit", ["dispute_debited", "refund_debited"])


class Scenario:
    def __init__(self, finance, market, payment):
        self.finance, self.market, self.payment = finance, market, payment

    async def play(self, control, **fields):
        played = await self.market.control(control, reference=self.payment["id"], **fields)
        await self.market.wait()
        return played

    async def send_refund_webhooks(self):
        for webhook in self.market.stack.sandbox.webhooks.by_reference(self.payment["id"]):
            if '"refund.' in webhook.body or "AUTO_REFUND_STATUS" in webhook.body:
                await self.market.webhook(webhook.provider, webhook.body.encode())

    async def reconcile(self):
        """Reconcile once all is overdue, and return the open cases. A larger sale keeps the batches in credit."""
        await self.market.paid(order("wool", 1000_00))
        await self.finance.pass_working_days(5)
        await self.finance.morning()
        return sorted((case["kind"], case["amount_paise"]) for case in await self.market.cases())

    async def losses(self):
        """What the seller has lost, what the marketplace has lost, and what is in suspense."""
        balances = await self.market.balances()
        held_paise = balances.get("seller_held:silks", 0)
        return 100_00 - held_paise, balances.get("chargeback_losses", 0), balances.get("suspense", 0)


@pytest.fixture
def open_scenario(open_finance):
    async def open_one(provider, debit="none"):
        finance, market = await open_finance(only=provider)
        await market.control("quirks", provider=provider, dispute_refund=debit)
        return Scenario(finance, market, await market.paid(order("silks", 100_00, commission_paise=0)))

    return open_one


@BOTH
@DEBITS
@pytest.mark.parametrize("arrival", ["in order", "refund first", "by a check", "in the settlement"])
async def test_a_dispute_that_is_paid_by_a_refund_is_booked_once(open_scenario, provider, debit, arrival):
    scenario = await open_scenario(provider, debit)
    market = scenario.market
    if arrival in ("in order", "by a check"):
        await scenario.play("disputes", status="open", amount_paise=40_00)
    await scenario.play("disputes", status="lost", amount_paise=40_00, webhooks=arrival == "in order")
    if arrival == "refund first":
        await scenario.send_refund_webhooks()
        await market.wait(60)
        assert await scenario.losses() == (40_00, 0, 0)
    elif arrival == "by a check":
        await market.wait(DAY + HOUR)
        assert await scenario.losses() == (40_00, 0, 0)

    assert await scenario.reconcile() == []
    await scenario.play("webhooks/replay", new_event_ids=True)
    assert await scenario.losses() == (40_00, 0, 0)
    payment = await market.reload(scenario.payment)
    assert (payment["refunds"], payment["refundable_paise"]) == ([], 60_00)
    refund = await market.get(f"/refunds/{payment['disputes'][0]['refund_id']}")
    assert (refund["source"], refund["status"]) == ("dispute", "SUCCEEDED")
    assert f"provider_receivable:{provider}" not in await market.balances()
    assert {case["kind"] for case in await market.cases("closed")} == {"dispute_needs_answer"}


@BOTH
@DEBITS
async def test_a_win_after_such_a_refund_gives_everything_back(open_scenario, provider, debit):
    scenario = await open_scenario(provider, debit)
    await scenario.play("disputes", status="lost")
    assert await scenario.losses() == (100_00, 0, 0)
    await scenario.play("disputes", status="won")
    assert (await scenario.reconcile(), await scenario.losses()) == ([], (0, 0, 0))


@BOTH
async def test_when_both_are_debited_the_second_is_a_case_that_assigning_the_refund_ends(
    open_scenario, provider
):
    scenario = await open_scenario(provider, "both_debited")
    await scenario.play("disputes", status="lost", amount_paise=40_00)
    assert await scenario.reconcile() == [("settlement_line_beside_dispute", 40_00)]
    assert await scenario.losses() == (40_00, 0, 40_00)

    (dispute,) = (await scenario.market.reload(scenario.payment))["disputes"]
    await scenario.market.post(f"/refunds/{dispute['refund_id']}/assign", {"marketplace_paise": 40_00})
    assert (await scenario.reconcile(), await scenario.losses()) == ([], (40_00, 0, 0))
    assert (await scenario.market.balances())["refund_losses"] == 40_00


@pytest.mark.parametrize(
    ("provider", "paise", "days"), [("cashfree", 40_00, 0), ("razorpay", 30_00, 0), ("razorpay", 40_00, 4)]
)
async def test_a_dashboard_refund_after_a_lost_dispute_is_a_refund(open_scenario, provider, paise, days):
    scenario = await open_scenario(provider)
    await scenario.play("disputes", status="lost", amount_paise=40_00)
    await scenario.market.skip(days * DAY)
    await scenario.play("refunds", amount_paise=paise)
    assert await scenario.reconcile() == [("refund_unassigned", paise)]
    assert await scenario.losses() == (40_00, 0, paise)


@BOTH
async def test_a_dashboard_refund_before_the_dispute_was_raised_is_a_refund(open_scenario, provider):
    scenario = await open_scenario(provider)
    await scenario.play("refunds")
    await scenario.play("disputes", status="lost")
    assert (await scenario.reconcile(), await scenario.losses()) == (
        [("returned_too_much", 100_00)],
        (100_00, 100_00, 0),
    )


async def booked_as_a_refund(scenario):
    """Razorpay's refund webhook arrives while status checks cannot find its dispute."""
    await scenario.market.fault("status", "http_500")
    await scenario.play("disputes", status="lost", amount_paise=40_00, webhooks=False)
    await scenario.send_refund_webhooks()
    (refund,) = (await scenario.market.reload(scenario.payment))["refunds"]
    assert (refund["source"], await scenario.losses()) == ("sale", (40_00, 0, 0))
    await scenario.market.clear_faults()
    return refund


@DEBITS
async def test_a_refund_that_was_booked_before_its_dispute_was_known_is_taken_back(open_scenario, debit):
    scenario = await open_scenario("razorpay", debit)
    refund = await booked_as_a_refund(scenario)
    await scenario.market.wait(HOUR)
    assert (await scenario.market.reload(refund))["source"] == "dispute"
    assert (await scenario.reconcile(), await scenario.losses()) == ([], (40_00, 0, 0))


@DEBITS
async def test_a_person_can_say_that_a_refund_pays_a_dispute(open_scenario, debit):
    scenario = await open_scenario("razorpay", debit)
    market = scenario.market
    refund = await booked_as_a_refund(scenario)
    await market.sql("UPDATE refunds SET is_automatic = DEFAULT, made_at = DEFAULT")  # as after an upgrade
    await market.wait(HOUR)
    (dispute,) = (await market.reload(scenario.payment))["disputes"]
    assert await scenario.losses() == (80_00, 0, 0)

    path, named = f"/refunds/{refund['id']}/assign", {"dispute_id": dispute["id"]}
    for wrong in {**named, "marketplace_paise": 40_00}, {"dispute_id": scenario.payment["id"]}:
        assert (await market.refused("POST", path, wrong))["field"] == "dispute_id"
    await market.post(path, named)
    await market.post(path, {"marketplace_paise": 40_00})
    await market.approved("assign_refund", refund_id=refund["id"], parts=named)
    assert (await market.refused("POST", path, named))["status"] == 409
    assert (await scenario.reconcile(), await scenario.losses()) == ([], (40_00, 0, 0))


@BOTH
async def test_several_disputes_on_one_payment_are_each_booked_and_settled(open_scenario, provider):
    scenario = await open_scenario(provider, "refund_debited")
    first = await scenario.play("disputes", status="open", amount_paise=30_00)
    await scenario.play("disputes", status="lost", amount_paise=30_00, again=True)
    third = await scenario.play("disputes", status="open", amount_paise=25_00, again=True)
    assert (await scenario.market.reload(scenario.payment))["refundable_paise"] == 15_00
    await scenario.play("disputes", status="lost", id=first["id"])
    assert (await scenario.play("disputes", status="won"))["id"] == third["id"]

    disputes = (await scenario.market.reload(scenario.payment))["disputes"]
    assert [(each["status"], each["taken_paise"]) for each in disputes] == [("LOST", 30_00)] * 2 + [
        ("WON", 0)
    ]
    assert (await scenario.reconcile(), await scenario.losses()) == ([], (60_00, 0, 0))


async def test_a_debit_beyond_the_dispute_that_razorpay_reports_falls_on_the_marketplace(open_scenario):
    scenario = await open_scenario("razorpay")
    await scenario.play("disputes", status="lost", debit_paise=102_24)
    assert (await scenario.reconcile(), await scenario.losses()) == (
        [("returned_too_much", 2_24)],
        (100_00, 2_24, 0),
    )


async def test_an_excess_debit_that_only_cashfrees_settlement_shows_is_one_case_until_it_is_given_back(
    open_scenario,
):
    scenario = await open_scenario("cashfree")
    await scenario.play("disputes", status="lost", debit_paise=102_24)
    assert await scenario.reconcile() == [("settlement_amount_differs", 2_24)]
    assert await scenario.losses() == (100_00, 0, 2_24)
    await scenario.play("disputes", status="won")
    assert (await scenario.reconcile(), await scenario.losses()) == ([], (0, 0, 0))


@pytest.mark.parametrize("has_settled", [True, False])
async def test_a_dashboard_refund_that_is_taken_for_a_disputes_payment_is_a_case_when_both_are_debited(
    open_scenario, has_settled
):
    scenario = await open_scenario("razorpay")
    await scenario.play("disputes", status="open", amount_paise=40_00)
    await scenario.play("refunds", amount_paise=40_00)
    await scenario.market.wait(60)
    if has_settled:
        await scenario.market.paid(order("wool", 1000_00))
        await scenario.finance.pass_working_days(2)
        await scenario.finance.morning()
    await scenario.play("disputes", status="lost")
    assert await scenario.reconcile() == [("settlement_line_beside_dispute", 40_00)]

    (dispute,) = (await scenario.market.reload(scenario.payment))["disputes"]
    await scenario.market.post(f"/refunds/{dispute['refund_id']}/assign", {"marketplace_paise": 40_00})
    assert (await scenario.reconcile(), await scenario.losses()) == ([], (40_00, 0, 0))
    assert "provider_receivable:razorpay" not in await scenario.market.balances()
