import pytest

from tests.standins.batch import batch_cloud


@pytest.fixture
def batch(monkeypatch):
    with batch_cloud(monkeypatch) as batch:
        yield batch
