"""Asking an aggregator for the buyer's way to pay, whether or not the account has server-to-server UPI."""

from msgspec.structs import replace

from ekbaar.providers.errors import BadCredentials, NotEnabled, ProviderError
from ekbaar.providers.interface import Attempt, Connector, Handover, Order


async def obtain_handover(
    connector: Connector, attempt: Attempt, order: Order
) -> tuple[Handover, ProviderError | None]:
    """With the refusal, if UPI had to go through the hosted page."""
    try:
        return await connector.create_handover(attempt, order), None
    except (NotEnabled, BadCredentials) as refusal:  # The key has just made the order, so it is not at fault.
        if attempt.is_hosted:
            raise
        return await connector.create_handover(replace(attempt, hosts_upi=True), order), refusal
