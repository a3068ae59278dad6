import pytest

from autoscalerd.providers.local import LocalDriver
from tests.support.config_files import BASE, by_key, load, problems
from tests.support.documents import settings_from_document

LOCAL = "provider: {type: local, head_ip: h, worker_ips: [a, b, c]}\n"


def test_an_overlay_merges_mappings_and_replaces_lists(tmp_path):
    overlay = """\
    provider:
    rsync_exclude: [c]
    available_node_types:
      cpu.small: {resources: {disk: 1}, price_per_hour: 0.5}
    """
    settings = load(tmp_path, BASE + "rsync_exclude: [a, b]", overlay).settings
    small = settings.available_node_types["cpu.small"]
    assert (small.resources, small.price_per_hour) == ({"CPU": 2, "disk": 1}, 0.5)
    assert settings.rsync_exclude == ("c",)
    assert settings.provider.type == "process"


def test_an_overlay_changes_only_one_user_of_an_anchor(tmp_path):
    base = BASE.replace("{CPU: 2}", "&shared {CPU: 2}") + "  twin: {resources: *shared}"
    overlay = "available_node_types: {twin: {resources: {CPU: 9}}}"
    types = load(tmp_path, base, overlay).settings.available_node_types
    assert [node_type.resources for node_type in types.values()] == [{"CPU": 2}, {"CPU": 9}]


def test_node_types_inherit_what_they_leave_out(tmp_path):
    overlay = """\
    idle_timeout_minutes: 0.5
    initialization_commands: [init]
    setup_commands: [shared]
    worker_setup_commands: [worker]
    docker: {image: ray, container_name: c, worker_run_options: [-a], head_image: h}
    available_node_types:
      ray.head.default: {}
      own:
        max_workers: 1
        idle_timeout_s: 0
        initialization_commands: []
        worker_setup_commands: [own]
        docker: {worker_image: gpu, worker_run_options: [-b], pull_before_run: false}
    """
    plain, head, own = load(tmp_path, BASE, overlay).settings.available_node_types.values()
    assert (plain.max_workers, head.max_workers, own.max_workers) == (4, 0, 1)
    assert (plain.idle_timeout_s, own.idle_timeout_s) == (30, 0)
    assert (plain.initialization_commands, own.initialization_commands) == (("init",), ())
    assert plain.worker_setup_commands == ("shared", "worker")
    assert own.worker_setup_commands == ("own",)
    assert (plain.docker.worker_run_options, own.docker.worker_run_options) == (("-a",), ("-b",))
    assert (own.docker.image, own.docker.worker_image) == ("ray", "gpu")
    assert not own.docker.pull_before_run


@pytest.mark.parametrize("kind", ["aliyun", "aws", "azure", "gcp"])
def test_a_cloud_file_with_only_a_provider_gets_a_head_and_a_worker_type(kind):
    settings = settings_from_document({"provider": {"type": kind}})
    head, worker = settings.available_node_types.values()
    assert (head.name, head.max_workers, worker.max_workers) == (settings.head_node_type, 0, 2)
    assert "$RAY_HEAD_IP" in settings.worker_start_ray_commands[-1]
    assert settings.upscaling_speed is None


def test_a_key_replaces_its_whole_default(tmp_path):
    text = "provider: {type: aws}\nhead_node_type: a\navailable_node_types: {a: {}}"
    assert list(load(tmp_path, text).settings.available_node_types) == ["a"]


def test_process_runs_no_commands_by_default(tmp_path):
    settings = load(tmp_path, BASE).settings
    assert settings.worker_setup_commands == settings.worker_start_ray_commands == ()


def test_readonly_and_kuberay_need_only_their_type(monkeypatch):
    monkeypatch.setenv("RAY_CLUSTER_NAME", "from-the-pod")
    assert settings_from_document({"provider": {"type": "readonly"}}).cluster_name == "default"
    assert settings_from_document({"provider": {"type": "kuberay"}}).cluster_name == "from-the-pod"


@pytest.mark.parametrize(("written", "disabled"), [("", False), ("true", True)])
def test_on_vsphere_we_start_ray_unless_told_that_the_operator_does(tmp_path, written, disabled):
    text = f"""\
    provider: {{type: vsphere, disable_node_updaters: {written} }}
    available_node_types: {{ray.head.default: {{}}}}
    """
    assert load(tmp_path, text).settings.provider.disable_node_updaters is disabled


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ("", (3, 3)),
        ("min_workers: 0", (0, 3)),
        ("max_workers: 2", (2, 2)),
        ("min_workers: 7\nmax_workers: 9", (3, 3)),
        ("available_node_types: {local.cluster.node: {min_workers: 1}}", (1, 3)),
    ],
)
def test_local_takes_its_limits_from_the_hosts(tmp_path, limits, expected):
    settings = load(tmp_path, LOCAL + limits).settings
    (hosts,) = settings.available_node_types.values()
    assert (hosts.min_workers, hosts.max_workers) == expected
    assert settings.max_workers == expected[1]


def test_local_has_no_other_node_types(tmp_path):
    found = by_key(
        problems(tmp_path, LOCAL + "available_node_types: {big: {}}", check=LocalDriver.check)
    )
    assert list(found) == ["available_node_types.big"]


def test_keys_for_ray_up_and_empty_legacy_keys_are_accepted(tmp_path):
    overlay = """\
    head_node: {}
    worker_nodes:
    min_workers: 0
    metadata: {owner: research}
    head_setup_commands: [a]
    head_start_ray_commands: [b]
    auth: {ssh_proxy_command: c, ssh_proxy_use_node_id: true}
    docker: {head_run_options: [-d]}
    """
    loaded = load(tmp_path, BASE, overlay)
    assert not loaded.warnings
    assert not loaded.settings.ray_document.keys() & {"head_node", "worker_nodes", "min_workers"}


@pytest.mark.parametrize(("kind", "kept"), [("external", True), ("aws", False)])
def test_only_an_external_provider_is_given_the_endpoint(tmp_path, kind, kept):
    overlay = f"provider: {{type: {kind}, endpoint: 'http://a'}}\nhead_node_type: cpu.small"
    document = load(tmp_path, BASE, overlay).settings.ray_document
    assert ("endpoint" in document["provider"]) is kept
