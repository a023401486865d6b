import pytest

from tests.processes.installation import Installation


@pytest.fixture
def installation(tmp_path):
    with Installation(tmp_path) as installation:
        yield installation
