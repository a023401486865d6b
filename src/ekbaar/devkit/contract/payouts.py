"""What every payout provider promises."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import ClassVar, Literal

import pytest
import pytest_asyncio

from ekbaar.core.clock import Clock
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import PayoutSettings
from ekbaar.devkit.contract.stand_ins import AccountStatus, PayoutStandIn, Transfer
from ekbaar.devkit.contract.wiring import Fault, Wiring, wired
from ekbaar.providers.interface.errors import (
    BadCredentials,
    BadSignature,
    OutcomeUnknown,
    Rejected,
    RetryableError,
)
from ekbaar.providers.interface.payouts import (
    Destination,
    PayoutConnector,
    PayoutFault,
    PayoutState,
    PayoutUpdate,
    PennyDropState,
    PennyDropUpdate,
    Rail,
)
from ekbaar.providers.registry import build_payout_connector
from ekbaar.providers.toolkit.transport import Endpoint

_NUMBER = "50100234567891"
_AMOUNT_PAISE = 1_034_76


def _destination(name: str = "Asha Rao", number: str = _NUMBER) -> Destination:
    return Destination(name=name, account_number=number, ifsc="HDFC0000053")


class Payer:
    """One payout to one account, and the webhooks that have come for it."""

    def __init__(self, wiring: Wiring, stand_in: PayoutStandIn) -> None:
        self.wiring, self.stand_in = wiring, stand_in
        self.connector = self.connect()
        self.reference, self.account_id = Runtime().new_id("pyt"), Runtime().new_id("ban")
        self.transfer = Transfer(self.reference, _AMOUNT_PAISE, _NUMBER)

    def connect(self, **changes: object) -> PayoutConnector:
        wiring = self.wiring
        settings = PayoutSettings.model_validate(wiring.settings_for(self.stand_in) | changes)
        return build_payout_connector(wiring.provider, settings, wiring.session, wiring)

    async def register(self, name: str = "Asha Rao", number: str = _NUMBER) -> str:
        return await self.connector.register(self.account_id, _destination(name, number))

    async def verify(self, name: str = "Asha Rao") -> PennyDropUpdate:
        payee_id = await self.register(name) if self.connector.penny_drop_needs_payee else ""
        report = await self.connector.send_penny_drop(_destination(name), payee_id)
        if report.state is PennyDropState.PENDING and report.id is not None:
            await self.stand_in.catch_up()
            return await self.connector.check_penny_drop(report.id)
        return report

    async def body(self, amount_paise: int = _AMOUNT_PAISE, rail: Rail = Rail.IMPS) -> str:
        narration = f"Mandi & Co. payout #{self.reference} ₹"
        return self.connector.payout_body(
            self.reference, await self.register(), amount_paise, rail, narration
        )

    async def send(self, amount_paise: int = _AMOUNT_PAISE, rail: Rail = Rail.IMPS) -> PayoutUpdate:
        return await self.connector.send_payout(self.reference, await self.body(amount_paise, rail))

    async def check(self, payout_id: str | None = None) -> PayoutUpdate | None:
        return await self.connector.check_payout(self.reference, payout_id)

    async def heard(self) -> list[PayoutUpdate]:
        await self.stand_in.catch_up()
        return self.wiring.read_webhooks(self.connector)


class WithPayer:
    pytestmark = pytest.mark.asyncio
    name: ClassVar[str]  # of the entry point

    def open_stand_in(self, clock: Clock, webhook_url: str) -> AbstractAsyncContextManager[PayoutStandIn]:
        """A new stand-in with empty books, which tells the time by `clock` and posts to `webhook_url`."""
        raise NotImplementedError

    @pytest_asyncio.fixture
    async def payer(self) -> AsyncIterator[Payer]:
        async with (
            wired(self.name, f"/{self.name}/payouts") as wiring,
            self.open_stand_in(wiring, wiring.webhook_url) as stand_in,
        ):
            yield Payer(wiring, stand_in)


class PayoutContract(WithPayer):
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
    async def test_any_name_can_be_verified_and_registered(self, payer: Payer, name: str) -> None:
        assert (
            not payer.connector.supports_penny_drops
            or (await payer.verify(name)).state is PennyDropState.VALID
        )
        assert await payer.register(name)
        assert await payer.stand_in.transfers() == []

    async def test_registering_again_gives_the_same_payee(self, payer: Payer) -> None:
        payer.wiring.break_next(Endpoint.PAYEE, "drop_reply")
        with pytest.raises(OutcomeUnknown):
            await payer.register()
        assert await payer.register() == await payer.register()

    async def test_two_sellers_can_share_an_account(self, payer: Payer) -> None:
        await payer.connector.register(Runtime().new_id("ban"), _destination("Rao Traders"))
        await payer.send()
        assert await payer.stand_in.transfers() == [payer.transfer]

    async def test_the_reference_of_another_account_never_leads_to_that_account(self, payer: Payer) -> None:
        first = await payer.register()
        try:
            second = await payer.register(number="999988887777")
        except Rejected:
            second = None
        assert second != first

    # Payouts

    @pytest.mark.parametrize(
        ("rail", "amount_paise"), [(Rail.IMPS, 100), (Rail.NEFT, _AMOUNT_PAISE), (Rail.RTGS, 12_34_567_89)]
    )
    async def test_the_reply_a_look_up_and_the_webhook_agree(
        self, payer: Payer, rail: Rail, amount_paise: int
    ) -> None:
        report = await payer.send(amount_paise, rail)
        assert (report.state, report.reference) == (PayoutState.PAID, payer.reference)
        assert report.amount_paise == amount_paise
        assert report.utr
        assert [await payer.check(), await payer.check(report.id)] == [report] * 2
        heard = (await payer.heard())[-1]
        assert (heard.id, heard.reference, heard.state) == (report.id, report.reference, report.state)
        assert (heard.amount_paise, heard.utr) == (amount_paise, report.utr)
        assert await payer.stand_in.transfers() == [Transfer(payer.reference, amount_paise, _NUMBER)]

    @pytest.mark.parametrize(
        ("fault", "was_paid"),
        [("drop_request", False), ("http_500", False), ("drop_reply", True), ("http_502", True)],
    )
    async def test_an_unknown_result_can_be_looked_up_and_resent_and_pays_once(
        self, payer: Payer, fault: Fault, was_paid: bool
    ) -> None:
        payer.wiring.break_next(Endpoint.PAYOUT, fault)
        with pytest.raises(OutcomeUnknown):
            await payer.send()
        assert (await payer.check() is not None) == was_paid
        assert (await payer.send()).state is PayoutState.PAID
        assert await payer.stand_in.transfers() == [payer.transfer]

    async def test_a_repeat_reports_the_first_send_for_the_whole_key_lifetime(self, payer: Payer) -> None:
        first = await payer.send()
        await payer.stand_in.set_funds(0)
        payer.wiring.skipped = payer.connector.key_lifetime - timedelta(minutes=1)
        assert await payer.send() == await payer.send(_AMOUNT_PAISE + 1) == first
        assert await payer.stand_in.transfers() == [payer.transfer]

    async def test_a_refusal_is_not_believed_while_the_look_up_fails(self, payer: Payer) -> None:
        await payer.stand_in.refuse_payouts()
        payer.wiring.break_next(Endpoint.PAYOUT_STATUS, "http_429")
        with pytest.raises(OutcomeUnknown):
            await payer.send()
        with pytest.raises(Rejected):
            await payer.send()

    async def test_a_refused_resend_reports_the_first_send(self, payer: Payer) -> None:
        first = await payer.send()
        await payer.stand_in.refuse_payouts()
        assert await payer.send() == first

    async def test_throttling_and_a_wrong_key_are_told_apart_and_pay_nothing(self, payer: Payer) -> None:
        payer.wiring.break_next(Endpoint.PAYOUT, "http_429")
        with pytest.raises(RetryableError):
            await payer.send()
        with pytest.raises(BadCredentials):
            await payer.connect(key_secret="wrong").send_payout(payer.reference, await payer.body())
        assert await payer.stand_in.transfers() == []

    async def test_a_payout_beyond_our_funds_fails_and_is_never_queued(self, payer: Payer) -> None:
        await payer.stand_in.set_funds(_AMOUNT_PAISE - 1)
        report = await payer.send()
        assert (report.state, report.fault) == (PayoutState.FAILED, PayoutFault.BALANCE)
        assert report.amount_paise == _AMOUNT_PAISE
        assert await payer.connector.funds_paise() in (_AMOUNT_PAISE - 1, None)
        await payer.stand_in.set_funds(10 * _AMOUNT_PAISE)
        await payer.stand_in.catch_up()
        assert await payer.stand_in.transfers() == []

    @pytest.mark.parametrize(
        ("status", "fault"), [("invalid", PayoutFault.ACCOUNT), ("no_imps", PayoutFault.RAIL)]
    )
    async def test_a_failure_names_what_to_change(
        self, payer: Payer, status: AccountStatus, fault: PayoutFault
    ) -> None:
        await payer.stand_in.set_account(_NUMBER, status, "Asha Rao")
        report = await payer.send()
        assert (report.state, report.fault, report.is_return) == (PayoutState.FAILED, fault, False)
        assert not report.fee_paise

    @pytest.mark.parametrize(
        ("outcome", "state"), [("success", PayoutState.PAID), ("failure", PayoutState.FAILED)]
    )
    async def test_a_pending_payout_ends_by_webhook(
        self, payer: Payer, outcome: Literal["success", "failure"], state: PayoutState
    ) -> None:
        await payer.stand_in.hold_payouts()
        assert (await payer.send()).state is PayoutState.PENDING
        await payer.heard()
        await payer.stand_in.end_payout(payer.reference, outcome)
        assert {(report.state, report.unknown_statuses) for report in await payer.heard()} == {(state, ())}
        assert await payer.stand_in.transfers() == [payer.transfer] * (outcome == "success")

    async def test_a_paid_payout_can_return(self, payer: Payer) -> None:
        paid = await payer.send()
        await payer.heard()
        await payer.stand_in.return_payout(payer.reference)
        for report in (await payer.heard())[-1], await payer.check(paid.id):
            assert report is not None
            assert (report.state, report.is_return) == (PayoutState.FAILED, True)
            assert (report.fault, report.utr) == (PayoutFault.ACCOUNT, paid.utr)

    async def test_a_look_up_names_the_payee_so_that_a_forgotten_payout_can_be_booked(
        self, payer: Payer
    ) -> None:
        await payer.send()
        found = await payer.check()
        assert (found and found.payee_id) == await payer.register()

    async def test_a_payout_that_we_were_told_of_is_never_reported_absent(self, payer: Payer) -> None:
        assert await payer.check() is None
        with pytest.raises(Rejected):
            await payer.check("pout_00000000000001")

    @pytest.mark.parametrize("fault", ["http_500", "garbled"])
    async def test_a_look_up_that_fails_never_looks_like_no_payout(self, payer: Payer, fault: Fault) -> None:
        payer.wiring.break_all(fault)
        with pytest.raises(OutcomeUnknown):
            await payer.check()

    async def test_payouts_are_listed_exactly_where_the_connector_says_they_can_be(
        self, payer: Payer
    ) -> None:
        paid, now, hour = await payer.send(), payer.wiring.now(), timedelta(hours=1)
        listing = await payer.connector.list_payouts(now - hour, now + hour, None)
        assert (listing and listing.items) == ([paid] if payer.connector.lists_payouts else None)

    # What is kept

    async def test_neither_a_stored_request_nor_a_stored_webhook_holds_the_account_number(
        self, payer: Payer
    ) -> None:
        assert _NUMBER not in await payer.body()
        await payer.send()
        await payer.stand_in.catch_up()
        kept = [payer.connector.verify_webhook(*webhook).body for webhook in payer.wiring.webhooks]
        assert kept
        assert not any(_NUMBER.encode() in body for body in kept)

    async def test_a_webhook_is_refused_unless_its_bytes_are_signed_with_our_secret(
        self, payer: Payer
    ) -> None:
        await payer.send()
        await payer.stand_in.catch_up()
        headers, body = payer.wiring.webhooks[-1]
        with pytest.raises(BadSignature):
            payer.connect(key_secret="another", webhook_secrets=["another"]).verify_webhook(headers, body)
        with pytest.raises(BadSignature):
            payer.connector.verify_webhook(headers, body.replace(b"034", b"934"))


class PennyDropContract(WithPayer):
    """For a connector that `drops_pennies`."""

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
        self, payer: Payer, status: AccountStatus, name_at_bank: str, found: tuple[PennyDropState, str | None]
    ) -> None:
        await payer.stand_in.set_account(_NUMBER, status, name_at_bank)
        report = await payer.verify()
        assert (report.state, report.name_at_bank) == found
