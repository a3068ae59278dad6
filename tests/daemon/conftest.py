import pytest

from tests.support.fake_aliyun import FakeAliyun
from tests.support.fake_gcs import FakeGcs


@pytest.fixture
def gcs():
    with FakeGcs() as gcs:
        yield gcs


@pytest.fixture
def cloud():
    with FakeAliyun() as cloud:
        yield cloud
