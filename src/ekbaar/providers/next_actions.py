"""Getting the buyer's next action from an aggregator, falling back to its hosted page if it rejects direct UPI."""

from msgspec.structs import replace

from ekbaar.providers.interface.errors import BadCredentials, NotEnabled, ProviderError
from ekbaar.providers.interface.gateway import Attempt, GatewayConnector, GatewayNextAction, Order


async def get_next_action(
    connector: GatewayConnector, attempt: Attempt, order: Order
) -> tuple[GatewayNextAction, ProviderError | None]:
    """Also returns the rejection, if it fell back."""
    try:
        return await connector.create_next_action(attempt, order), None
    except (
        NotEnabled,
        BadCredentials,
    ) as rejection:  # The key has just made the order, so it is not at fault.
        if attempt.is_hosted:
            raise
        return await connector.create_next_action(replace(attempt, hosts_upi=True), order), rejection
