"""What the rest of Ekbaar may expect of any connector, tried against each aggregator's sandbox twin.

An aggregator joins this suite by having a twin.
"""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from ekbaar.core.methods import Method
from ekbaar.core.sources import Sources
from ekbaar.providers.errors import BadCredentials, BadSignature, NotNow, OutcomeUnknown, Rejected
from ekbaar.providers.interface import ChargeState, DisputeState, RefundState, Report
from ekbaar.sandbox import SAMPLE_ACCOUNTS
from tests.providers.shop import Shop
from tests.providers.stub import REFERENCE, REFUND_REFERENCE, a_document, an_attempt


def only_at(name):
    return pytest.mark.parametrize("shop", [name], indirect=True)


@pytest.fixture(params=list(SAMPLE_ACCOUNTS))
async def shop(request, http):
    shop = Shop(request.param, http)
    async with RawTestServer(shop.receive, host="127.0.0.1") as inbox:
        shop.sandbox.webhook_url = f"http://127.0.0.1:{inbox.port}"
        await shop.sandbox.start()
        shop.connector = shop.connect()
        yield shop
        await shop.sandbox.stop()


def states(report):
    return [charge.state for charge in report.charges]


@pytest.mark.parametrize("method", Method)
async def test_a_payment_reads_the_same_in_a_webhook_and_in_a_check(shop, method):
    handover = await shop.offer(method)
    assert handover.kind in (("form", "script") if method.is_hosted else ("upi",))
    assert method.is_hosted or handover.uri.startswith("upi://pay?")
    assert ChargeState.CAPTURED not in states(await shop.check())

    paid = await shop.play("pay", outcome="success")
    report = await shop.check(in_full=True)
    (charge,) = report.charges
    assert report == Report(order_id=shop.order_id, charges=(charge,))
    assert (charge.id, charge.state, charge.amount_paise) == (paid["id"], ChargeState.CAPTURED, 15920)
    assert charge.utr == paid["utr"]
    assert report in await shop.heard()
    assert await shop.moved("charges") == [15920]


async def test_a_card_payment_still_names_its_card_once_the_webhook_is_cut_down(shop):
    await shop.offer(Method.CARD)
    await shop.play("pay", outcome="success", method="card")
    headers, body = shop.webhooks[-1]
    assert len(shop.connector.open_webhook(headers, body).body) < len(body)
    card = (await shop.heard())[-1].charges[0].card
    assert card.network
    assert len(card.last4) == 4


async def test_a_webhook_with_one_byte_changed_is_refused(shop):
    await shop.offer()
    await shop.play("pay", outcome="success")
    headers, body = shop.webhooks[-1]
    assert shop.connector.open_webhook(headers, body).signed_at is not None
    with pytest.raises(BadSignature):
        shop.connector.open_webhook(headers, body.replace(b"159", b"959", 1))


@pytest.mark.parametrize(("cue", "is_outage"), [({}, False), ({"reason": "bank_down"}, True)])
async def test_a_failure_says_whose_fault_it_was_and_is_not_final(shop, cue, is_outage):
    await shop.offer()
    await shop.play("pay", outcome="failure", **cue)
    (charge,) = (await shop.check()).charges
    assert (charge.state, charge.is_outage) == (ChargeState.FAILED, is_outage)
    assert charge.failure_reason.isidentifier()
    assert [report.charges for report in await shop.heard()] == [(charge,)]

    await shop.play("pay", outcome="success")
    assert ChargeState.CAPTURED in states(await shop.check())


async def test_money_that_the_aggregator_returns_by_itself_is_neither_captured_nor_a_refund(shop):
    await shop.offer()
    charge_id = (await shop.play("pay", outcome="returned"))["id"]
    assert states(await shop.check()) == [ChargeState.RETURNED]
    reports = [await shop.check(in_full=True), await shop.connector.check_refunds(shop.order_id, charge_id)]
    for report in reports + await shop.heard():
        assert ChargeState.CAPTURED not in states(report)
        assert report.refunds == ()


async def test_a_wrong_amount_is_reported_as_it_was_paid(shop):
    await shop.offer()
    await shop.play("pay", outcome="success", amount_paise=100_01)
    assert (await shop.check()).charges[0].amount_paise == 100_01


@pytest.mark.parametrize("tries", [9, 10, 11, 101])
async def test_a_capture_is_seen_behind_any_number_of_failed_tries(shop, tries):
    await shop.offer(Method.CARD)
    await shop.play("pay", outcome="success", webhooks=False)
    for _ in range(tries - 1):
        await shop.play("pay", outcome="failure", again=True, webhooks=False)
    assert Counter(states(await shop.check())) == {ChargeState.CAPTURED: 1, ChargeState.FAILED: tries - 1}


