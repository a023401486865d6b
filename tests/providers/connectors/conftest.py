import pytest

from ekbaar.sandbox import SAMPLE_ACCOUNTS
from tests.providers.connectors.drivers import SandboxGatewayDriver


@pytest.fixture(params=list(SAMPLE_ACCOUNTS))
async def driver(request):
    async with SandboxGatewayDriver.running(request.param) as driver:
        yield driver
