"""The input and the result of a risk check, and the errors that the caller gets."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from ekbaar.core.errors import ApiError, TooManyRequests
from ekbaar.core.methods import Method


class Payer(Struct, frozen=True, kw_only=True):
    """Somebody who asks to pay an order. A custom engine is given this."""

    order_id: str
    checkout_id: str | None  # None if this request would open it
    amount_paise: int
    method: Method
    buyer_id: str
    buyer_phone: str
    buyer_email: str
    device_id: str | None
    account_created_at: datetime | None  # None for a guest

    def __repr__(self) -> str:
        """Without the contacts and the device, in case an engine logs it."""
        return f"Payer(order_id={self.order_id!r}, method={self.method.value!r})"


class Rule(StrEnum):
    BUYER_RATE = "buyer_rate"
    DEVICE_RATE = "device_rate"
    BUYER_VELOCITY = "buyer_velocity"
    DEVICE_VELOCITY = "device_velocity"
    CARD_TESTING = "card_testing"
    SHARED_DEVICE = "shared_device"
    NEW_ACCOUNT = "new_account"
    ENGINE = "engine"
    ENGINE_SILENT = "engine_silent"


@dataclass(frozen=True, slots=True)
class RuleHit:
    rule: Rule
    reason: str  # for operators alone
    wait_seconds: float | None = None  # if it is only a rate limit

    def as_error(self) -> ApiError:
        """It names no rule, since shops pass errors on, and a bot would learn what to change."""
        return PaymentRefused() if self.wait_seconds is None else TooManyTries(self.wait_seconds)


class PaymentRefused(ApiError):
    """A risk rule or your own engine refused the payment, and nothing was started. Offer another method: the
    checkout stays open.
    """

    code = "payment_refused"
    message = "This payment cannot be taken. Nothing was started."


class TooManyTries(TooManyRequests):
    """The buyer or the device has tried too often, and nothing was started. Send the same request again."""

    code = "too_many_tries"

    def __init__(self, wait_seconds: float) -> None:
        super().__init__("There have been too many tries. Nothing was started.", wait_seconds)