async def test_a_second_capture_on_one_order_is_a_charge_of_its_own(shop):
    first = await shop.sell()
    second = (await shop.play("pay", outcome="success", again=True))["id"]
    report = await shop.check()
    assert {each.id: each.state for each in report.charges} == dict.fromkeys(
        (first, second), ChargeState.CAPTURED
    )
    assert (await shop.refund(second, 159_20)).charge_id == second


async def test_a_debit_that_is_not_captured_is_not_ours(shop):
    await shop.offer()
    await shop.play("pay", outcome="authorized")
    for report in await shop.check(), *await shop.heard():
        assert states(report) in ([ChargeState.AUTHORIZED], [ChargeState.PENDING])


async def test_an_unknown_status_is_pending_and_named(shop):
    await shop.offer()
    charge_id = (await shop.play("pay", raw_status="mulled"))["id"]
    report = await shop.check()
    assert states(report) == [ChargeState.PENDING]
    assert report.surprises == (f"payment {charge_id} has status mulled",)


@pytest.mark.parametrize(
    ("fault", "exists"), [("drop_request", False), ("drop_reply", True), ("http_502", True)]
)
async def test_an_order_whose_reply_was_lost_is_looked_up_by_our_reference(shop, fault, exists):
    await shop.break_next("order", fault)
    with pytest.raises(OutcomeUnknown):
        await shop.offer()
    assert ((await shop.check()).order_id is not None) is exists


async def test_creating_an_order_again_gives_one_that_can_be_paid_and_found(shop):
    await shop.break_next("order", "drop_reply")
    with pytest.raises(OutcomeUnknown):
        await shop.offer()
    await shop.sell()
    report = await shop.connector.check_order(REFERENCE, None, in_full=False)
    assert (report.order_id, states(report)) == (shop.order_id, [ChargeState.CAPTURED])


@only_at("razorpay")
@pytest.mark.parametrize("quirk", ["refuse", "same_order", "second_order"])
async def test_every_answer_to_a_repeated_receipt_gives_an_order_that_can_be_paid_and_found(shop, quirk):
    await shop.control("quirks", provider=shop.name, duplicate_receipt=quirk)
    await shop.offer(Method.CARD)
    await shop.sell()
    report = await shop.connector.check_order(REFERENCE, None, in_full=False)
    assert (report.order_id, states(report)) == (shop.order_id, [ChargeState.CAPTURED])


@only_at("razorpay")
async def test_upi_on_an_account_without_it_is_rejected_and_starts_no_payment(shop):
    await shop.control("quirks", provider=shop.name, upi_disabled=True)
    with pytest.raises(Rejected, match="URL was not found"):
        await shop.offer()
    assert states(await shop.check()) == []


@only_at("cashfree")
async def test_a_closed_order_gives_no_way_to_pay(shop):
    await shop.offer(Method.CARD)
    await shop.connector.close_order(REFERENCE, shop.order_id)
    with pytest.raises(Rejected, match="orderpay_not_found"):
        await shop.offer()


async def test_the_ids_that_we_make_fit_every_field_that_they_go_in(shop):
    sources = Sources()
    attempt = an_attempt(reference=sources.new_id("pay"), started_at=sources.now())
    shop.order_id = (await shop.connector.create_order(attempt)).id
    paid = await shop.control("pay", reference=attempt.reference, outcome="success")
    longest = sources.new_id("ref") + "r999"
    assert (await shop.refund(paid["id"], reference=longest)).reference == longest


async def test_a_payment_whose_reply_was_lost_is_not_started_again(shop):
    await shop.break_next("payment", "drop_reply")
    with pytest.raises(OutcomeUnknown):
        await shop.offer()
    assert states(await shop.check()) == [ChargeState.PENDING]


async def test_a_call_that_hangs_is_an_unknown_outcome(shop):
    await shop.break_next("order", "timeout")
    with pytest.raises(OutcomeUnknown, match="timeout"):
        await shop.connect(timeout_seconds=0.05).create_order(an_attempt(started_at=Sources().now()))


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("http_400", Rejected),
        ("http_401", BadCredentials),
        ("http_429", NotNow),
        ("http_500", OutcomeUnknown),
    ],
)
async def test_a_check_that_fails_never_looks_like_no_order(shop, fault, error):
    await shop.break_next("status", fault)
    with pytest.raises(error):
        await shop.check()


async def test_an_order_id_that_the_aggregator_disowns_settles_nothing(shop):
    shop.order_id = "order_NeverMade00001"
    with pytest.raises(Rejected):
        await shop.check()


async def test_a_wrong_key_is_told_apart(shop):
    with pytest.raises(BadCredentials):
        await shop.connect(key_secret="wrong").check_order(REFERENCE, None, in_full=False)


