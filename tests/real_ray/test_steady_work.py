"""Consolidation leaves steady work alone. It needs a cluster with no other nodes."""

import pytest

from tests.support.daemon import Daemon

pytestmark = pytest.mark.ray


def test_a_steady_stream_of_tasks_causes_no_move(cluster, job, tmp_path):
    config = {
        "cluster_name": "steady",
        "max_workers": 4,
        "provider": cluster.provider,
        "available_node_types": {"cpu": {"resources": {"CPU": 2}, "price_per_hour": 1}},
        "autoscalerd": {"consolidate": True, "consolidate_after_s": 4, "damp_short_tasks": False},
    }
    with Daemon(tmp_path, cluster.address, config, env=cluster.env) as daemon:
        daemon.wait_until_ready()
        job.run("""
            import time

            @ray.remote(num_cpus=1)
            def where():
                time.sleep(1)
                return os.environ["RAY_CLOUD_INSTANCE_ID"]

            running, homes, left = [where.remote() for _ in range(3)], set(), 45
            deadline = time.time() + 120
            while left and time.time() < deadline:
                (done,), running = ray.wait(running)
                running.append(where.remote())
                homes.add(ray.get(done))
                left -= len(homes) > 1
        """)

        assert job.run("result = left") == 0
        assert not daemon.events("move", "drain")
        assert len(daemon.nodes("running")) == 2
        job.run("ray.get(running)")
