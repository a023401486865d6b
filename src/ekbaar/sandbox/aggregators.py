"""The aggregators that the sandbox fakes. To add one, add a package beside these and a line here."""

from ekbaar.sandbox import cashfree, razorpay
from ekbaar.sandbox.interfaces import Aggregator

_ALL = [razorpay.AGGREGATOR, cashfree.AGGREGATOR]

AGGREGATORS: dict[str, Aggregator] = {each.name: each for each in _ALL}
SAMPLE_ACCOUNTS = {each.name: each.sample_account for each in _ALL}
SAMPLE_PAYOUT_ACCOUNTS = {each.name: dict(each.sample_payout_account) for each in _ALL}
