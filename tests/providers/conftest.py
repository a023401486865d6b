import aiohttp
import pytest
from aiohttp.test_utils import RawTestServer

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.registry import build_gateway_connector
from tests.providers.example_connector import install_example
from tests.providers.stub import KEY_ID, KEY_SECRET, WEBHOOK_SECRET, NoLimiter, Stub


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def limiter():
    return NoLimiter()


@pytest.fixture
async def stub():
    stub = Stub()
    async with RawTestServer(stub.answer, host="127.0.0.1") as server:
        stub.url = f"http://127.0.0.1:{server.port}"
        yield stub
    # An unscripted call fails as an unknown outcome, which could pass for the one that a test expects.
    assert stub.unscripted == []


@pytest.fixture
def connect(stub, http, limiter):
    """Build a connector that talks to the stub."""

    def connect(name, **changes):
        settings = {"key_id": KEY_ID, "key_secret": KEY_SECRET, "webhook_secrets": [WEBHOOK_SECRET]}
        settings = ProviderSettings(**{**settings, "base_url": stub.url, **changes})
        return build_gateway_connector(name, settings, http, limiter)

    return connect


@pytest.fixture
def razorpay(connect):
    return connect("razorpay")


@pytest.fixture
def cashfree(connect):
    return connect("cashfree")


@pytest.fixture(scope="session")
def example_site(tmp_path_factory):
    return install_example(tmp_path_factory.mktemp("example"))


@pytest.fixture
def installed(example_site, monkeypatch):
    monkeypatch.syspath_prepend(example_site)
