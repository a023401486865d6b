import pytest

from tests.kafka.servers import Broker
from tests.processes.site import Site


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
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site
