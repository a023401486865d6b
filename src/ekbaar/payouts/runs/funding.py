"""What a run needs in the payout account, and what is there."""

from contextlib import suppress

from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.db.pool import Connection
from ekbaar.providers.interface.errors import BadCredentials, Rejected
from ekbaar.providers.payout_providers import PayoutProvider

# Until a provider has charged for a payout, each is taken to cost ₹10 and GST.
_FIRST_FEE_PAISE = 11_80
_PAYOUTS_READ = 1000

_NEEDS = f"""
    SELECT count(*), coalesce(sum(amount_paise), 0)::bigint, (
        SELECT max(fee_paise + fee_gst_paise)
        FROM (SELECT * FROM payouts ORDER BY serial DESC LIMIT {_PAYOUTS_READ}) AS latest
        WHERE provider = $1 AND status = 'PAID' AND due_at IS NULL
    )
    FROM payouts WHERE sent_at IS NULL AND status = 'PENDING' AND provider = $1
"""


async def estimate_fees_and_unsent_paise(
    connection: Connection, provider: str, payouts: int
) -> tuple[int, int]:
    """Fees for that many new payouts and the unsent ones, at the highest recent price; and the unsent total."""
    ((unsent, unsent_paise, fee_paise),) = await connection.fetch(_NEEDS, provider)
    if fee_paise is None:
        fee_paise = 0 if provider == BANK_FILE else _FIRST_FEE_PAISE
    return (payouts + unsent) * fee_paise, unsent_paise


async def fetch_funds_paise(payer: PayoutProvider) -> int | None:
    """None if the provider twice refuses to give its balance. Raises `ProviderError` if a retry may succeed."""
    for _ in range(2):
        with suppress(Rejected, BadCredentials):
            if (funds_paise := await payer.funds_paise()) is not None:
                return funds_paise
    return None
