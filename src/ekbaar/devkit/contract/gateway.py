"""What every gateway promises: payments, webhooks, refunds, the account's lists and settlements."""

from datetime import timedelta
from pathlib import Path
from urllib.parse import unquote

import pytest
from msgspec.structs import replace

from ekbaar.core.clock import day_of
from ekbaar.core.methods import Method
from ekbaar.devkit.contract.drivers import AMOUNT_PAISE, REFUND_PAISE, GatewayDriver, GatewayFixtures
from ekbaar.devkit.contract.fakes import GatewayFake, Outcome
from ekbaar.devkit.contract.harness import Fault
from ekbaar.providers.interface import errors
from ekbaar.providers.interface.gateway import ChargeState, ListedTransaction, OrderUpdate, RefundState
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementItem, SettlementLine
from ekbaar.providers.redaction import redact_contacts
from ekbaar.providers.settlement_reports import detect_report_provider
from ekbaar.providers.toolkit.transport import Endpoint

Driver = GatewayDriver[GatewayFake]

_DAYS_TO_SETTLE = 10  # two working days, across any run of holidays


def _states(update: OrderUpdate) -> list[ChargeState]:
    return [charge.state for charge in update.charges]


def _lines(items: list[SettlementItem]) -> list[SettlementLine]:
    lines = [each.comparable() for each in items if isinstance(each, SettlementLine)]
    return sorted(lines, key=lambda line: line.kind)


