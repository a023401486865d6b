import pytest

from tests.kafka.servers import Broker
from tests.processes.installation import Installation


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"))
    try:
        broker.serve()
        broker.add_user()
        yield broker
    finally:
        broker.kill()


@pytest.fixture
def installation(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("installation")) as installation:
        yield installation
