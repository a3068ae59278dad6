"""The real daemon on moto, beside instances that Ray's own AWS provider makes and reads."""

import hashlib
import json
import os
import time
from pathlib import Path

import pytest
from ray.autoscaler._private import util as ray_util
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

from autoscalerd.model import tags as tag
from autoscalerd.providers import DriverContext
from autoscalerd.providers.ray_adapter.driver import RayAdapterDriver
from tests.providers.contract import Rig
from tests.support import fake_aws
from tests.support.daemon import Daemon
from tests.support.documents import settings_from_document
from tests.support.fake_aws import CREDENTIALS, REGION, tags_of
from tests.support.fake_gcs import FakeGcs
from tests.support.sshd import running_sshd

aws, moto_port = fake_aws.aws, fake_aws.moto_port
BOOT_SPREAD_S = float(os.environ.get("AUTOSCALERD_TEST_BOOT_SPREAD_S", 1))
ADDRESSES = [f"127.20.0.{n}" for n in range(4, 14)]  # the first that moto gives out
CPUS = {"CPU": 2}


class RayUp:
    """What `ray up` and Ray's autoscaler leave behind."""

    def __init__(self, aws, sshd):
        self.aws = aws
        credentials = CREDENTIALS | {"endpoint_url": aws.proxy.url}
        self.node_config = aws.node_config(SubnetIds=aws.subnets[:1])
        written = {
            "cluster_name": "demo",
            "max_workers": 10,
            "provider": {"type": "aws", "region": REGION, "aws_credentials": credentials},
            "auth": sshd.auth,
            "head_node_type": "head",
            "available_node_types": {
                name: {"node_config": self.node_config, "resources": CPUS}
                for name in ("head", "cpu")
            },
            "setup_commands": ["echo setup >> ~/calls"],
            "worker_start_ray_commands": ["echo $RAY_CLOUD_INSTANCE_ID >> ~/calls"],
        }
        self.config = ray_util.prepare_config(written) | {"no_restart": False}
        self.provider = AWSNodeProvider(self.config["provider"], "demo")
        self.launch_hash = ray_util.hash_launch_conf(self.node_config, sshd.auth)
        auth = sshd.auth | {"ssh_private_key": Path(sshd.auth["ssh_private_key"]).read_text()}
        hashed = json.dumps([self.node_config, auth], sort_keys=True)
        self.older_hash = hashlib.sha1(hashed.encode()).hexdigest()
        commands = [self.config[f"worker_{kind}_commands"] for kind in ("setup", "start_ray")]
        self.runtime_hash, _ = ray_util.hash_runtime_conf({}, [], commands)

    def create(self, launch_hash, kind="worker"):
        tags = {
            tag.NODE_KIND: kind,
            tag.NODE_TYPE: "cpu" if kind == "worker" else "head",
            tag.NODE_NAME: f"ray-demo-{kind}",
            tag.NODE_STATUS: tag.STATUS_UP_TO_DATE,
            tag.LAUNCH_HASH: launch_hash,
            tag.RUNTIME_HASH: self.runtime_hash,
        }
        (instance_id,) = self.provider.create_node(self.node_config, tags, 1)
        return instance_id

    def ip(self, instance_id):
        return self.aws.instances()[instance_id]["PrivateIpAddress"]


@pytest.fixture
def sshd(tmp_path):
    with running_sshd(tmp_path, ADDRESSES) as server:
        yield server


def count_tagged(aws):
    statuses = [tags_of(instance)[tag.NODE_STATUS] for instance in aws.instances().values()]
    return statuses.count(tag.STATUS_UP_TO_DATE)


def tagged_as_ready(proxy):
    calls = [sent for sent in proxy.sent("CreateTags") if tag.STATUS_UP_TO_DATE in sent.values()]
    return {value for sent in calls for key, value in sent.items() if key.startswith("ResourceId")}