async def test_an_idle_order_is_closed_exactly_where_the_connector_says_it_can_be(shop):
    await shop.offer(Method.CARD)
    closed = Report(order_id=shop.order_id, is_closed=shop.connector.can_close_orders)
    for _ in range(2):
        assert await shop.connector.close_order(REFERENCE, shop.order_id) == closed
    assert await shop.check() == closed


async def test_an_order_with_an_untouched_upi_link_is_not_closed_and_can_still_be_paid(shop):
    await shop.offer()
    assert not (await shop.connector.close_order(REFERENCE, shop.order_id)).is_closed
    await shop.play("pay", outcome="success")
    report = await shop.connector.close_order(REFERENCE, shop.order_id)
    assert (states(report), report.is_closed) == ([ChargeState.CAPTURED], False)


async def test_closing_an_order_that_was_never_made_reports_none(shop):
    assert await shop.connector.close_order(REFERENCE, None) == Report(order_id=None)


async def test_a_refund_is_known_by_our_reference_wherever_it_is_heard_of(shop):
    charge_id = await shop.sell()
    sent = await shop.refund(charge_id)
    assert (sent.reference, sent.charge_id, sent.amount_paise) == (REFUND_REFERENCE, charge_id, 60_10)
    heard = [report for report in await shop.heard() if report.refunds[0].state is RefundState.SUCCEEDED]
    for report in (
        heard[-1],
        await shop.check(in_full=True),
        await shop.connector.check_refunds(shop.order_id, charge_id),
    ):
        assert report.order_id == shop.order_id
        assert [replace(each, arn=sent.arn) for each in report.refunds] == [
            replace(sent, state=RefundState.SUCCEEDED)
        ]


@pytest.mark.parametrize("fault", ["drop_request", "drop_reply", "http_502"])
async def test_a_refund_resent_after_an_unknown_outcome_is_made_once(shop, fault):
    charge_id = await shop.sell()
    await shop.break_next("refund", fault)
    with pytest.raises(OutcomeUnknown):
        await shop.refund(charge_id, 159_20)
    assert (await shop.refund(charge_id, 159_20)).reference == REFUND_REFERENCE
    assert await shop.moved("refunds") == [159_20]
    assert states(await shop.check()) == [ChargeState.CAPTURED]


async def test_a_reference_reused_with_another_body_reports_the_first_refund(shop):
    charge_id = await shop.sell()
    first = await shop.refund(charge_id)
    assert (await shop.refund(charge_id, 10_00)).id == first.id
    assert await shop.moved("refunds") == [60_10]


async def test_a_refund_above_the_capture_is_rejected(shop):
    with pytest.raises(Rejected):
        await shop.refund(await shop.sell(), 159_21)
    assert await shop.moved("refunds") == []


async def test_a_refund_that_meets_a_low_balance_neither_fails_nor_is_made_twice(shop):
    charge_id = await shop.sell()
    await shop.break_next("refund", "low_balance")
    with suppress(NotNow):
        await shop.refund(charge_id)
    assert await shop.moved("refunds") == []

    await shop.refund(charge_id)
    await shop.wait(timedelta(hours=1))

    (refund,) = (await shop.connector.check_refunds(shop.order_id, charge_id)).refunds
    assert (refund.reference, refund.state) == (REFUND_REFERENCE, RefundState.SUCCEEDED)
    assert await shop.moved("refunds") == [60_10]


@only_at("cashfree")
async def test_a_refund_held_for_low_balance_is_pending_and_goes_through_by_itself(shop):
    charge_id = await shop.sell()
    await shop.break_next("refund", "low_balance")
    assert (await shop.refund(charge_id)).state is RefundState.PENDING
    await shop.wait(timedelta(hours=1))
    assert [report.refunds[0].state for report in await shop.heard()] == [RefundState.SUCCEEDED]
    assert await shop.moved("refunds") == [60_10]


@only_at("razorpay")
async def test_a_refund_refused_for_low_balance_goes_through_later(shop):
    charge_id = await shop.sell()
    await shop.break_next("refund", "low_balance")
    with pytest.raises(NotNow):
        await shop.refund(charge_id)
    await shop.refund(charge_id)
    assert await shop.moved("refunds") == [60_10]


async def test_a_refund_of_a_payment_over_six_months_old_is_rejected(shop):
    charge_id = await shop.sell()
    await shop.wait(timedelta(days=184))
    with pytest.raises(Rejected, match="6 months"):
        await shop.refund(charge_id)


