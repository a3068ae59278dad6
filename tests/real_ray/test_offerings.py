"""Raylets launched from a catalog carry their offering's resources and labels."""

import pytest

from tests.support.catalogs import CSV, cluster_file
from tests.support.daemon import Daemon

pytestmark = pytest.mark.ray


def test_selectors_on_instance_type_and_market_get_the_right_nodes(cluster, job, tmp_path):
    # With the usual minimum, idle nodes would stay for the minute that is paid for.
    rows = CSV.replace("\n", ",0\n").replace("price_per_hour,0", "price_per_hour,min_billing_s")
    (tmp_path / "offerings.csv").write_text(rows)
    requirements = {"family": ["m", "g"], "market": ["spot", "on-demand"], "zone": ["a"]}
    config = cluster_file(requirements, idle_timeout_s=3) | {"provider": cluster.provider}
    job.run("""
        selectors = [{"autoscalerd/instance-type": "m.huge"}, {"ray.io/market-type": "spot"}]
        actors = [Holder.options(num_cpus=1, label_selector=s).remote() for s in selectors]
    """)
    arguments = ("--offerings", tmp_path / "offerings.csv")
    with Daemon(tmp_path, cluster.address, config, *arguments, env=cluster.env) as daemon:
        ids = job.run("result = ray.get([actor.where.remote() for actor in actors], timeout=120)")
        daemon.wait_for(lambda: len(daemon.nodes("running")) == 2, "both nodes to show")
        nodes = {node["id"]: node for node in daemon.nodes("running")}
        found = [
            (node["total"]["CPU"], node["spot"], node["zone"], node["price_per_hour"])
            for node in map(nodes.get, ids)
        ]
        job.run("list(map(ray.kill, actors))")
        daemon.wait_for(lambda: not cluster.machines(), "the cluster to shrink")
        assert sum(event["count"] for event in daemon.events("launch")) == 2
    assert found == [(32, False, "a", 1.5), (4, True, "a", 0.08)]
