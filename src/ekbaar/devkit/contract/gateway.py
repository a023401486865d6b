"""What every gateway promises: payments, webhooks, refunds, the account's lists and settlements."""

from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from ekbaar.core.clock import day_of
from ekbaar.core.methods import Method
from ekbaar.devkit.contract.shop import AMOUNT_PAISE, REFUND_PAISE, Shop, WithShop
from ekbaar.devkit.contract.stand_ins import GatewayStandIn, Outcome
from ekbaar.devkit.contract.wiring import Fault
from ekbaar.providers.interface.errors import (
    BadCredentials,
    BadSignature,
    OutcomeUnknown,
    ProviderError,
    Rejected,
    RetryableError,
    WebhookParseError,
)
from ekbaar.providers.interface.gateway import ChargeState, ListedTransaction, OrderUpdate, RefundState
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementItem, SettlementLine
from ekbaar.providers.settlement_reports import detect_report_provider
from ekbaar.providers.toolkit.transport import Endpoint

AnyShop = Shop[GatewayStandIn]

_DAYS_TO_SETTLE = 10  # two working days, across any run of holidays


def _states(report: OrderUpdate) -> list[ChargeState]:
    return [charge.state for charge in report.charges]


def _lines(settled: list[SettlementItem]) -> list[SettlementLine]:
    """Without what may differ between the API and the file."""
    lines = [
        replace(each, row=0, method=None, note=None) for each in settled if isinstance(each, SettlementLine)
    ]
    return sorted(lines, key=lambda line: line.kind)


