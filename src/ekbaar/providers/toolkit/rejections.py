"""A refusal of a refund request is believed only once we have looked for the refund.

A request may be a resend. "Fully refunded already" can then be the work of the first send, and to call that
a failure would have the buyer refunded again under a new reference.
"""

import re
from collections.abc import Awaitable, Callable

from ekbaar.providers.interface.errors import OutcomeUnknown, ProviderError, Rejected, RetryableError
from ekbaar.providers.interface.gateway import OrderUpdate

# Neither aggregator documents a code for this, so it is told by its wording.
_LOW_BALANCE = re.compile(r"(enough|sufficient|low)[ _]([a-z]+[ _])?(balance|credits|funds)", re.I)
# An aggregator that does not know the payment holds no refund of it. Any other refusal of the list says nothing.
_UNKNOWN_PAYMENT = re.compile(r"^\w+_not_found:|does not exist|not a valid id", re.I)
# Balance comes from new captures or from a top-up by a person, and neither is quick.
_LOW_BALANCE_WAIT_SECONDS = 15 * 60


async def find_despite(
    rejection: Rejected,
    *,
    is_repeat: bool,
    reference: str,
    list_refunds: Callable[[], Awaitable[OrderUpdate]],
) -> OrderUpdate:
    """Return a report that holds our refund, or raise what the refusal really means.

    `is_repeat` says that the aggregator has seen this reference before, so a refund may yet appear.
    """
    if not is_repeat and _LOW_BALANCE.search(str(rejection)):
        raise RetryableError("low_balance", rejection.detail, _LOW_BALANCE_WAIT_SECONDS) from rejection
    try:
        update = await list_refunds()
    except ProviderError as error:
        if not (isinstance(error, Rejected) and _UNKNOWN_PAYMENT.search(str(error))):
            raise OutcomeUnknown("refusal_unconfirmed", f"{rejection}; then {error}") from error
        update = OrderUpdate(order_id=None)
    if any(refund.reference == reference for refund in update.refunds):
        return update
    if is_repeat:
        raise OutcomeUnknown("refund_may_exist", rejection.detail) from rejection
    raise rejection
