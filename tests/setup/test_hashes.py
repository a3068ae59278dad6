"""Our hashes beside those that Ray's own code gives."""

import hashlib

import pytest
from ray.autoscaler._private import util as ray_util

from autoscalerd.config.settings import DockerSettings, NodeTypeSettings, Settings
from autoscalerd.setup.hashes import LaunchHasher, config_hash, hash_of, runtime_hashes


@pytest.fixture(params=[0, 1], ids=["sha256", "sha1"])
def age(request, monkeypatch):
    """Ray's older releases differ only in the digest and how it is spelt."""
    monkeypatch.setattr(ray_util, "_hash_cache", {})
    if request.param:
        monkeypatch.setattr(ray_util, "hashlib", type("Older", (), {"sha256": hashlib.sha1}))
        monkeypatch.setattr(ray_util, "base32hex", bytes.hex)
    return request.param


def test_a_known_launch_hash():
    assert hash_of([{"InstanceType": "m5.large", "ImageId": "ami-1"}, {"ssh_user": "ubuntu"}]) == (
        "7ut6ubm9g51o1t6dcgbvor462v0g98hiftful2e54papabmsma60",
        "78741c3c78f8442f8824c657d15b2252c859b0c8",
    )


def test_the_launch_hash_is_rays(configure, head_home, age):
    (head_home / "key").write_bytes(b"the key\r\n")
    auth = {"ssh_user": "zoë", "ssh_private_key": "~/key"}
    settings = configure(auth=auth)
    node_type = settings.available_node_types["cpu"]
    expected = ray_util.hash_launch_conf(node_type.node_config, auth)
    assert LaunchHasher(settings).hashes(node_type)[age] == expected


def test_the_runtime_hashes_are_rays(configure, head_home, age):
    for name in ("app/b", "app/a/z", "app/a-b/y", "one", "synced"):
        (head_home / name).parent.mkdir(parents=True, exist_ok=True)
        (head_home / name).write_text(name)
    mounts, synced = {"~/z": "~/app/", "~/a": "~/one"}, ["~/synced", "~/absent"]
    commands = {"setup_commands": ["a"], "worker_setup_commands": ["b"]}
    settings = configure(
        file_mounts=mounts, cluster_synced_files=synced, worker_start_ray_commands=["c"], **commands
    )
    ours = runtime_hashes(settings)
    expected = ray_util.hash_runtime_conf(mounts, synced, [["a", "b"], ["c"]], True)
    assert (ours.runtime[age], ours.contents[age]) == expected


DOCKER = {"image": "ray:1", "container_name": "ray"}


def hash_with(start=("ray start",), docker=DOCKER, **keys):
    settings = Settings(cluster_name="c", provider={"type": "aws"}, worker_start_ray_commands=start)
    return config_hash(
        settings, NodeTypeSettings(name="cpu", docker=DockerSettings(**docker), **keys)
    )


def test_the_config_hash_that_running_nodes_carry_stays_the_same():
    assert hash_with() == "e639a29b"


@pytest.mark.parametrize(
    "edit",
    [
        {"docker": DOCKER | {"image": "ray:2"}},
        {"docker": DOCKER | {"worker_image": "ray:2"}},
        {"docker": DOCKER | {"worker_run_options": ["--privileged"]}},
        {"initialization_commands": ["mount /data"]},
        {"worker_setup_commands": ["pip install torch"]},
        {"start": ["ray start --num-cpus=1"]},
        {"labels": {"team": "a"}},
        {"resources": {"slot": 1}},
    ],
)
def test_what_a_worker_runs_or_reports_changes_the_config_hash(edit):
    assert hash_with(**edit) != hash_with()


@pytest.mark.parametrize(
    "edit",
    [
        {"docker": DOCKER | {"pull_before_run": False}},
        {"max_workers": 9, "price_per_hour": 2.0, "idle_timeout_s": 1.0, "priority": 3},
        {"requirements": {"cpus": {"min": 4}}},
    ],
)
def test_limits_prices_and_requirements_leave_the_config_hash_alone(edit):
    assert hash_with(**edit) == hash_with()