class GatewayContract(GatewayFixtures[GatewayFake]):
    # Payments

    async def test_a_payments_webhook_and_check_agree(self, driver: Driver, method: Method) -> None:
        next_action = await driver.start_payment(method)
        assert next_action.kind != "upi" or method.is_upi
        assert next_action.kind != "script" or driver.connector.launch_script
        assert ChargeState.CAPTURED not in _states(await driver.check())

        charge_id = await driver.fake.pay(driver.reference, "success")
        update = await driver.check(in_full=True)
        (charge,) = update.charges
        assert update == OrderUpdate(order_id=driver.order_id, charges=(charge,))
        assert (charge.id, charge.amount_paise) == (charge_id, AMOUNT_PAISE)
        assert charge.state is ChargeState.CAPTURED
        assert update in await driver.webhook_updates()

    @pytest.mark.parametrize("outcome", ["declined", "bank_down"])
    async def test_a_failure_gives_its_cause_and_is_not_final(self, driver: Driver, outcome: Outcome) -> None:
        await driver.start_payment()
        await driver.fake.pay(driver.reference, outcome)
        (charge,) = (await driver.check()).charges
        assert (charge.state, charge.is_outage) == (ChargeState.FAILED, outcome == "bank_down")
        assert (charge.failure_reason or "").isidentifier()
        assert [update.charges for update in await driver.webhook_updates()] == [(charge,)]

        await driver.fake.pay(driver.reference, "success")
        assert ChargeState.CAPTURED in _states(await driver.check())

    async def test_a_wrong_amount_is_reported_as_it_was_paid(self, driver: Driver) -> None:
        await driver.start_payment()
        await driver.fake.pay(driver.reference, "success", 100_01)
        assert [charge.amount_paise for charge in (await driver.check()).charges] == [100_01]

    async def test_an_unknown_status_is_pending_and_named(self, driver: Driver) -> None:
        await driver.start_payment()
        charge_id = await driver.fake.pay(driver.reference, "unknown_status")
        update = await driver.check()
        assert _states(update) == [ChargeState.PENDING]
        assert [charge_id in status for status in update.unknown_statuses] == [True]

    @pytest.mark.parametrize(
        ("fault", "exists"), [("drop_request", False), ("drop_reply", True), ("http_502", True)]
    )
    async def test_an_order_whose_reply_was_lost_is_looked_up_by_our_reference(
        self, driver: Driver, fault: Fault, exists: bool
    ) -> None:
        driver.harness.fail_next(Endpoint.ORDER, fault)
        with pytest.raises(errors.OutcomeUnknown):
            await driver.start_payment()
        assert ((await driver.check()).order_id is not None) is exists

    async def test_creating_an_order_again_gives_one_that_can_be_paid_and_found(self, driver: Driver) -> None:
        driver.harness.fail_next(Endpoint.ORDER, "drop_reply")
        with pytest.raises(errors.OutcomeUnknown):
            await driver.start_payment()
        await driver.capture_payment()
        update = await driver.connector.check_order(driver.reference, None, in_full=False)
        assert (update.order_id, _states(update)) == (driver.order_id, [ChargeState.CAPTURED])

    async def test_a_call_that_hangs_is_an_unknown_outcome(self, driver: Driver) -> None:
        driver.harness.fail_next(Endpoint.ORDER, "timeout")
        with pytest.raises(errors.OutcomeUnknown):
            await driver.connect(timeout_seconds=0.05).create_order(driver.attempt())

    @pytest.mark.parametrize(
        ("fault", "error"),
        [
            ("http_429", errors.RetryableError),
            ("http_500", errors.OutcomeUnknown),
            ("garbled", errors.OutcomeUnknown),
        ],
    )
    async def test_a_check_that_fails_never_looks_like_no_order(
        self, driver: Driver, fault: Fault, error: type[errors.ProviderError]
    ) -> None:
        driver.harness.fail_all(fault)
        with pytest.raises(error):
            await driver.check()

    async def test_an_order_id_that_the_aggregator_does_not_know_is_rejected(self, driver: Driver) -> None:
        driver.order_id = "order_NeverMade00001"
        with pytest.raises(errors.Rejected):
            await driver.check()

    async def test_a_wrong_key_raises_bad_credentials(self, driver: Driver) -> None:
        with pytest.raises(errors.BadCredentials):
            await driver.connect(key_secret="wrong").check_order(driver.reference, None, in_full=False)

    # Closing

    async def test_an_idle_order_is_closed_just_if_the_connector_can_close_orders(
        self, driver: Driver
    ) -> None:
        driver.order_id = (await driver.connector.create_order(driver.attempt())).id
        closed = OrderUpdate(order_id=driver.order_id, is_closed=driver.connector.can_close_orders)
        for _ in range(2):
            assert await driver.connector.close_order(driver.reference, driver.order_id) == closed
        assert await driver.check() == closed

    async def test_closing_a_paid_order_reports_its_payment(self, driver: Driver) -> None:
        await driver.capture_payment()
        update = await driver.connector.close_order(driver.reference, driver.order_id)
        assert _states(update) == [ChargeState.CAPTURED]

    async def test_closing_an_order_that_was_never_made_reports_none(self, driver: Driver) -> None:
        assert await driver.connector.close_order(driver.reference, None) == OrderUpdate(order_id=None)

    # Webhooks

    async def test_a_webhook_must_be_signed_with_our_secret(self, driver: Driver) -> None:
        await driver.start_payment()
        await driver.fake.pay(driver.reference, "success")
        await driver.fake.run_due()
        headers, body = driver.harness.webhooks[-1]
        kept = driver.connector.verify_webhook(headers, body).signature_headers
        driver.connector.verify_webhook(kept, body)
        stranger = driver.connect(key_secret="another", webhook_secrets=["another"])
        for connector, webhook in [
            (driver.connector, (headers, body.replace(b"159", b"959"))),
            (driver.connector, ({}, body)),
            (stranger, (headers, body)),
        ]:
            with pytest.raises(errors.BadSignature):
                connector.verify_webhook(*webhook)

    async def test_no_redacted_webhook_holds_the_buyers_contacts(
        self, driver: Driver, method: Method
    ) -> None:
        await driver.start_payment(method)
        await driver.fake.pay(driver.reference, "success")
        await driver.fake.run_due()
        assert driver.harness.webhooks
        for webhook in driver.harness.webhooks:
            stored = unquote(redact_contacts(driver.connector.verify_webhook(*webhook).body))
            assert driver.attempt().buyer_phone not in stored
            assert driver.attempt().buyer_email not in stored

    @pytest.mark.parametrize("body", [b"", b"[]", b"{}", b"<html>"])
    async def test_a_webhook_that_makes_no_sense_is_a_parse_error(self, driver: Driver, body: bytes) -> None:
        with pytest.raises(errors.WebhookParseError):
            driver.connector.parse_webhook(body)

    # Refunds

    async def test_a_refund_carries_our_reference_in_every_update(self, driver: Driver) -> None:
        charge_id = await driver.capture_payment()
        sent = await driver.refund(charge_id)
        assert (sent.reference, sent.charge_id) == (driver.refund_reference, charge_id)
        assert sent.amount_paise == REFUND_PAISE
        for update in (
            (await driver.webhook_updates())[-1],
            await driver.check(in_full=True),
            await driver.connector.check_refunds(driver.order_id, charge_id),
        ):
            assert update.order_id == driver.order_id
            (refund,) = update.refunds
            assert replace(refund, arn=sent.arn) == replace(sent, state=RefundState.SUCCEEDED)

    @pytest.mark.parametrize("fault", ["drop_request", "drop_reply", "http_502"])
    async def test_a_refund_that_is_resent_is_made_once(self, driver: Driver, fault: Fault) -> None:
        charge_id = await driver.capture_payment()
        driver.harness.fail_next(Endpoint.REFUND, fault)
        with pytest.raises(errors.OutcomeUnknown):
            await driver.refund(charge_id, AMOUNT_PAISE)
        assert (await driver.refund(charge_id, AMOUNT_PAISE)).reference == driver.refund_reference
        assert await driver.fake.refunded_paise() == [AMOUNT_PAISE]
        assert _states(await driver.check()) == [ChargeState.CAPTURED]

    async def test_a_resend_is_recognised_for_the_whole_idempotency_window(self, driver: Driver) -> None:
        charge_id = await driver.capture_payment()
        first = await driver.refund(charge_id)
        await driver.wait(driver.connector.idempotency_window - timedelta(minutes=1))
        assert (await driver.refund(charge_id)).id == first.id
        assert await driver.fake.refunded_paise() == [REFUND_PAISE]

    async def test_a_reused_reference_reports_the_first_refund(self, driver: Driver) -> None:
        charge_id = await driver.capture_payment()
        first = await driver.refund(charge_id)
        assert (await driver.refund(charge_id, 10_00)).id == first.id
        assert await driver.fake.refunded_paise() == [REFUND_PAISE]

    async def test_a_refund_above_the_capture_is_rejected(self, driver: Driver) -> None:
        with pytest.raises(errors.Rejected):
            await driver.refund(await driver.capture_payment(), AMOUNT_PAISE + 1)
        assert await driver.fake.refunded_paise() == []

    @pytest.mark.parametrize("first_state", [RefundState.PENDING, RefundState.SUCCEEDED])
    async def test_a_refund_can_fail_while_pending_or_bounce_later(
        self, driver: Driver, first_state: RefundState
    ) -> None:
        charge_id = await driver.capture_payment()
        if first_state is RefundState.PENDING:
            await driver.fake.hold_refunds()
        await driver.refund(charge_id)
        assert [refund.state for refund in await driver.refunds(charge_id)] == [first_state]
        await driver.webhook_updates()
        await driver.fake.fail_refund(driver.reference)
        (refund,) = await driver.refunds(charge_id)
        assert (refund.state, (refund.failure_reason or "").isidentifier()) == (RefundState.FAILED, True)
        assert (await driver.webhook_updates())[-1].refunds == (refund,)

    async def test_every_refund_is_listed_ours_or_not_and_however_many(self, driver: Driver) -> None:
        charge_id = await driver.capture_payment()
        ours = {f"{driver.refund_reference.removesuffix('999')}{number}" for number in range(101)}
        for reference in ours:
            await driver.refund(charge_id, 1_00, reference)
        await driver.fake.refund_on_dashboard(driver.reference, 5_00)
        refunds = await driver.refunds(charge_id)
        assert len(refunds) == 102
        assert [refund.amount_paise for refund in refunds if refund.reference not in ours] == [5_00]

    async def test_an_unreadable_list_never_looks_like_no_refunds(self, driver: Driver) -> None:
        charge_id = await driver.capture_payment()
        driver.harness.fail_all("garbled")
        with pytest.raises(errors.OutcomeUnknown):
            await driver.refunds(charge_id)

    # Recovery

    async def test_an_unreadable_list_never_looks_like_an_idle_account(self, driver: Driver) -> None:
        driver.harness.fail_all("garbled")
        with pytest.raises(errors.OutcomeUnknown):
            await driver.connector.list_transactions(driver.harness.now(), driver.harness.now(), None)

    async def test_the_accounts_lists_lead_back_to_a_payment_and_its_refund(self, driver: Driver) -> None:
        await driver.refund(await driver.capture_payment())
        now, hour = driver.harness.now(), timedelta(hours=1)
        transactions: list[ListedTransaction] = []
        cursor = None
        while True:
            page = await driver.connector.list_transactions(now - hour, now + hour, cursor)
            transactions += page.items
            if (cursor := page.cursor) is None:
                break
        assert {(each.is_return, each.refund_reference) for each in transactions} == {
            (False, None),
            (True, driver.refund_reference),
        }
        for transaction in transactions:
            metadata = await driver.connector.get_order_metadata(transaction)
            assert metadata is not None
            assert (metadata.order_id, metadata.reference) == (driver.order_id, driver.reference)
            assert (metadata.shop_order_id, metadata.method) == ("OD-1001", driver.method)

    # Settlements

    async def test_the_api_and_the_report_give_the_same_batch(self, driver: Driver, tmp_path: Path) -> None:
        charge_id = await driver.capture_payment()
        refund = await driver.refund(charge_id)
        today = day_of(driver.harness.now())
        await driver.wait(timedelta(days=_DAYS_TO_SETTLE))
        source = driver.settlements()
        days = [today + timedelta(days=number) for number in range(_DAYS_TO_SETTLE + 1)]
        items = [each for day in days async for each in source.fetch(day)]

        (batch,) = {each for each in items if isinstance(each, SettlementBatch)}
        paid, refunded = lines = _lines(items)
        assert (paid.kind, paid.amount_paise) == (LineKind.PAYMENT, AMOUNT_PAISE)
        assert (paid.charge_id, paid.order_id) == (charge_id, driver.order_id)
        assert (refunded.kind, refunded.amount_paise) == (LineKind.REFUND, -REFUND_PAISE)
        assert refunded.refund_id in (refund.id, None)
        assert {line.batch_id for line in lines} == {batch.id}
        assert batch.amount_paise == sum(line.net_paise for line in lines)
        assert batch.utr
        assert [each.id for each in await source.list_batches(batch.settled_on)] == [batch.id]

        if driver.plugin.report:
            report = await driver.fake.download_report(tmp_path)
            assert detect_report_provider(report) == self.name
            assert _lines(list(driver.plugin.report.read(report))) == lines

    async def test_settlements_that_cannot_be_fetched_never_look_like_none(self, driver: Driver) -> None:
        source = driver.settlements(key_secret="wrong")
        today = day_of(driver.harness.now())
        with pytest.raises(errors.ProviderError):
            await anext(source.fetch(today), None)
        with pytest.raises(errors.ProviderError):
            await source.list_batches(today)

    async def test_unreadable_settlements_never_look_like_none(self, driver: Driver) -> None:
        source = driver.settlements()
        today = day_of(driver.harness.now())
        driver.harness.fail_all("garbled")
        with pytest.raises(errors.OutcomeUnknown):
            await anext(source.fetch(today), None)
        with pytest.raises(errors.OutcomeUnknown):
            await source.list_batches(today)
