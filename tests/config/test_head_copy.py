"""Against the documents that Ray's own code prepares and accepts."""

import json

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from autoscalerd.config.head_copy import find_head_copy
from tests.support.config_files import load

COMMANDS = {"setup_commands": ["echo 🚀"], "worker_setup_commands": ["echo worker"]}
PROVIDERS = {
    "aws": {"type": "aws", "region": "us-west-2"},
    "azure": {"type": "azure", "location": "westus2"},
    "gcp": {"type": "gcp", "project_id": None},
    "local": {"type": "local", "head_ip": "h", "worker_ips": ["a", "b", "c"]},
}


def written(kind):
    return {"cluster_name": "demo", "provider": PROVIDERS[kind], **COMMANDS}


def head_copy(kind):
    return prepare_config(written(kind)) | {"no_restart": False}


@pytest.mark.parametrize("kind", PROVIDERS)
def test_the_heads_copy_is_kept_to_the_letter(tmp_path, kind):
    copy = head_copy(kind)
    overlay = "autoscalerd: {ssh_port: 2222}\nprovider: {endpoint: 'http://localhost'}"
    settings = load(tmp_path, json.dumps(copy), overlay).settings
    document = {key: settings.ray_document[key] for key in copy}
    assert document == copy
    for hashed in ("auth", "available_node_types", "file_mounts"):  # 1 and 1.0 hash differently
        assert json.dumps(document[hashed], sort_keys=True) == json.dumps(
            copy[hashed], sort_keys=True
        )
    assert settings.worker_setup_commands == ("echo 🚀", "echo worker")


@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_users_file_gets_rays_machines_and_passes_rays_validation(tmp_path, kind):
    rays = prepare_config(written(kind))
    name = rays["head_node_type"]
    overlay = json.dumps({"available_node_types": {name: {"price_per_hour": 1}}})
    ours = load(tmp_path, json.dumps(written(kind)), overlay).settings.ray_document
    validate_config(ours)
    for key in ("available_node_types", "head_node_type", "max_workers", "auth"):
        assert ours[key] == rays[key]


@pytest.mark.parametrize(
    ("overlay", "expected"),
    [
        ("worker_setup_commands: [new]", ("echo 🚀", "new")),
        ("setup_commands: [new]", ("new", "echo worker")),
    ],
)
def test_an_overlay_may_replace_either_list_of_commands(tmp_path, overlay, expected):
    settings = load(tmp_path, json.dumps(head_copy("aws")), overlay).settings
    assert settings.worker_setup_commands == expected


def test_commands_edited_in_the_heads_copy_run_as_they_stand(tmp_path):
    copy = head_copy("aws") | {"worker_setup_commands": ["edited"]}
    assert load(tmp_path, json.dumps(copy)).settings.worker_setup_commands == ("edited",)


@pytest.mark.parametrize(
    ("text", "found"),
    [(None, False), ("{}\n", False), ('{"cluster_name": "a"}', True), ("{broken", True)],
)
def test_finding_the_heads_copy(tmp_path, monkeypatch, text, found):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "ray_bootstrap_config.yaml"
    if text is not None:
        path.write_text(text)
    assert find_head_copy() == (path if found else None)
