"""The SDK, the commands and a daemon with no config, on a real cluster that nothing scales."""

import json

import pytest

from autoscalerd import sdk
from tests.support.daemon import Daemon, run_cli
from tests.support.scenes import metric
from tests.support.waiting import wait_for

pytestmark = pytest.mark.ray


def test_a_wrong_token_is_named_as_the_trouble_and_a_mended_one_is_picked_up(cluster, tmp_path):
    token = tmp_path / "token"
    token.write_text("not-the-heads-token\n")
    env = {"RAY_AUTH_TOKEN": "", "RAY_AUTH_TOKEN_PATH": str(token)}
    done = run_cli("status", "--address", cluster.address, env=env)
    assert done.returncode == 1
    assert "refused our auth token" in done.stderr
    with Daemon(tmp_path, cluster.address, None, env=env) as daemon:
        problems = daemon.wait_for(daemon.problems, "the complaint")
        assert "refused our auth token" in problems["gcs_unreachable"]
        token.write_text(cluster.env["RAY_AUTH_TOKEN"])
        daemon.wait_until_ready()
    for secret in ("not-the-heads-token", cluster.env["RAY_AUTH_TOKEN"]):
        assert secret not in daemon.log() + done.stderr


def test_with_no_config_the_daemon_only_watches(cluster, job, tmp_path):
    job.run("task = where.remote()")
    with Daemon(tmp_path, cluster.address, None) as daemon:
        (waiting,) = daemon.wait_for(lambda: daemon.status()["waiting"], "the demand")
        assert (waiting["description"], waiting["count"]) == ("{CPU: 1}", 1)
        assert daemon.status()["health"]["mode"] == "read_only"
        assert metric(daemon, "autoscaler_active_nodes") == 1
        assert metric(daemon, "autoscalerd_waiting_resources", resource="CPU") == 1
    assert not (tmp_path / "state").exists()
    job.run("ray.cancel(task)")
    wait_for(lambda: not sdk.get_cluster_status_sync(cluster.address).demands.tasks_and_actors)


def test_the_sdk_status_and_plan_see_the_same_demand(cluster, job, tmp_path):
    address = cluster.address
    job.run("""
        task = where.options(num_cpus=3, label_selector={"zone": "!in(a,b)"}).remote()
        group = ray.util.placement_group([{"GPU": 1}] * 2, strategy="STRICT_SPREAD")
    """)
    sdk.request_cluster_resources_sync(address, [{"resources": {"CPU": 1}}] * 2)
    wait_for(lambda: sdk.get_cluster_status_sync(address).demands.tasks_and_actors, "the task")

    status = sdk.get_cluster_status_sync(address)
    demands = status.demands
    assert demands.tasks_and_actors == [sdk.BundleDemand({"CPU": 3}, [{"zone": "!in(a,b)"}], 1)]
    assert demands.floor == [sdk.BundleDemand({"CPU": 1}, [], 2)]
    (group,) = demands.placement_groups
    assert (group.strategy, group.state, group.bundles[0].count) == ("STRICT_SPREAD", "PENDING", 2)
    assert [node.is_head for node in status.active_nodes + status.idle_nodes] == [True]
    state = sdk.get_cluster_resource_state_sync(address)
    assert state.cluster_session_name == status.session_name != ""

    assert "{CPU: 3} on zone=!in(a,b)" in run_cli("status", "--address", address).stdout
    gpu = {"gpu": {"resources": {"CPU": 4, "GPU": 1}}}
    document = {"cluster_name": "a", "provider": cluster.provider, "available_node_types": gpu}
    (config := tmp_path / "cluster.json").write_text(json.dumps(document))
    plan = ("plan", "--config", config, "--address", address, "--format", "json")
    assert json.loads(run_cli(*plan).stdout)["launch"] == {"gpu": 2}
    assert not cluster.machines()

    job.run("ray.cancel(task); ray.util.remove_placement_group(group)")
    sdk.request_cluster_resources_sync(address, [])
    wait_for(lambda: sdk.get_cluster_status_sync(address).demands == sdk.Demands([], [], []))
