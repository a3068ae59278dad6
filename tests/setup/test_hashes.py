"""Our hashes beside those that Ray's own code gives."""

import hashlib

import pytest
from ray.autoscaler._private import util as ray_util

from autoscalerd.setup.hashes import LaunchHasher, hash_of, runtime_hashes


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
