"""A rejected refund or payout is looked up before the rejection is trusted.

The request may be a resend, and "already refunded" or "not enough balance" the effect of the first send. Treating
that as a failure would send the money again under a new reference.

`is_repeat` means that the provider says it has seen the reference, so the transfer may appear in its lists later.
"""

import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ekbaar.providers.interface.errors import OutcomeUnknown, ProviderError, Rejected, RetryableError
from ekbaar.providers.interface.gateway import OrderUpdate
from ekbaar.providers.interface.payouts import PayoutUpdate

T = TypeVar("T")

# Neither built-in aggregator documents a code for this, so it is matched by its wording.
_LOW_BALANCE = re.compile(r"(enough|sufficient|low)[ _]([a-z]+[ _])?(balance|credits|funds)", re.I)
# An aggregator that does not know the payment has no refund of it. Any other rejection of the list proves nothing.
_UNKNOWN_PAYMENT = re.compile(r"^\w+_not_found:|does not exist|not a valid id", re.I)
# Balance comes from new captures or a manual top-up, and neither is quick.
_LOW_BALANCE_WAIT_SECONDS = 15 * 60


def is_low_balance(rejection: Rejected) -> bool:
    return bool(_LOW_BALANCE.search(str(rejection)))


async def find_refund_or_raise(
    rejection: Rejected,
    reference: str,
    list_refunds: Callable[[], Awaitable[OrderUpdate]],
    *,
    is_repeat: bool,
) -> OrderUpdate:
    """An update that holds our refund. A rejection for low balance is raised as retryable."""
    if not is_repeat and is_low_balance(rejection):
        raise RetryableError("low_balance", rejection.detail, _LOW_BALANCE_WAIT_SECONDS) from rejection

    async def find() -> OrderUpdate | None:
        try:
            update = await list_refunds()
        except Rejected as error:
            if _UNKNOWN_PAYMENT.search(str(error)):
                return None
            raise
        return update if any(refund.reference == reference for refund in update.refunds) else None

    return await _find_or_raise("refund", rejection, find, is_repeat)


async def find_payout_or_raise(
    rejection: Rejected, find: Callable[[], Awaitable[PayoutUpdate | None]], *, is_repeat: bool
) -> PayoutUpdate:
    return await _find_or_raise("payout", rejection, find, is_repeat)


async def _find_or_raise(
    kind: str, rejection: Rejected, find: Callable[[], Awaitable[T | None]], is_repeat: bool
) -> T:
    try:
        found = await find()
    except ProviderError as error:
        raise OutcomeUnknown("refusal_unconfirmed", f"{rejection}; then {error}") from error
    if found is not None:
        return found
    if is_repeat:
        raise OutcomeUnknown(f"{kind}_may_exist", rejection.detail) from rejection
    raise rejection
