"""Razorpay's payment gateway: paise, Unix seconds, Basic auth, and a 400 for nearly everything."""

from ekbaar.sandbox.interfaces import Account, Aggregator
from ekbaar.sandbox.razorpay.fake import FakeRazorpay
from ekbaar.sandbox.razorpay.state import NAME
from ekbaar.sandbox.razorpay.x.fake import SAMPLE_SETTINGS

AGGREGATOR = Aggregator(
    name=NAME,
    sample_account=Account(
        key_id="rzp_test_sample00000001",
        key_secret="sample-razorpay-key-secret",
        webhook_secret="sample-razorpay-webhook-secret",
    ),
    sample_payout_account=SAMPLE_SETTINGS,
    create_fake=FakeRazorpay,
)
