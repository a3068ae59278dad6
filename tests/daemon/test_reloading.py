import signal

import pytest

from autoscalerd.daemon.reloading import check_same_cluster
from autoscalerd.model.problems import ConfigError
from tests.support.daemon import Daemon
from tests.support.documents import settings_from_document
from tests.support.scenes import CPUS, aliyun_file, metric


@pytest.fixture
def daemon(tmp_path, gcs, cloud):
    with Daemon(tmp_path, gcs.address, aliyun_file(cloud, max_workers=1)) as daemon:
        yield daemon.wait_until_ready()


def reloads(daemon):
    return sum(event["reason"]["code"] == "config_loaded" for event in daemon.events("notice"))


def test_an_edit_takes_effect_and_sighup_reads_the_file_again(daemon, gcs, cloud):
    gcs.set_demand((CPUS, 3))
    daemon.wait_for(lambda: len(cloud.vms) == 1)
    daemon.write_config(aliyun_file(cloud, max_workers=3))
    daemon.wait_for(lambda: len(cloud.vms) == 3 and reloads(daemon) == 1)

    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for(lambda: reloads(daemon) == 2)


def test_a_bad_edit_is_shown_everywhere_and_scaling_goes_on(daemon, gcs, cloud):
    def rejected_for(words):
        daemon.wait_for(lambda: words in daemon.problems().get("config_rejected", ""), words)
        daemon.wait_for(lambda: words in daemon.log())
        assert words in str(daemon.status()["health"]["problems"])
        assert metric(daemon, "autoscalerd_problem", reason="config_rejected") == 1

    daemon.write_config(aliyun_file(cloud, max_wrokers=9))
    rejected_for("max_wrokers: unknown key; did you mean max_workers?")
    gcs.set_demand((CPUS, 3))
    daemon.wait_for(lambda: cloud.vms)
    assert daemon.get("/readyz")[0] == 200

    daemon.write_config(aliyun_file(cloud, cluster_name="another"))
    rejected_for("cluster_name: cannot change without a restart")
    daemon.config_path.unlink()
    rejected_for("No such file")
    assert len(cloud.vms) == 1

    daemon.write_config(aliyun_file(cloud, max_workers=2))
    daemon.wait_for(lambda: len(cloud.vms) == 2 and not daemon.problems())
    assert metric(daemon, "autoscalerd_problem", reason="config_rejected") == 0


def with_provider(kind, keys):
    types = {"head": {"node_config": {}}}
    document = {"cluster_name": "demo", "head_node_type": "head", "available_node_types": types}
    return settings_from_document({**document, "provider": {"type": kind, **keys}})


@pytest.mark.parametrize(
    ("kind", "key", "before", "after"),
    [
        ("aws", "region", {"region": "a"}, {"region": "b"}),
        ("oci", "compartment_id", {"compartment_id": "a"}, {"compartment_id": "b"}),
        ("oci", "compartment_ocid", {}, {"compartment_ocid": "b"}),
        ("kuberay", "namespace", {"namespace": "a"}, {}),
        ("vsphere", "vsphere_config.namespace", {}, {"vsphere_config": {"namespace": "b"}}),
        ("gcp", "availability_zone", {"availability_zone": "a"}, {"availability_zone": "b"}),
        ("azure", "resource_group", {"resource_group": "a"}, {"resource_group": "b"}),
    ],
)
def test_an_edit_that_would_hide_the_workers_is_refused(kind, key, before, after):
    with pytest.raises(ConfigError, match=f"^provider.{key}: cannot change without a restart$"):
        check_same_cluster(with_provider(kind, before), with_provider(kind, after))


def test_a_zone_may_be_added_where_lists_cover_the_region():
    before, after = ({"region": "r", "availability_zone": zones} for zones in ("a", "a,b"))
    assert check_same_cluster(with_provider("aws", before), with_provider("aws", after)) is None


@pytest.mark.parametrize(
    ("auth", "words"),
    [
        ({"ssh_private_key": "~.ssh/key"}, "cannot read ~.ssh/key"),
        ({"ssh_private_key": "a\0b"}, "the config cannot be prepared"),
    ],
)
def test_a_set_up_that_cannot_be_prepared_leaves_the_last_good_config(
    daemon, gcs, cloud, auth, words
):
    daemon.write_config(aliyun_file(cloud, auth=auth, autoscalerd={"worker_setup": "ssh"}))
    daemon.wait_for(lambda: words in daemon.problems().get("config_rejected", ""), words)
    gcs.set_demand((CPUS, 1))
    daemon.wait_for(lambda: cloud.vms)
