"""RazorpayX's `PayoutConnector`. A payee is a fund account, which belongs to a contact."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from string import digits
from typing import ClassVar

import aiohttp
from msgspec import UNSET
from msgspec.structs import replace

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import PayoutSettings
from ekbaar.providers.connectors.razorpay.api import Api, DuplicateRequest, Entity
from ekbaar.providers.connectors.razorpay.payout_entities import Balance, Payout, Validation, payout_update
from ekbaar.providers.connectors.razorpay.webhooks import verify_event
from ekbaar.providers.interface import errors
from ekbaar.providers.interface.gateway import ProviderPage, VerifiedWebhook
from ekbaar.providers.interface.payouts import (
    PENNY_DROPS_UNSUPPORTED,
    Destination,
    PayoutFault,
    PayoutState,
    PayoutUpdate,
    PennyDropUpdate,
    Rail,
)
from ekbaar.providers.toolkit.fields import convert, id_text, payee_name, pick, text, to_ascii
from ekbaar.providers.toolkit.rejections import find_payout_or_raise, is_low_balance
from ekbaar.providers.toolkit.transport import Endpoint, Limiter, path_of
from ekbaar.providers.toolkit.webhooks import parse_by_type, redact_account_numbers, signing_keys

_MAX_IMPS_PAISE = 2_00_000_00  # in RazorpayX's documents, though the rail takes more
_PENNY_PAISE = 100
_UNUSED_FAMILIES = ("fund_account.", "payout.downtime.", "payout_link.", "transaction.")


class RazorpayX:
    name: ClassVar[str] = "razorpay"
    idempotency_window: ClassVar[timedelta] = timedelta(days=7)
    lists_payouts: ClassVar[bool] = True
    penny_drop_needs_payee: ClassVar[bool] = True
    calls_per_minute: ClassVar[Mapping[str, int]] = {}  # none are published

    def __init__(self, settings: PayoutSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        section = f"payout_providers.{self.name}"
        if settings.account_number is None:
            raise SetupError(f"{section}.account_number is missing: give the account that RazorpayX debits.")
        if not settings.webhook_secrets:
            raise SetupError(
                f"{section}.webhook_secrets is missing: give the RazorpayX webhook's own secret."
            )
        self.max_imps_paise = settings.max_imps_paise or _MAX_IMPS_PAISE
        self.supports_penny_drops = settings.account_type != "current"
        self._is_type_given = settings.account_type is not None
        # An account's type never changes. None until it has been asked for.
        self._is_current = settings.account_type == "current" if self._is_type_given else None
        self._api = Api(settings, session, limiter)
        self._source = settings.account_number.get_secret_value()
        self._webhook_secrets = signing_keys(*settings.webhook_secrets)

    # Payees

    async def register(self, reference: str, destination: Destination) -> str:
        """Both calls return the existing object when every detail is the same."""
        name = payee_name(destination.name, also=digits, max_length=50)
        contact = {"name": name, "type": "vendor", "reference_id": reference}
        reply = await self._api.call(Endpoint.PAYEE, "POST", "/contacts", contact)
        name = payee_name(destination.name_for_bank, also=digits, max_length=120)
        bank_account = {"name": name, "ifsc": destination.ifsc, "account_number": destination.account_number}
        fund_account = {
            "contact_id": id_text(reply.read(Entity).id),
            "account_type": "bank_account",
            "bank_account": bank_account,
        }
        reply = await self._api.call(Endpoint.PAYEE, "POST", "/fund_accounts", fund_account)
        return id_text(reply.read(Entity).id)

    async def send_penny_drop(self, destination: Destination, payee_id: str) -> PennyDropUpdate:
        body = {
            "account_number": self._source,
            "fund_account": {"id": payee_id},
            "amount": _PENNY_PAISE,
            "currency": "INR",
            # The dashboard would otherwise show only what was left of the name.
            "notes": {"name": text(destination.name) or ""},
        }
        try:
            reply = await self._api.call(Endpoint.PENNY_DROP, "POST", "/fund_accounts/validations", body)
        except (errors.Rejected, errors.BadCredentials) as rejection:
            # No wording is documented for this rejection, so it is inferred from the account's type.
            with suppress(errors.ProviderError):
                await self._balance()
            if self._is_current:
                raise errors.Rejected(
                    PENNY_DROPS_UNSUPPORTED, "RazorpayX drops pennies only from Lite"
                ) from rejection
            raise
        return reply.read(Validation).to_update()

    async def check_penny_drop(self, drop_id: str) -> PennyDropUpdate:
        path = path_of("fund_accounts", "validations", drop_id)
        return (await self._api.call(Endpoint.PENNY_DROP, "GET", path)).read(Validation).to_update()

    # Payouts

    def payout_body(
        self, reference: str, payee_id: str, amount_paise: int, rail: Rail, narration: str
    ) -> str:
        """Our own account number is added as it is sent, so that it is not stored with every payout."""
        body = {
            "fund_account_id": payee_id,
            "amount": amount_paise,
            "currency": "INR",
            "mode": rail.value,
            "purpose": "payout",
            # A queued payout leaves by itself up to three months later, when nobody is expecting it.
            "queue_if_low_balance": False,
            "reference_id": reference,
            "narration": to_ascii(narration, also=digits, max_length=30) or "Payout",
        }
        return json.dumps(body)

    async def send_payout(self, reference: str, body: str) -> PayoutUpdate:
        request = {"account_number": self._source, **json.loads(body)}
        try:
            reply = await self._api.call(
                Endpoint.PAYOUT, "POST", "/payouts", request, headers={"X-Payout-Idempotency": reference}
            )
        except errors.Rejected as rejection:
            is_repeat = isinstance(rejection, DuplicateRequest) or "idempoten" in rejection.detail.lower()
            with suppress(errors.Rejected):  # Confirmed: no payout exists.
                return await find_payout_or_raise(
                    rejection, lambda: self.check_payout(reference, None), is_repeat=is_repeat
                )
            if not is_low_balance(rejection):
                raise
            return PayoutUpdate(
                id=None,
                reference=reference,
                state=PayoutState.FAILED,
                amount_paise=request["amount"],
                fault=PayoutFault.BALANCE,
                failure_reason="insufficient_funds",
            )
        return reply.read(Payout).to_update()

    async def check_payout(self, reference: str, payout_id: str | None) -> PayoutUpdate | None:
        if payout_id is not None:
            return (await self._api.get(Endpoint.PAYOUT_STATUS, Payout, "payouts", payout_id)).to_update()
        payouts = await self._api.list_all(
            Endpoint.PAYOUT_STATUS, "/payouts", Payout, account_number=self._source, reference_id=reference
        )
        if any(each.reference_id is UNSET for each in payouts):
            raise errors.OutcomeUnknown(
                "unreadable_reply", "a payout that was found does not show its reference"
            )
        return payout_update([each for each in payouts if each.reference_id == reference])

    async def list_payouts(
        self, since: datetime, until: datetime, cursor: str | None
    ) -> ProviderPage[PayoutUpdate]:
        page = await self._api.list_between(
            Endpoint.PAYOUT_STATUS, "/payouts", Payout, (since, until), cursor, account_number=self._source
        )
        return ProviderPage([each.to_update() for each in page.items], page.cursor)

    async def funds_paise(self) -> int | None:
        balance = await self._balance()
        return balance.available_amount if balance and type(balance.available_amount) is int else None

    async def bills_fees_later(self) -> bool:
        """A current account is billed daily. An account whose type RazorpayX does not give is assumed to be Lite."""
        if self._is_current is None:
            try:
                await self._balance()
            except (errors.Rejected, errors.BadCredentials):
                return False
        return bool(self._is_current)

    async def _balance(self) -> Balance | None:
        balances = await self._api.list_all(Endpoint.PAYOUT_STATUS, "/banking_balances", Balance)
        ours = next((each for each in balances if text(each.account_number) == self._source), None)
        if not self._is_type_given:
            self._is_current = ours is not None and ours.account_type == "current_account"
        return ours

    # Webhooks

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        verified = verify_event(self._webhook_secrets, headers, body)
        return replace(verified, body=redact_account_numbers(verified.body))

    def parse_webhook(self, body: bytes) -> PayoutUpdate | None:
        return parse_by_type(body, _parse_payload, type_key="event", content_key="payload")


def _parse_payload(kind: str, payload: object) -> PayoutUpdate | None:
    if kind.startswith(_UNUSED_FAMILIES):
        return None
    if kind.startswith("payout."):
        payout = convert(pick(payload, "payout", "entity"), Payout)
        # An event can show no fees where a later one shows some, and they may arrive in either order.
        if payout.fees == 0 and payout.fee_type != "free_payout":
            payout = replace(payout, fees=None)
        return None if payout.collects_fees else payout.to_update()
    raise errors.WebhookParseError(f"unknown event type {kind}")
