import pytest

from ekbaar.core.errors import SetupError
from ekbaar.providers.registry import default_calls_per_minute
from ekbaar.providers.transport import Endpoint


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("razorpy", {}, "cashfree or razorpay"),
        ("razorpay", {"webhook_secrets": []}, "providers.razorpay.webhook_secrets"),
        ("razorpay", {"webhook_secrets": ["good", ""]}, "providers.razorpay.webhook_secrets"),
        ("razorpay", {"key_id": ""}, "providers.razorpay.key_id"),
        ("cashfree", {"key_secret": ""}, "providers.cashfree.key_secret"),
        ("cashfree", {"key_secret": "pasted_with_a_newline\n"}, "providers.cashfree.key_secret"),
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(connect, name, changes, named):
    with pytest.raises(SetupError, match=named):
        connect(name, **changes)


def test_default_limits_are_the_published_ones_by_endpoint():
    assert default_calls_per_minute("razorpay") == {}
    limits = default_calls_per_minute("cashfree")
    assert set(limits) <= set(Endpoint)
    assert (limits["order"], limits["refund_status"]) == (200, 30)