@only_at("cashfree")
@pytest.mark.parametrize("quirk", ["same", "refuse"])
async def test_a_refund_resent_after_its_key_has_lapsed_is_still_made_once(shop, quirk):
    await shop.control("quirks", provider=shop.name, duplicate_refund=quirk)
    charge_id = await shop.sell()
    first = await shop.refund(charge_id)
    await shop.wait(2 * shop.connector.key_lifetime)
    assert await shop.refund(charge_id) == first
    assert await shop.moved("refunds") == [60_10]


async def test_a_finished_refund_can_bounce(shop):
    charge_id = await shop.sell()
    assert (await shop.refund(charge_id)).state is RefundState.SUCCEEDED
    await shop.heard()
    await shop.play("refunds/settle", outcome="failure")
    for report in await shop.connector.check_refunds(shop.order_id, charge_id), *await shop.heard():
        assert [refund.state for refund in report.refunds] == [RefundState.FAILED]


async def test_a_pending_refund_can_fail(shop):
    charge_id = await shop.sell()
    await shop.control("refunds/mode", provider=shop.name, outcome="pending")
    assert (await shop.refund(charge_id)).state is RefundState.PENDING
    await shop.play("refunds/settle", outcome="failure")
    (refund,) = (await shop.connector.check_refunds(shop.order_id, charge_id)).refunds
    assert (refund.state, refund.failure_reason.isidentifier()) == (RefundState.FAILED, True)
    assert (await shop.heard())[-1].refunds == (refund,)


async def test_every_refund_is_listed_ours_or_not_and_however_many(shop):
    charge_id = await shop.sell()
    ours = {f"{REFUND_REFERENCE[:-2]}r{n}" for n in range(101)}
    for reference in ours:
        await shop.refund(charge_id, 1_00, reference)
    await shop.play("refunds", amount_paise=5_00)
    refunds = (await shop.connector.check_refunds(shop.order_id, charge_id)).refunds
    assert len(refunds) == 102
    assert [refund.amount_paise for refund in refunds if refund.reference not in ours] == [5_00]


async def test_a_lost_dispute_takes_its_amount_and_a_win_gives_it_back(shop):
    charge_id = await shop.sell(Method.CARD)
    await shop.play("disputes", status="open", amount_paise=100_50)
    (opened,) = (await shop.check(in_full=True)).disputes
    assert (opened.charge_id, opened.state, opened.phase) == (charge_id, DisputeState.OPEN, "chargeback")
    assert opened.respond_by > Sources().now()

    for status, state, taken_paise in ("lost", DisputeState.LOST, 100_50), ("won", DisputeState.WON, 0):
        await shop.play("disputes", status=status)
        dispute = await shop.dispute(opened.id)
        assert (dispute.state, dispute.amount_paise, dispute.taken_paise) == (state, 100_50, taken_paise)
        report = (await shop.heard())[-1]
        assert (report.order_id, report.disputes) == (shop.order_id, (dispute,))


async def test_a_retrieval_takes_no_money(shop):
    await shop.sell(Method.CARD)
    dispute = await shop.dispute((await shop.play("disputes", status="open", phase="retrieval"))["id"])
    assert (dispute.phase, dispute.taken_paise) == ("retrieval", 0)


async def test_an_accepted_dispute_is_lost_and_cannot_then_be_contested(shop):
    await shop.sell(Method.CARD)
    dispute_id = (await shop.play("disputes", status="open"))["id"]
    await shop.connector.accept_dispute(dispute_id)
    dispute = await shop.dispute(dispute_id)
    assert (dispute.state, dispute.taken_paise) == (DisputeState.LOST, 15920)
    with pytest.raises(Rejected):
        await shop.connector.contest_dispute(dispute_id, "Delivered.", [a_document()])


async def test_an_acceptance_whose_reply_was_lost_is_never_called_rejected(shop):
    await shop.sell(Method.CARD)
    dispute_id = (await shop.play("disputes", status="open"))["id"]
    await shop.break_next("dispute", "drop_reply")
    with suppress(OutcomeUnknown):
        await shop.connector.accept_dispute(dispute_id)
    assert (await shop.dispute(dispute_id)).state is DisputeState.LOST


async def test_a_won_dispute_cannot_be_accepted(shop):
    await shop.sell(Method.CARD)
    dispute_id = (await shop.play("disputes", status="won"))["id"]
    with pytest.raises(Rejected):
        await shop.connector.accept_dispute(dispute_id)


async def test_a_dispute_contested_with_every_kind_of_evidence_is_under_review(shop):
    await shop.sell(Method.CARD)
    dispute_id = (await shop.play("disputes", status="open"))["id"]
    kinds = "shipping_proof", "billing_proof", "customer_communication", "refund_confirmation", "other"
    await shop.connector.contest_dispute(dispute_id, "Delivered: ₹159.20.", list(map(a_document, kinds)))
    assert (await shop.dispute(dispute_id)).state is DisputeState.UNDER_REVIEW
