"""The raylets place the work, not our plan. The cluster must settle all the same."""

from collections import Counter

import pytest

from autoscalerd import sdk
from tests.support.daemon import Daemon
from tests.support.waiting import wait_for

pytestmark = pytest.mark.ray


def priced_file(cluster):
    def node_type(price, **resources):
        return {"resources": resources, "price_per_hour": price, "idle_timeout_s": 3}

    return {
        "cluster_name": "packing",
        "max_workers": 6,
        "provider": cluster.provider,
        "available_node_types": {
            "small": node_type(0.1, CPU=2),
            "large": node_type(0.32, CPU=8),
            "gpu": node_type(0.55, CPU=4, GPU=1),
        },
    }


def test_mixed_demand_is_served_with_no_node_launched_in_vain(cluster, job, tmp_path):
    job.run("""
        shapes = [{"num_cpus": cpus, "num_gpus": 0.5} for cpus in (1, 2)]
        shapes += [{"num_cpus": cpus} for cpus in (6, 1.5, 0.5)]
        actors = [Holder.options(**shape).remote() for shape in shapes]
    """)
    wait_for(lambda: len(sdk.get_cluster_status_sync(cluster.address).demands.tasks_and_actors) > 4)
    with Daemon(tmp_path, cluster.address, priced_file(cluster), env=cluster.env) as daemon:
        used = job.run("result = ray.get([actor.where.remote() for actor in actors], timeout=120)")
        first = [(event["node_type"], event["count"]) for event in daemon.events("launch")][:2]
        assert sorted(first) == [("gpu", 1), ("large", 1)]
        job.run("list(map(ray.kill, actors))")
        daemon.wait_for(lambda: not cluster.machines(), "the cluster to shrink")
        kinds = [event["kind"] for event in daemon.events("launch", "cancel", "terminate")]
        launched = sum(event["count"] for event in daemon.events("launch"))
    # Ray places work by its own rule, which can leave one shape needing a further node.
    assert len(set(used)) == launched <= 3
    assert Counter(kinds[-launched:]) == {"terminate": launched}
    assert set(kinds[:-launched]) == {"launch"}


def test_room_that_exists_only_as_a_sum_costs_one_more_node_and_no_cycle(cluster, job, tmp_path):
    config = priced_file(cluster)
    config["available_node_types"]["gpu"]["resources"]["GPU"] = 2
    job.run("""
        holder = Holder.options(num_cpus=0, num_gpus=0.6)
        first, second = holder.remote(), holder.remote()
    """)
    with Daemon(tmp_path, cluster.address, config, env=cluster.env) as daemon:
        job.run("ray.get([first.where.remote(), second.where.remote()], timeout=120)")
        # They leave 0.8 of a GPU free, but in two pieces.
        job.run("third = holder.remote()")
        daemon.wait_for(lambda: len(daemon.events("join")) == 2, "a second node")
        # The first raylet is misled by the same sum, and keeps the actor in its own queue.
        daemon.wait_for(
            lambda: any((node["idle_s"] or 0) > 5 for node in daemon.nodes("running")),
            "the second node to outlast its idle timeout",
        )
        job.run("ray.kill(first); ray.get(third.where.remote(), timeout=90)")
        job.run("ray.kill(second); ray.kill(third)")
        daemon.wait_for(lambda: not cluster.machines(), "the cluster to shrink")
        assert [event["count"] for event in daemon.events("launch")] == [1, 1]
