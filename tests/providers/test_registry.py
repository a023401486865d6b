import sys

import pytest

from ekbaar.core.errors import SetupError
from ekbaar.infra.files.errors import BadFile
from ekbaar.providers.registry import GATEWAYS
from ekbaar.providers.settlement_reports import detect_report_provider
from ekbaar.providers.toolkit.transport import Endpoint


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("razorpy", {}, "cashfree or razorpay"),
        ("razorpay", {"webhook_secrets": []}, "providers.razorpay.webhook_secrets"),
        ("razorpay", {"webhook_secrets": ["good", ""]}, "providers.razorpay.webhook_secrets"),
        ("razorpay", {"key_id": ""}, "providers.razorpay.key_id"),
        ("razorpay", {"options": {"mode": "x"}}, "providers.razorpay.options.mode .* It takes none"),
        ("cashfree", {"key_secret": ""}, "providers.cashfree.key_secret"),
        ("cashfree", {"key_secret": "pasted_with_a_newline\n"}, "providers.cashfree.key_secret"),
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(connect, name, changes, named):
    with pytest.raises(SetupError, match=named):
        connect(name, **changes)


def test_default_limits_are_the_published_ones_by_endpoint():
    assert GATEWAYS.load("razorpay").connector.calls_per_minute == {}
    limits = GATEWAYS.load("cashfree").connector.calls_per_minute
    assert set(limits) <= set(Endpoint)
    assert (limits["order"], limits["refund_status"]) == (200, 30)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "providers.chhota.options.merchant_id: Field required"),
        ({"merchant_id": ["hush"]}, "providers.chhota.options.merchant_id: Input should be a valid string"),
        ({"merchant": "hush"}, "providers.chhota.options.merchant is not an option.* It takes merchant_id"),
    ],
)
def test_a_connectors_own_settings_are_checked_and_never_quoted(connect, options, named):
    with pytest.raises(SetupError, match=named) as error:
        connect("chhota", options=options)
    assert "hush" not in str(error.value)


LIKE_RAZORPAY = """
from dataclasses import replace
from ekbaar.providers.connectors.razorpay.plugin import GATEWAY as ours
class Other(ours.connector):
    name = "other"
"""
RAZORPAYS_HEADINGS = "entity_id,settlement_id\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source):
        metadata = tmp_path / "acme_pay-1.2.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: acme-pay\nVersion: 1.2\n")
        (metadata / "entry_points.txt").write_text(f"[ekbaar.gateways]\n{name} = acme_pay:GATEWAY\n")
        (tmp_path / "acme_pay.py").write_text(source)
        (tmp_path / "report.csv").write_text(RAZORPAYS_HEADINGS)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("acme_pay", None)


@pytest.mark.parametrize(
    ("name", "source", "fault"),
    [
        ("other", "import acme_sdk", "cannot be loaded: ModuleNotFoundError: No module named 'acme_sdk'"),
        ("other", "", "cannot be loaded: AttributeError"),
        ("other", "GATEWAY = 1", "is not a GatewayPlugin"),
        ("other", LIKE_RAZORPAY + "GATEWAY = ours", "has a connector named razorpay"),
        ("other", LIKE_RAZORPAY + "GATEWAY = replace(ours, connector=dict)", "without name, .*create_order"),
        (
            "other",
            LIKE_RAZORPAY + "GATEWAY = replace(ours, connector=Other, settlements=dict)",
            "without settlements.fetch, settlements.list_batches",
        ),
        ("Other/1", LIKE_RAZORPAY + "GATEWAY = ours", "needs a name of up to 30 small letters"),
    ],
)
def test_a_broken_package_is_named_and_affects_only_those_who_use_it(
    install, connect, tmp_path, name, source, fault
):
    install(name, source)
    with pytest.raises(SetupError, match=f"providers.{name} comes from the package acme-pay 1.2, .*{fault}"):
        connect(name)
    assert connect("razorpay").name == detect_report_provider(tmp_path / "report.csv") == "razorpay"


def test_two_packages_cannot_claim_one_name(install):
    install("razorpay", LIKE_RAZORPAY + "GATEWAY = ours")
    with pytest.raises(SetupError, match=r"claimed by the package acme-pay 1\.2 and the package ekbaar"):
        GATEWAYS.load("razorpay")


def test_a_report_that_two_connectors_claim_is_given_to_neither(install, tmp_path):
    install("other", LIKE_RAZORPAY + "GATEWAY = replace(ours, connector=Other)")
    with pytest.raises(BadFile, match="other and razorpay both take this"):
        detect_report_provider(tmp_path / "report.csv")
