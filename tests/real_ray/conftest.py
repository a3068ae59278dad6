import pytest

from tests.support.ray_cluster import RayCluster


@pytest.fixture(scope="module")
def shared_cluster():
    # Ray then fails any work that we wrongly report as infeasible.
    with RayCluster({"RAY_enable_infeasible_task_early_exit": "true"}) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", shared_cluster.env["RAY_AUTH_TOKEN"])
    return shared_cluster


@pytest.fixture(scope="module")
def job(shared_cluster):
    job = shared_cluster.driver()
    job.run("""
        import os

        @ray.remote(num_cpus=1)
        def where():
            return os.environ["RAY_CLOUD_INSTANCE_ID"]

        @ray.remote
        class Holder:
            def where(self):
                return os.environ["RAY_CLOUD_INSTANCE_ID"]
    """)
    return job
