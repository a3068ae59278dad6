"""Consolidation on real Ray."""

import pytest

from autoscalerd.demo.head import free_port
from tests.support.daemon import Daemon
from tests.support.serve_client import start_asking, stop_asking

pytestmark = pytest.mark.ray


def test_serve_replicas_on_three_nodes_end_on_one_with_no_failed_request(cluster, job, tmp_path):
    web = {"resources": {"CPU": 3}, "price_per_hour": 1, "idle_timeout_s": 600, "min_workers": 3}
    config = {
        "cluster_name": "consolidation",
        "max_workers": 3,
        "provider": cluster.provider,
        "available_node_types": {"web": web},
        "autoscalerd": {"consolidate_after_s": 4},
    }
    with Daemon(tmp_path / "first", cluster.address, config, env=cluster.env) as daemon:
        daemon.wait_until_ready()
        daemon.wait_for(lambda: len(daemon.nodes("running")) == 3, "three nodes")
        job.run(f"port = {free_port()}")
        job.run("""
            from ray import serve

            @serve.deployment(
                num_replicas=3,
                ray_actor_options={
                    "num_cpus": 1,
                    "label_selector": {"ray.io/node-group": "web"},
                },
                logging_config={"enable_access_log": False},
            )
            def where():
                return os.environ["RAY_CLOUD_INSTANCE_ID"]

            serve.start(http_options={"port": port}, proxy_location="HeadOnly")
            handle = serve.run(where.bind(), name="shop")
        """)
        start_asking(job)
        assert [node["available"]["CPU"] for node in daemon.nodes("running")] == [2, 2, 2]

    # The first saw the replicas arrive, and would leave room for more for twenty boots.
    web["min_workers"] = 0
    with Daemon(tmp_path / "second", cluster.address, config, env=cluster.env) as daemon:
        daemon.wait_until_ready()
        daemon.wait_for(lambda: daemon.status()["savings_per_hour"] == 2, "the saving to show")
        assert not daemon.events("move")

        config["autoscalerd"]["consolidate"] = True
        daemon.write_config(config)
        daemon.wait_for(lambda: len(cluster.machines()) == 1, "one node to be left", 240)
        (last,) = daemon.nodes("running")
        failures, answers = stop_asking(job), job.run("result = answers")

        assert (failures, len(set(answers)), answers[-1]) == ([], 3, last["id"])
        assert not last["available"].get("CPU")
        assert [e["reason"]["code"] for e in daemon.events("move")] == ["consolidated"] * 2
        assert not daemon.events("launch")