class GatewayContract(WithShop[GatewayStandIn]):
    # Payments

    async def test_a_payment_reads_the_same_in_a_webhook_and_in_a_check(
        self, shop: AnyShop, method: Method
    ) -> None:
        handover = await shop.offer(method)
        assert handover.kind != "upi" or method.is_upi
        assert handover.kind != "script" or shop.connector.launch_script
        assert ChargeState.CAPTURED not in _states(await shop.check())

        charge_id = await shop.stand_in.pay(shop.reference, "success")
        report = await shop.check(in_full=True)
        (charge,) = report.charges
        assert report == OrderUpdate(order_id=shop.order_id, charges=(charge,))
        assert (charge.id, charge.state, charge.amount_paise) == (
            charge_id,
            ChargeState.CAPTURED,
            AMOUNT_PAISE,
        )
        assert report in await shop.heard()

    @pytest.mark.parametrize("outcome", ["declined", "bank_down"])
    async def test_a_failure_says_whose_fault_it_was_and_is_not_final(
        self, shop: AnyShop, outcome: Outcome
    ) -> None:
        await shop.offer()
        await shop.stand_in.pay(shop.reference, outcome)
        (charge,) = (await shop.check()).charges
        assert (charge.state, charge.is_outage) == (ChargeState.FAILED, outcome == "bank_down")
        assert (charge.failure_reason or "").isidentifier()
        assert [report.charges for report in await shop.heard()] == [(charge,)]

        await shop.stand_in.pay(shop.reference, "success")
        assert ChargeState.CAPTURED in _states(await shop.check())

    async def test_a_wrong_amount_is_reported_as_it_was_paid(self, shop: AnyShop) -> None:
        await shop.offer()
        await shop.stand_in.pay(shop.reference, "success", 100_01)
        assert [charge.amount_paise for charge in (await shop.check()).charges] == [100_01]

    async def test_an_unknown_status_is_pending_and_named(self, shop: AnyShop) -> None:
        await shop.offer()
        charge_id = await shop.stand_in.pay(shop.reference, "unknown_status")
        report = await shop.check()
        assert _states(report) == [ChargeState.PENDING]
        assert [charge_id in surprise for surprise in report.unknown_statuses] == [True]

    @pytest.mark.parametrize(
        ("fault", "exists"), [("drop_request", False), ("drop_reply", True), ("http_502", True)]
    )
    async def test_an_order_whose_reply_was_lost_is_looked_up_by_our_reference(
        self, shop: AnyShop, fault: Fault, exists: bool
    ) -> None:
        shop.wiring.break_next(Endpoint.ORDER, fault)
        with pytest.raises(OutcomeUnknown):
            await shop.offer()
        assert ((await shop.check()).order_id is not None) is exists

    async def test_creating_an_order_again_gives_one_that_can_be_paid_and_found(self, shop: AnyShop) -> None:
        shop.wiring.break_next(Endpoint.ORDER, "drop_reply")
        with pytest.raises(OutcomeUnknown):
            await shop.offer()
        await shop.sell()
        report = await shop.connector.check_order(shop.reference, None, in_full=False)
        assert (report.order_id, _states(report)) == (shop.order_id, [ChargeState.CAPTURED])

    async def test_a_call_that_hangs_is_an_unknown_outcome(self, shop: AnyShop) -> None:
        shop.wiring.break_next(Endpoint.ORDER, "timeout")
        with pytest.raises(OutcomeUnknown):
            await shop.connect(timeout_seconds=0.05).create_order(shop.attempt())

    @pytest.mark.parametrize(
        ("fault", "error"),
        [("http_429", RetryableError), ("http_500", OutcomeUnknown), ("garbled", OutcomeUnknown)],
    )
    async def test_a_check_that_fails_never_looks_like_no_order(
        self, shop: AnyShop, fault: Fault, error: type[ProviderError]
    ) -> None:
        shop.wiring.break_all(fault)
        with pytest.raises(error):
            await shop.check()

    async def test_an_order_id_that_the_aggregator_disowns_settles_nothing(self, shop: AnyShop) -> None:
        shop.order_id = "order_NeverMade00001"
        with pytest.raises(Rejected):
            await shop.check()

    async def test_a_wrong_key_is_told_apart(self, shop: AnyShop) -> None:
        with pytest.raises(BadCredentials):
            await shop.connect(key_secret="wrong").check_order(shop.reference, None, in_full=False)

    # Closing

    async def test_an_idle_order_is_closed_exactly_where_the_connector_says_it_can_be(
        self, shop: AnyShop
    ) -> None:
        shop.order_id = (await shop.connector.create_order(shop.attempt())).id
        closed = OrderUpdate(order_id=shop.order_id, is_closed=shop.connector.can_close_orders)
        for _ in range(2):
            assert await shop.connector.close_order(shop.reference, shop.order_id) == closed
        assert await shop.check() == closed

    async def test_closing_a_paid_order_reports_its_payment(self, shop: AnyShop) -> None:
        await shop.sell()
        report = await shop.connector.close_order(shop.reference, shop.order_id)
        assert _states(report) == [ChargeState.CAPTURED]

    async def test_closing_an_order_that_was_never_made_reports_none(self, shop: AnyShop) -> None:
        assert await shop.connector.close_order(shop.reference, None) == OrderUpdate(order_id=None)

    # Webhooks

    async def test_a_webhook_is_refused_unless_its_bytes_are_signed_with_our_secret(
        self, shop: AnyShop
    ) -> None:
        await shop.offer()
        await shop.stand_in.pay(shop.reference, "success")
        await shop.stand_in.catch_up()
        headers, body = shop.wiring.webhooks[-1]
        shop.connector.verify_webhook(headers, body)
        stranger = shop.connect(key_secret="another", webhook_secrets=["another"])
        for connector, webhook in [
            (shop.connector, (headers, body.replace(b"159", b"959"))),
            (shop.connector, ({}, body)),
            (stranger, (headers, body)),
        ]:
            with pytest.raises(BadSignature):
                connector.verify_webhook(*webhook)

    @pytest.mark.parametrize("body", [b"", b"[]", b"{}", b"<html>"])
    async def test_a_webhook_that_makes_no_sense_is_unreadable(self, shop: AnyShop, body: bytes) -> None:
        with pytest.raises(WebhookParseError):
            shop.connector.parse_webhook(body)

    # Refunds

    async def test_a_refund_is_known_by_our_reference_wherever_it_is_heard_of(self, shop: AnyShop) -> None:
        charge_id = await shop.sell()
        sent = await shop.refund(charge_id)
        assert (sent.reference, sent.charge_id) == (shop.refund_reference, charge_id)
        assert sent.amount_paise == REFUND_PAISE
        for report in (
            (await shop.heard())[-1],
            await shop.check(in_full=True),
            await shop.connector.check_refunds(shop.order_id, charge_id),
        ):
            assert report.order_id == shop.order_id
            assert [replace(each, arn=sent.arn) for each in report.refunds] == [
                replace(sent, state=RefundState.SUCCEEDED)
            ]

    @pytest.mark.parametrize("fault", ["drop_request", "drop_reply", "http_502"])
    async def test_a_refund_resent_after_an_unknown_outcome_is_made_once(
        self, shop: AnyShop, fault: Fault
    ) -> None:
        charge_id = await shop.sell()
        shop.wiring.break_next(Endpoint.REFUND, fault)
        with pytest.raises(OutcomeUnknown):
            await shop.refund(charge_id, AMOUNT_PAISE)
        assert (await shop.refund(charge_id, AMOUNT_PAISE)).reference == shop.refund_reference
        assert await shop.stand_in.refunded_paise() == [AMOUNT_PAISE]
        assert _states(await shop.check()) == [ChargeState.CAPTURED]

    async def test_a_resend_is_recognised_for_the_whole_key_lifetime(self, shop: AnyShop) -> None:
        charge_id = await shop.sell()
        first = await shop.refund(charge_id)
        await shop.wait(shop.connector.key_lifetime - timedelta(minutes=1))
        assert (await shop.refund(charge_id)).id == first.id
        assert await shop.stand_in.refunded_paise() == [REFUND_PAISE]

    async def test_a_reference_reused_with_another_body_reports_the_first_refund(self, shop: AnyShop) -> None:
        charge_id = await shop.sell()
        first = await shop.refund(charge_id)
        assert (await shop.refund(charge_id, 10_00)).id == first.id
        assert await shop.stand_in.refunded_paise() == [REFUND_PAISE]

    async def test_a_refund_above_the_capture_is_rejected(self, shop: AnyShop) -> None:
        with pytest.raises(Rejected):
            await shop.refund(await shop.sell(), AMOUNT_PAISE + 1)
        assert await shop.stand_in.refunded_paise() == []

    @pytest.mark.parametrize("first_state", [RefundState.PENDING, RefundState.SUCCEEDED])
    async def test_a_refund_can_fail_while_pending_or_bounce_later(
        self, shop: AnyShop, first_state: RefundState
    ) -> None:
        charge_id = await shop.sell()
        if first_state is RefundState.PENDING:
            await shop.stand_in.hold_refunds()
        await shop.refund(charge_id)
        assert [refund.state for refund in await shop.refunds(charge_id)] == [first_state]
        await shop.heard()
        await shop.stand_in.fail_refund(shop.reference)
        (refund,) = await shop.refunds(charge_id)
        assert (refund.state, (refund.failure_reason or "").isidentifier()) == (RefundState.FAILED, True)
        assert (await shop.heard())[-1].refunds == (refund,)

    async def test_every_refund_is_listed_ours_or_not_and_however_many(self, shop: AnyShop) -> None:
        charge_id = await shop.sell()
        ours = {f"{shop.refund_reference.removesuffix('999')}{number}" for number in range(101)}
        for reference in ours:
            await shop.refund(charge_id, 1_00, reference)
        await shop.stand_in.refund_on_dashboard(shop.reference, 5_00)
        refunds = await shop.refunds(charge_id)
        assert len(refunds) == 102
        assert [refund.amount_paise for refund in refunds if refund.reference not in ours] == [5_00]

    async def test_an_unreadable_list_never_looks_like_no_refunds(self, shop: AnyShop) -> None:
        charge_id = await shop.sell()
        shop.wiring.break_all("garbled")
        with pytest.raises(OutcomeUnknown):
            await shop.refunds(charge_id)

    # Recovery

    async def test_an_unreadable_list_never_looks_like_an_idle_account(self, shop: AnyShop) -> None:
        shop.wiring.break_all("garbled")
        with pytest.raises(OutcomeUnknown):
            await shop.connector.list_transactions(shop.wiring.now(), shop.wiring.now(), None)

    async def test_the_accounts_lists_lead_back_to_a_payment_and_its_refund(self, shop: AnyShop) -> None:
        await shop.refund(await shop.sell())
        now, hour = shop.wiring.now(), timedelta(hours=1)
        movements: list[ListedTransaction] = []
        cursor = None
        while True:
            page = await shop.connector.list_transactions(now - hour, now + hour, cursor)
            movements += page.items
            if (cursor := page.cursor) is None:
                break
        assert {(each.is_return, each.refund_reference) for each in movements} == {
            (False, None),
            (True, shop.refund_reference),
        }
        for movement in movements:
            label = await shop.connector.get_order_metadata(movement)
            assert label is not None
            assert (label.order_id, label.reference) == (shop.order_id, shop.reference)
            assert (label.shop_order_id, label.method) == ("OD-1001", shop.method)

    # Settlements

    async def test_a_batch_holds_the_payment_and_its_refund_by_api_and_in_the_report(
        self, shop: AnyShop, tmp_path: Path
    ) -> None:
        charge_id = await shop.sell()
        refund = await shop.refund(charge_id)
        today = day_of(shop.wiring.now())
        await shop.wait(timedelta(days=_DAYS_TO_SETTLE))
        source = shop.plugin.settlements(shop.settings(), shop.wiring.session, shop.wiring)
        days = [today + timedelta(days=number) for number in range(_DAYS_TO_SETTLE + 1)]
        settled = [each for day in days async for each in source.fetch(day)]

        (batch,) = {each for each in settled if isinstance(each, SettlementBatch)}
        paid, refunded = lines = _lines(settled)
        assert (paid.kind, paid.amount_paise) == (LineKind.PAYMENT, AMOUNT_PAISE)
        assert (paid.charge_id, paid.order_id) == (charge_id, shop.order_id)
        assert (refunded.kind, refunded.amount_paise) == (LineKind.REFUND, -REFUND_PAISE)
        assert refunded.refund_id in (refund.id, None)
        assert {line.batch_id for line in lines} == {batch.id}
        assert batch.amount_paise == sum(line.net_paise for line in lines)
        assert batch.utr
        assert [each.id for each in await source.list_batches(batch.settled_on)] == [batch.id]

        if shop.plugin.report:
            report = await shop.stand_in.download_report(tmp_path)
            assert detect_report_provider(report) == self.name
            assert _lines(list(shop.plugin.report.read(report))) == lines

    async def test_settlements_that_cannot_be_fetched_never_look_like_none(self, shop: AnyShop) -> None:
        source = shop.plugin.settlements(shop.settings(key_secret="wrong"), shop.wiring.session, shop.wiring)
        today = day_of(shop.wiring.now())
        with pytest.raises(ProviderError):
            await anext(source.fetch(today), None)
        with pytest.raises(ProviderError):
            await source.list_batches(today)

    async def test_unreadable_settlements_never_look_like_none(self, shop: AnyShop) -> None:
        source = shop.plugin.settlements(shop.settings(), shop.wiring.session, shop.wiring)
        today = day_of(shop.wiring.now())
        shop.wiring.break_all("garbled")
        with pytest.raises(OutcomeUnknown):
            await anext(source.fetch(today), None)
        with pytest.raises(OutcomeUnknown):
            await source.list_batches(today)
