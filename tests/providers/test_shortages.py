"""The real daemon on each fake cloud, when capacity or quota runs short."""

import os
from collections import Counter
from contextlib import contextmanager
from itertools import product
from random import Random

import pytest

from tests.support import fake_aws, fake_regions
from tests.support.daemon import Daemon
from tests.support.fake_gcs import FakeGcs
from tests.support.fake_regions import Oci
from tests.support.scenes import let_it_run

aws, moto_port, region = fake_aws.aws, fake_aws.moto_port, fake_regions.region
SEEDS = range(int(os.environ.get("AUTOSCALERD_TEST_SHORTAGE_SEEDS", 1)))
SMALL, LARGE = {"CPU": 2}, {"CPU": 4}


@contextmanager
def running(region, folder, **node_types):
    config = {
        "cluster_name": "demo",
        "max_workers": 100,
        "idle_timeout_minutes": 0,
        "provider": region.provider,
        "head_node_type": "head",
        "available_node_types": {"head": plain(region, region.small), **node_types},
        "autoscalerd": {
            "worker_setup": "cloud-init",
            "damp_short_tasks": False,
            "list_interval_s": 0.5,
        },
    }
    with FakeGcs() as gcs, Daemon(folder, gcs.address, config).without_minimum_billing() as daemon:
        yield daemon.wait_until_ready(), gcs


def plain(region, machine):
    return {"node_config": region.node_config | machine}


def arrived(daemon, count):
    daemon.wait_for(lambda: len(daemon.nodes("joining")) >= count, f"{count} machines")
    return daemon.nodes("joining")


def leave_stopped(daemon, gcs, count, stage):
    gcs.set_demand((SMALL, count))
    nodes = arrived(daemon, count)
    with gcs.lock:
        for node in nodes:
            gcs.add_node(node["id"], "small", SMALL, ip=node["ip"])
        gcs.set_demand()
    daemon.wait_for(lambda: len(daemon.nodes(stage)) == count, "the stops")


def test_a_quota_that_is_too_small_for_the_demand_is_filled(region, tmp_path):
    region.limit_instances(20)
    with running(region, tmp_path, small=plain(region, region.small)) as (daemon, gcs):
        gcs.set_demand((SMALL, 30))
        assert len(arrived(daemon, 20)) == 20
        daemon.wait_for(lambda: "over_quota" in daemon.get("/api/v1/status")[1], "the cause")
    print(f"{region.launch_calls()} launch calls")


@pytest.mark.parametrize("region", ["oci"], indirect=True)
def test_stopped_instances_that_fill_a_limit_give_way_to_another_type(region, tmp_path):
    region.limit_instances(8)
    types = {"small": plain(region, region.small), "large": plain(region, region.large)}
    types["large"]["price_per_hour"] = 1
    with running(region, tmp_path, **types) as (daemon, gcs):
        leave_stopped(daemon, gcs, 8, "stopped")
        gcs.set_demand((LARGE, 1))
        assert [node["node_type"] for node in arrived(daemon, 1)] == ["large"]


def test_work_does_not_wait_for_a_machine_that_is_still_stopping(region, tmp_path):
    region.slow_down_stops()
    with running(region, tmp_path, small=plain(region, region.small)) as (daemon, gcs):
        leave_stopped(daemon, gcs, 1, "stopping")
        gcs.set_demand((SMALL, 1))
        arrived(daemon, 1)
        assert (len(daemon.nodes("stopping")), region.launch_calls()) == (1, 2)


# Last, since moto goes through its terminated instances in every later call.
@pytest.mark.parametrize("seed", SEEDS)
def test_a_hundred_nodes_arrive_with_half_the_pools_sold_out_and_a_zone_broken(
    region, tmp_path, seed
):
    pools = list(product(region.machines, region.zones))
    for pool in Random(seed).sample(pools, len(pools) // 2):
        region.sell_out(*pool)
    region.break_zone(region.zones[0])  # where spot is cheapest
    requirements = {"cpus": {"min": 2, "max": 2}, "market": ["spot", "on-demand"]}
    workers = {"node_config": region.node_config, "requirements": requirements}
    with running(region, tmp_path, workers=workers) as (daemon, gcs):
        gcs.set_demand((SMALL, 100))
        arrived(daemon, 100)
        let_it_run(daemon, gcs, reads=5)
        nodes = daemon.nodes("joining")
    spread = Counter((node["instance_type"], node["zone"]) for node in nodes)
    print(f"{region.launch_calls()} launch calls; nodes by pool: {sorted(spread.values())}")
    assert len(nodes) == 100
    assert region.zones[0] not in {zone for _, zone in spread}
    assert isinstance(region, Oci) or region.launch_calls() <= 30  # OCI takes a call for each