def test_a_cluster_is_taken_over_and_handed_back(aws, sshd, tmp_path):
    ray = RayUp(aws, sshd)
    head = ray.create(ray.launch_hash, "head")
    hashes = [ray.launch_hash, ray.older_hash, "of-an-earlier-config"]
    running, stopped = [ray.create(h) for h in hashes], [ray.create(h) for h in hashes[:2]]
    ray.provider.terminate_nodes(stopped)
    head_before = aws.instances()[head]
    # The port is the test's only addition to the head's copy.
    head_copy = ray.config | {"autoscalerd": {"ssh_port": sshd.port}}
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(head_copy))
    aws.proxy.calls.clear()

    with FakeGcs(ray.ip(head)) as gcs:
        # Workers of Ray's first autoscaler report neither an instance nor a type.
        gcs.add_node("", "", CPUS, ip=ray.ip(running[0]), busy=True)
        for instance_id in running[1:]:
            gcs.add_node(instance_id, "cpu", CPUS, ip=ray.ip(instance_id), busy=True)
        with Daemon(tmp_path, gcs.address, None) as daemon:
            daemon.wait_until_ready()
            daemon.wait_for(lambda: len(daemon.nodes("running")) == 3, "the adoption")
            assert len(daemon.nodes("stopped")) == 2
            assert aws.proxy.writes().keys() <= {"CreateTags"}

            gcs.set_demand((CPUS, 3))
            daemon.wait_for(lambda: len(daemon.nodes("joining")) == 3, "two reuses and a launch")
            (new,) = aws.instances().keys() - {head, *running, *stopped}
            ips = {instance_id: ray.ip(instance_id) for instance_id in (*stopped, new)}
            with gcs.lock:
                gcs.set_demand()
                for instance_id, ip in ips.items():
                    gcs.add_node(instance_id, "cpu", CPUS, ip=ip, busy=True)
            daemon.wait_for(lambda: count_tagged(aws) == 7, "the final tags")

    assert [sshd.lines(ip) for ip in ips.values()] == [*([i] for i in stopped), ["setup", new]]
    assert not any(sshd.connections(ray.ip(instance_id)) for instance_id in (head, *running))
    assert gcs.drains == []
    assert aws.proxy.writes().keys() == {"CreateTags", "StartInstances", "RunInstances"}
    assert aws.instances()[head] == head_before

    # What `ray down`, and Ray's autoscaler on its return, go by.
    returned = AWSNodeProvider(ray.config["provider"], "demo")
    workers = returned.non_terminated_nodes({tag.NODE_KIND: tag.KIND_WORKER})
    assert set(workers) == {*running, *stopped, new}
    keys = (tag.LAUNCH_HASH, tag.RUNTIME_HASH, tag.NODE_TYPE, tag.NODE_NAME)
    assert [returned.node_tags(new)[key] for key in keys] == [
        ray.launch_hash,
        ray.runtime_hash,
        "cpu",
        "ray-demo-worker",
    ]


async def test_the_adapter_drives_rays_own_class(aws, sshd, tmp_path):
    config = RayUp(aws, sshd).config
    config["provider"] |= {
        "type": "external",
        "module": f"{AWSNodeProvider.__module__}.AWSNodeProvider",
    }
    settings = settings_from_document(config)
    context = DriverContext(settings=settings, gcs_address="127.0.0.1:1", state_dir=tmp_path)
    rig = Rig(RayAdapterDriver(context), "cpu", lambda: RayAdapterDriver(context))
    released, kept = await rig.running(2)
    assert not await rig.driver.terminate([released])
    assert list(await rig.workers()) == [kept]
    (reused,) = await rig.driver.launch(await rig.request(1))
    assert (reused.id, len(aws.instances())) == (released, 2)


def test_a_hundred_nodes_take_few_writes_to_launch_and_to_reuse(aws, tmp_path):
    config = {
        "cluster_name": "demo",
        "max_workers": 100,
        "idle_timeout_minutes": 0,
        "provider": aws.provider,
        "available_node_types": {"cpu": {"node_config": aws.node_config(), "max_workers": 100}},
        "head_node_type": "cpu",
        "autoscalerd": {"worker_setup": "cloud-init", "damp_short_tasks": False},
    }

    def scale_up():
        aws.proxy.calls.clear()
        gcs.set_demand((CPUS, 100))
        daemon.wait_for(lambda: len(daemon.nodes("joining")) == 100, "the machines")
        for joined, (instance_id, found) in enumerate(aws.instances().items(), 1):
            time.sleep(BOOT_SPREAD_S / 100)
            with gcs.lock:
                gcs.add_node(instance_id, "cpu", CPUS, ip=found["PrivateIpAddress"], busy=True)
                gcs.set_demand((CPUS, 100 - joined))
        daemon.wait_for(lambda: len(tagged_as_ready(aws.proxy)) == 100, "the final tags")
        return aws.proxy.writes()

    with (
        FakeGcs() as gcs,
        Daemon(tmp_path, gcs.address, config).without_minimum_billing() as daemon,
    ):
        daemon.wait_until_ready()
        launching = scale_up()
        for instance_id in gcs.live_ids():
            gcs.set_busy(instance_id, False)
        daemon.wait_for(lambda: len(daemon.nodes("stopped")) == 100, "the stops")
        reusing = scale_up()
    print(f"to launch: {dict(launching)}; to reuse: {dict(reusing)}")
    assert launching.total() <= 15
    assert reusing.total() <= 15
    assert "RunInstances" not in reusing
    assert count_tagged(aws) == 100
