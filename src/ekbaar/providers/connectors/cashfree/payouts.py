"""Cashfree's `PayoutConnector`: Payouts V2, and its verification product for penny drops."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from string import digits
from typing import ClassVar

import aiohttp
from msgspec.structs import replace

from ekbaar.core.errors import SetupError
from ekbaar.core.money import rupees_from_paise
from ekbaar.core.settings import PayoutSettings
from ekbaar.providers.connectors.cashfree import api
from ekbaar.providers.connectors.cashfree.payout_balance import Balance
from ekbaar.providers.connectors.cashfree.payout_entities import (
    Beneficiary,
    Transfer,
    TransferStatus,
    Verification,
)
from ekbaar.providers.connectors.cashfree.webhooks import verify_event
from ekbaar.providers.interface.errors import Rejected, WebhookParseError
from ekbaar.providers.interface.gateway import VerifiedWebhook
from ekbaar.providers.interface.payouts import (
    Destination,
    PayoutUpdate,
    PennyDropState,
    PennyDropUpdate,
    Rail,
)
from ekbaar.providers.toolkit.fields import convert, id_text, payee_name, text, to_ascii
from ekbaar.providers.toolkit.rejections import find_payout_or_raise
from ekbaar.providers.toolkit.transport import Endpoint, Limiter
from ekbaar.providers.toolkit.webhooks import parse_by_type, redact_account_numbers, signing_keys

_MAX_IMPS_PAISE = 5_00_000_00
# The reply waits for the payee's bank, and timing out costs another penny drop.
_PENNY_DROP_SECONDS = 20
_UNUSED_EVENTS = {"CREDIT_CONFIRMATION", "LOW_BALANCE_ALERT", "WEBHOOK"}  # the last is a dashboard test
_UNUSED_FAMILIES = ("BENEFICIARY_", "BULK_TRANSFER_", "CASHGRAM_")


class CashfreePayouts:
    name: ClassVar[str] = "cashfree"
    # A transfer id is probably refused for ever, but Cashfree does not say so.
    idempotency_window: ClassVar[timedelta] = timedelta(hours=24)
    lists_payouts: ClassVar[bool] = False
    penny_drop_needs_payee: ClassVar[bool] = False
    calls_per_minute: ClassVar[Mapping[str, int]] = {}  # none are in its API's description

    def __init__(self, settings: PayoutSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        if (settings.verification_key_id is None) != (settings.verification_key_secret is None):
            raise SetupError(
                f"payout_providers.{self.name} needs verification_key_id and verification_key_secret together."
            )
        # Cashfree sells penny drops under separate keys.
        self.supports_penny_drops = settings.verification_key_id is not None
        overrides: dict[str, object] = {}
        if self.supports_penny_drops:
            overrides = {
                "key_id": settings.verification_key_id,
                "key_secret": settings.verification_key_secret,
            }
        if "timeout_seconds" not in settings.model_fields_set:
            overrides["timeout_seconds"] = _PENNY_DROP_SECONDS
        self.max_imps_paise = settings.max_imps_paise or _MAX_IMPS_PAISE
        self._api = api.Api(settings, session, limiter, api.PAYOUTS)
        self._verification = api.Api(
            settings.model_copy(update=overrides), session, limiter, api.VERIFICATION
        )
        self._balance = Balance(settings, session, limiter)
        # Webhooks are signed with the oldest active client secret of Payouts, and never the gateway's.
        self._webhook_secrets = signing_keys(settings.key_secret, *settings.webhook_secrets)

    # Payees

    async def register(self, reference: str, destination: Destination) -> str:
        """Cashfree holds an account once, so two sellers who share an account share a beneficiary."""
        account = {"bank_account_number": destination.account_number, "bank_ifsc": destination.ifsc}
        body = {
            "beneficiary_id": reference,
            "beneficiary_name": payee_name(destination.name_for_bank, also="", max_length=100),
            "beneficiary_instrument_details": account,
        }
        try:
            reply = await self._api.call(Endpoint.PAYEE, "POST", "/beneficiary", body)
        except api.DuplicateRequest:
            # By account and not by our id, so that what we are given is sure to lead to this account.
            reply = await self._api.call(Endpoint.PAYEE, "GET", "/beneficiary", query=account)
        beneficiary = reply.read(Beneficiary)
        if not beneficiary.can_be_paid:
            raise Rejected("payee_refused", f"the beneficiary is {beneficiary.beneficiary_status}")
        return id_text(beneficiary.beneficiary_id)

    async def send_penny_drop(self, destination: Destination, payee_id: str) -> PennyDropUpdate:
        account = {"bank_account": destination.account_number, "ifsc": destination.ifsc}
        try:
            return await self._verify({**account, "name": text(destination.name)})
        except Rejected:
            # Perhaps for a character in the name, which serves only Cashfree's own matching. A rejection costs
            # nothing, and the bank's name for the account comes without ours.
            return await self._verify(account)

    async def check_penny_drop(self, drop_id: str) -> PennyDropUpdate:
        """The call that we use answers at once, so none is ever left pending."""
        return PennyDropUpdate(id=drop_id, state=PennyDropState.NO_VERDICT, reason="never_pending")

    async def _verify(self, body: Mapping[str, object]) -> PennyDropUpdate:
        try:
            reply = await self._verification.call(Endpoint.PENNY_DROP, "POST", "/bank-account/sync", body)
        except (api.Unprocessable, api.DuplicateRequest) as rejection:
            if rejection.reason == "insufficient_balance":
                raise  # Our balance is low, so this must not count as one of the account's tries.
            state = (
                PennyDropState.INVALID if rejection.reason == "fraud_account" else PennyDropState.NO_VERDICT
            )
            return PennyDropUpdate(id=None, state=state, reason=rejection.reason)
        return reply.read(Verification).to_update()

    # Payouts

    def payout_body(
        self, reference: str, payee_id: str, amount_paise: int, rail: Rail, narration: str
    ) -> str:
        body = {
            "transfer_id": reference,
            "transfer_amount": rupees_from_paise(amount_paise),
            "transfer_currency": "INR",
            "transfer_mode": rail.value.lower(),
            "transfer_remarks": to_ascii(narration, also=digits, max_length=70) or "Payout",
            "beneficiary_details": {"beneficiary_id": payee_id},
        }
        return api.to_json(body)

    async def send_payout(self, reference: str, body: str) -> PayoutUpdate:
        """There is no idempotency key: the transfer id is the guard, and a repeat of it is refused."""
        try:
            reply = await self._api.call(Endpoint.PAYOUT, "POST", "/transfers", body)
            if reply.read(TransferStatus).is_duplicate:
                raise api.DuplicateRequest("duplicate_transfer", "HTTP 200: DUPLICATE_TRANSFER")
        except Rejected as rejection:
            is_repeat = isinstance(rejection, api.DuplicateRequest)
            return await find_payout_or_raise(
                rejection, lambda: self.check_payout(reference, None), is_repeat=is_repeat
            )
        return reply.read(Transfer).to_update()

    async def check_payout(self, reference: str, payout_id: str | None) -> PayoutUpdate | None:
        query = {"transfer_id": reference}
        try:
            reply = await self._api.call(Endpoint.PAYOUT_STATUS, "GET", "/transfers", query=query)
        except Rejected as rejection:
            # If a transfer that we know of is gone, the keys are another account's, which proves nothing.
            if rejection.reason == "transfer_id_not_found" and payout_id is None:
                return None
            raise
        return reply.read(Transfer).to_update()

    async def list_payouts(self, since: datetime, until: datetime, cursor: str | None) -> None:
        """Payouts V2 finds a transfer only by its id."""

    async def funds_paise(self) -> int | None:
        return await self._balance.available_paise()

    async def bills_fees_later(self) -> bool:
        return False

    # Webhooks

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        verified = verify_event(self._webhook_secrets, headers, body)
        return replace(verified, body=redact_account_numbers(verified.body))

    def parse_webhook(self, body: bytes) -> PayoutUpdate | None:
        return parse_by_type(body, _parse_data, type_key="type", content_key="data")


def _parse_data(kind: str, data: object) -> PayoutUpdate | None:
    if kind.startswith("TRANSFER_"):
        return None if convert(data, TransferStatus).is_duplicate else convert(data, Transfer).to_update()
    if kind in _UNUSED_EVENTS or kind.startswith(_UNUSED_FAMILIES):
        return None
    raise WebhookParseError(f"unknown event type {kind}")
