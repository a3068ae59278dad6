"""The SDK, the commands and a cloud's workers, on one real Ray cluster with token auth on."""

import json
import shlex
import sys
from collections import Counter

import pytest

from autoscalerd import sdk
from autoscalerd.demo.head import end_machines
from autoscalerd.providers.process.machines import Machine
from tests.support.daemon import Daemon, run_cli
from tests.support.fake_aliyun import FakeAliyun
from tests.support.ray_cluster import RAY
from tests.support.scenes import aliyun_file, metric
from tests.support.sshd import running_sshd
from tests.support.waiting import wait_for

pytestmark = pytest.mark.ray

HOST = "127.0.0.3"


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", shared_cluster.env["RAY_AUTH_TOKEN"])
    return shared_cluster


@pytest.fixture(scope="module")
def job(shared_cluster):
    job = shared_cluster.driver()
    job.run("""
        import os, time

        @ray.remote(num_cpus=1)
        def where(seconds=0):
            time.sleep(seconds)
            return os.environ["RAY_CLOUD_INSTANCE_ID"]
    """)
    return job


def priced_file(cluster):
    def node_type(price, **resources):
        return {"resources": resources, "price_per_hour": price, "idle_timeout_s": 3}

    return {
        "cluster_name": "using",
        "max_workers": 6,
        "provider": cluster.provider,
        "available_node_types": {
            "small": node_type(0.1, CPU=2),
            "large": node_type(0.32, CPU=8),
            "gpu": node_type(0.55, CPU=4, GPU=1),
        },
    }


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
    (tmp_path / "cluster.json").write_text(json.dumps(priced_file(cluster)))
    plan = ("plan", "--config", tmp_path / "cluster.json", "--address", address, "--format", "json")
    assert json.loads(run_cli(*plan).stdout)["launch"] == {"gpu": 2}
    assert not cluster.machines()

    job.run("ray.cancel(task); ray.util.remove_placement_group(group)")
    sdk.request_cluster_resources_sync(address, [])
    wait_for(lambda: sdk.get_cluster_status_sync(address).demands == sdk.Demands([], [], []))


def test_mixed_demand_is_served_with_no_node_bought_in_vain(cluster, job, tmp_path):
    job.run("""
        @ray.remote
        class Holder:
            def where(self):
                return os.environ["RAY_CLOUD_INSTANCE_ID"]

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
        bought = sum(event["count"] for event in daemon.events("launch"))
    # Ray places work by its own rule, which can leave one shape needing a further node.
    assert len(set(used)) == bought <= 3
    assert Counter(kinds[-bought:]) == {"terminate": bought}
    assert set(kinds[:-bought]) == {"launch"}


def test_a_clouds_machine_is_launched_set_up_stopped_and_reused(cluster, job, tmp_path):
    machine = Machine(cluster.folder / "vm")
    start = [
        *(RAY, "start", f"--node-ip-address={HOST}", f"--temp-dir={machine.folder}"),
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        *(f"--object-store-memory={100 * 2**20}", "--disable-usage-stats"),
    ]
    # As a process group of its own, which ends when the cloud stops the machine.
    boot = (
        "import os, sys, pathlib; from autoscalerd.providers.process.machines import *;"
        "Machine(pathlib.Path(sys.argv[1])).boot(Record('', 0), sys.argv[2:], os.environ)"
    )
    command = shlex.join([sys.executable, "-c", boot, str(machine.folder), *start])
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        running_sshd(tmp_path, [HOST], variables) as sshd,
        FakeAliyun(private_ip=HOST, boot_s=3600, stop_s=2) as cloud,
    ):
        cloud.on_stop = lambda vm: machine.power_off()
        config = aliyun_file(
            cloud,
            idle_timeout_minutes=0.02,
            auth=sshd.auth,
            autoscalerd={"ssh_port": sshd.port, "list_interval_s": 0.2},
            setup_commands=["echo setup >> ~/calls"],
            worker_start_ray_commands=[
                "echo start >> ~/calls",
                f"{command} --address=$RAY_HEAD_IP:$RAY_HEAD_PORT",
            ],
        )
        try:
            with Daemon(tmp_path, cluster.address, config, env=cluster.env) as daemon:
                job.run("task = where.remote()")
                (pending,) = wait_for(
                    lambda: sdk.get_cluster_status_sync(cluster.address).pending_nodes, "a launch"
                )
                shown = cluster.ray("status", "--address", cluster.address)
                assert "cpu, booting" in shown.partition("Pending:")[2].partition("Recent")[0]
                cloud.boot_s = 0
                cloud.settle()
                assert job.run("result = ray.get(task, timeout=90)") == pending.instance_id

                daemon.wait_for(lambda: daemon.nodes("stopped"), "the idle stop")
                wait_for(lambda: not machine.record(), "the machine to lose power")
                again = job.run("result = ray.get(where.remote(), timeout=90)")
                kinds = [event["kind"] for event in daemon.events("launch", "stop", "reuse")]
        finally:
            end_machines([machine])
    assert again == pending.instance_id
    assert kinds[:3] == ["launch", "stop", "reuse"]
    assert (cloud.calls["RunInstances"], cloud.calls["StartInstances"]) == (1, 1)
    assert sshd.lines(HOST) == ["setup", "start", "start"]
