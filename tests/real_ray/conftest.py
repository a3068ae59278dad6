import pytest

from tests.support.ray_cluster import RayCluster


@pytest.fixture(scope="module")
def shared_cluster():
    with RayCluster() as cluster:
        yield cluster
