import pytest

from tests.operators import hash_cheaply


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    hash_cheaply(monkeypatch)
