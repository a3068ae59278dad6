from contextlib import aclosing

import pytest

from autoscalerd.gcs.client import GcsClient
from tests.support.slow_gcs import SlowGcs


@pytest.fixture
def gcs():
    with SlowGcs() as gcs:
        yield gcs


@pytest.fixture
async def client(gcs):
    async with aclosing(GcsClient(gcs.address)) as client:
        await client.connect()
        yield client
