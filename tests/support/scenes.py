"""Cluster files and readings that the tests of the daemon and its commands share."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from autoscalerd.model import tags as tag
from tests.support.fake_aliyun import IMAGE, FakeAliyun
from tests.support.fake_gcs import FakeGcs

CPUS = {"CPU": 2}


@pytest.fixture
def gcs():
    with FakeGcs() as gcs:
        yield gcs


@pytest.fixture
def cloud():
    with FakeAliyun() as cloud:
        yield cloud


def aliyun_file(cloud, **changes):
    """Workers start Ray through cloud-init, so a test only has to tell its GCS that they joined."""
    machine = {"InstanceType": "ecs.g7.large", "ImageId": IMAGE}
    return {
        "cluster_name": "demo",
        "max_workers": 100,
        "provider": cloud.provider,
        "head_node_type": "head",
        "available_node_types": {
            "head": {"node_config": machine},
            "cpu": {"node_config": machine, "resources": CPUS, "price_per_hour": 0.5},
        },
        "autoscalerd": {
            "worker_setup": "cloud-init",
            "damp_short_tasks": False,
            "list_interval_s": 0.2,
        },
        **changes,
    }


def add_worker(cloud, cluster_id, name="demo"):
    """An instance as a daemon of that Ray cluster would have left it."""
    return cloud.add_instance(tag.birth_tags(name, cluster_id, "cpu", "a" * 52, "b" * 32))


def join_all(cloud, gcs):
    """Every instance joins and takes its share of the demand."""
    with cloud.lock, gcs.lock:
        for instance_id in cloud.vms.keys() - gcs.live_ids():
            gcs.add_node(instance_id, "cpu", CPUS, ip=cloud.vms[instance_id].ip, busy=True)
        gcs.set_demand()


def metric(daemon, name, **labels):
    """The sum of the series that have these labels."""
    families = text_string_to_metric_families(daemon.get("/metrics")[1])
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def let_it_run(daemon, gcs, reads=15):
    """Gives the daemon the chance to do what it should not."""
    enough = gcs.calls["GetClusterResourceState"] + reads
    daemon.wait_for(lambda: gcs.calls["GetClusterResourceState"] >= enough, "some more rounds")
