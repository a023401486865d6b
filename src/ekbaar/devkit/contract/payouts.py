"""What every payout provider promises."""

from datetime import timedelta
from typing import Literal

import pytest

from ekbaar.core.runtime import Runtime
from ekbaar.devkit.contract.drivers import (
    ACCOUNT_NUMBER,
    PAYOUT_PAISE,
    PayoutDriver,
    PayoutFixtures,
    destination,
)
from ekbaar.devkit.contract.fakes import AccountStatus, Transfer
from ekbaar.devkit.contract.harness import Fault
from ekbaar.providers.interface import errors
from ekbaar.providers.interface.payouts import PayoutFault, PayoutState, PennyDropState, Rail
from ekbaar.providers.toolkit.transport import Endpoint


class PayoutContract(PayoutFixtures):
    # Payees

    @pytest.mark.parametrize(
        "name",
        [
            "Asha Rao",
            "R. K. Sharma & Sons (P) Ltd.",
            "24x7 Mart-",
            "श्री गणेश & कंपनी",
            "Om",
            "Café " * 30 + "X",
        ],
    )
    async def test_any_name_can_be_verified_and_registered(self, driver: PayoutDriver, name: str) -> None:
        if driver.connector.supports_penny_drops:
            assert (await driver.verify(name)).state is PennyDropState.VALID
        assert await driver.register(name)
        assert await driver.fake.transfers() == []

    async def test_registering_again_gives_the_same_payee(self, driver: PayoutDriver) -> None:
        driver.harness.fail_next(Endpoint.PAYEE, "drop_reply")
        with pytest.raises(errors.OutcomeUnknown):
            await driver.register()
        assert await driver.register() == await driver.register()

    async def test_two_sellers_can_share_an_account(self, driver: PayoutDriver) -> None:
        await driver.connector.register(Runtime().new_id("ban"), destination("Rao Traders"))
        await driver.send()
        assert await driver.fake.transfers() == [driver.transfer]

    async def test_a_reused_reference_never_leads_to_another_account(self, driver: PayoutDriver) -> None:
        first = await driver.register()
        try:
            second = await driver.register(number="999988887777")
        except errors.Rejected:
            second = None
        assert second != first

    # Payouts

    @pytest.mark.parametrize(
        ("rail", "amount_paise"), [(Rail.IMPS, 100), (Rail.NEFT, PAYOUT_PAISE), (Rail.RTGS, 12_34_567_89)]
    )
    async def test_the_reply_a_look_up_and_the_webhook_agree(
        self, driver: PayoutDriver, rail: Rail, amount_paise: int
    ) -> None:
        update = await driver.send(amount_paise, rail)
        assert (update.state, update.reference) == (PayoutState.PAID, driver.reference)
        assert update.amount_paise == amount_paise
        assert update.utr
        assert [await driver.check(), await driver.check(update.id)] == [update] * 2
        from_webhook = (await driver.webhook_updates())[-1]
        for field in ("id", "reference", "state", "amount_paise", "utr"):
            assert getattr(from_webhook, field) == getattr(update, field)
        assert await driver.fake.transfers() == [Transfer(driver.reference, amount_paise, ACCOUNT_NUMBER)]

    @pytest.mark.parametrize(
        ("fault", "was_paid"),
        [("drop_request", False), ("http_500", False), ("drop_reply", True), ("http_502", True)],
    )
    async def test_an_unknown_result_can_be_looked_up_and_resent_and_pays_once(
        self, driver: PayoutDriver, fault: Fault, was_paid: bool
    ) -> None:
        driver.harness.fail_next(Endpoint.PAYOUT, fault)
        with pytest.raises(errors.OutcomeUnknown):
            await driver.send()
        assert (await driver.check() is not None) == was_paid
        assert (await driver.send()).state is PayoutState.PAID
        assert await driver.fake.transfers() == [driver.transfer]

    async def test_a_resend_is_recognised_for_the_whole_idempotency_window(
        self, driver: PayoutDriver
    ) -> None:
        first = await driver.send()
        await driver.fake.set_funds(0)
        driver.harness.skipped = driver.connector.idempotency_window - timedelta(minutes=1)
        assert await driver.send() == await driver.send(PAYOUT_PAISE + 1) == first
        assert await driver.fake.transfers() == [driver.transfer]

    async def test_a_rejection_is_not_trusted_while_the_look_up_fails(self, driver: PayoutDriver) -> None:
        await driver.fake.refuse_payouts()
        driver.harness.fail_next(Endpoint.PAYOUT_STATUS, "http_429")
        with pytest.raises(errors.OutcomeUnknown):
            await driver.send()
        with pytest.raises(errors.Rejected):
            await driver.send()

    async def test_a_rejected_resend_reports_the_first_send(self, driver: PayoutDriver) -> None:
        first = await driver.send()
        await driver.fake.refuse_payouts()
        assert await driver.send() == first

    async def test_throttling_and_a_wrong_key_pay_nothing(self, driver: PayoutDriver) -> None:
        driver.harness.fail_next(Endpoint.PAYOUT, "http_429")
        with pytest.raises(errors.RetryableError):
            await driver.send()
        with pytest.raises(errors.BadCredentials):
            await driver.connect(key_secret="wrong").send_payout(driver.reference, await driver.body())
        assert await driver.fake.transfers() == []

    async def test_a_payout_beyond_our_funds_fails_and_is_never_queued(self, driver: PayoutDriver) -> None:
        await driver.fake.set_funds(PAYOUT_PAISE - 1)
        update = await driver.send()
        assert (update.state, update.fault) == (PayoutState.FAILED, PayoutFault.BALANCE)
        assert update.amount_paise == PAYOUT_PAISE
        assert await driver.connector.funds_paise() in (PAYOUT_PAISE - 1, None)
        await driver.fake.set_funds(10 * PAYOUT_PAISE)
        await driver.fake.run_due()
        assert await driver.fake.transfers() == []

    @pytest.mark.parametrize(
        ("status", "fault"), [("invalid", PayoutFault.ACCOUNT), ("no_imps", PayoutFault.RAIL)]
    )
    async def test_a_failure_names_what_to_change(
        self, driver: PayoutDriver, status: AccountStatus, fault: PayoutFault
    ) -> None:
        await driver.fake.set_account(ACCOUNT_NUMBER, status, "Asha Rao")
        update = await driver.send()
        assert (update.state, update.fault, update.is_return) == (PayoutState.FAILED, fault, False)
        assert not update.fee_paise

    @pytest.mark.parametrize(
        ("outcome", "state"), [("success", PayoutState.PAID), ("failure", PayoutState.FAILED)]
    )
    async def test_a_pending_payout_ends_by_webhook(
        self, driver: PayoutDriver, outcome: Literal["success", "failure"], state: PayoutState
    ) -> None:
        await driver.fake.hold_payouts()
        assert (await driver.send()).state is PayoutState.PENDING
        await driver.webhook_updates()
        await driver.fake.end_payout(driver.reference, outcome)
        updates = await driver.webhook_updates()
        assert {(each.state, each.unknown_statuses) for each in updates} == {(state, ())}
        assert await driver.fake.transfers() == [driver.transfer] * (outcome == "success")

    async def test_a_paid_payout_can_return(self, driver: PayoutDriver) -> None:
        paid = await driver.send()
        await driver.webhook_updates()
        await driver.fake.return_payout(driver.reference)
        for update in (await driver.webhook_updates())[-1], await driver.check(paid.id):
            assert update is not None
            assert (update.state, update.is_return) == (PayoutState.FAILED, True)
            assert (update.fault, update.utr) == (PayoutFault.ACCOUNT, paid.utr)

    async def test_a_look_up_names_the_payee_for_recovery(self, driver: PayoutDriver) -> None:
        await driver.send()
        found = await driver.check()
        assert (found and found.payee_id) == await driver.register()

    async def test_a_payout_whose_id_we_hold_is_never_reported_absent(self, driver: PayoutDriver) -> None:
        assert await driver.check() is None
        with pytest.raises(errors.Rejected):
            await driver.check("pout_00000000000001")

    @pytest.mark.parametrize("fault", ["http_500", "garbled"])
    async def test_a_failed_look_up_never_means_no_payout(self, driver: PayoutDriver, fault: Fault) -> None:
        driver.harness.fail_all(fault)
        with pytest.raises(errors.OutcomeUnknown):
            await driver.check()

    async def test_payouts_are_listed_just_if_the_connector_lists_payouts(self, driver: PayoutDriver) -> None:
        paid, now, hour = await driver.send(), driver.harness.now(), timedelta(hours=1)
        listing = await driver.connector.list_payouts(now - hour, now + hour, None)
        assert (listing and listing.items) == ([paid] if driver.connector.lists_payouts else None)

    # What is stored

    async def test_nothing_that_is_stored_holds_the_account_number(self, driver: PayoutDriver) -> None:
        assert ACCOUNT_NUMBER not in await driver.body()
        await driver.send()
        await driver.fake.run_due()
        kept = [driver.connector.verify_webhook(*webhook).body for webhook in driver.harness.webhooks]
        assert kept
        assert not any(ACCOUNT_NUMBER.encode() in body for body in kept)

    async def test_a_webhook_must_be_signed_with_our_secret(self, driver: PayoutDriver) -> None:
        await driver.send()
        await driver.fake.run_due()
        headers, body = driver.harness.webhooks[-1]
        with pytest.raises(errors.BadSignature):
            driver.connect(key_secret="another", webhook_secrets=["another"]).verify_webhook(headers, body)
        with pytest.raises(errors.BadSignature):
            driver.connector.verify_webhook(headers, body.replace(b"034", b"934"))


class PennyDropContract(PayoutFixtures):
    """For a connector that `supports_penny_drops`."""

    @pytest.mark.parametrize(
        ("status", "name_at_bank", "found"),
        [
            ("valid", "SOMEONE ELSE", (PennyDropState.VALID, "SOMEONE ELSE")),
            ("valid", "", (PennyDropState.VALID, None)),
            ("invalid", "", (PennyDropState.INVALID, None)),
            ("no_verdict", "", (PennyDropState.NO_VERDICT, None)),
        ],
    )
    async def test_a_penny_drop_says_what_the_bank_said(
        self,
        driver: PayoutDriver,
        status: AccountStatus,
        name_at_bank: str,
        found: tuple[PennyDropState, str | None],
    ) -> None:
        await driver.fake.set_account(ACCOUNT_NUMBER, status, name_at_bank)
        update = await driver.verify()
        assert (update.state, update.name_at_bank) == found
