"""Cashfree's payment gateway: decimal rupees, times in IST, and orders that carry the merchant's own id."""

from ekbaar.sandbox.cashfree.fake import FakeCashfree
from ekbaar.sandbox.cashfree.payouts.fake import SAMPLE_SETTINGS
from ekbaar.sandbox.cashfree.state import NAME
from ekbaar.sandbox.interfaces import Account, Aggregator

# Cashfree has no webhook secret. It signs with the API's.
_SECRET = "sample-cashfree-client-secret"

AGGREGATOR = Aggregator(
    name=NAME,
    sample_account=Account(key_id="TEST00000000sample", key_secret=_SECRET, webhook_secret=_SECRET),
    sample_payout_account=SAMPLE_SETTINGS,
    create_fake=FakeCashfree,
)
