import pytest

from tests.support.slow_gcs import SlowGcs


@pytest.fixture
def gcs():
    with SlowGcs() as gcs:
        yield gcs
