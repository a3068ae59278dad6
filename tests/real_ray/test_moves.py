"""Drains and rolls on real Ray, given as an operator gives them."""

import signal
import subprocess

import pytest

from autoscalerd.demo.head import free_port
from tests.support.daemon import COMMAND, Daemon, run_cli
from tests.support.serve_client import start_asking, stop_asking

pytestmark = pytest.mark.ray


def cluster_file(cluster, version=1, **disruption):
    def only_for(resource):
        resources = {"CPU": 2, resource: 1}
        return {"resources": resources, "idle_timeout_s": 3, "labels": {"version": str(version)}}

    return {
        "cluster_name": "moves",
        "max_workers": 6,
        "provider": cluster.provider,
        "available_node_types": {name: only_for(name) for name in ("web", "train", "cache", "job")},
        "autoscalerd": {"disruption": disruption},
    }


@pytest.fixture
def daemon(cluster, tmp_path):
    with Daemon(tmp_path, cluster.address, cluster_file(cluster), env=cluster.env) as daemon:
        yield daemon.wait_until_ready()
        daemon.wait_for(lambda: not cluster.machines(), "the cluster to shrink")


def operate(cluster, *arguments):
    return run_cli(*arguments, "--address", cluster.address, env=cluster.env)


def reload(daemon, config):
    def reloads():
        return sum(e["reason"]["code"] == "config_loaded" for e in daemon.events("notice"))

    before = reloads()
    daemon.write_config(config)
    daemon.wait_for(lambda: reloads() > before, "the reload")


def test_a_task_that_cannot_be_retried_finishes_on_a_drained_node(daemon, job, cluster):
    job.run("""
        import time

        @ray.remote(resources={"job": 1}, max_retries=0)
        def slow():
            time.sleep(30)
            return os.environ["RAY_CLOUD_INSTANCE_ID"]

        task = slow.remote()
    """)
    (node,) = daemon.wait_for(
        lambda: [n for n in daemon.nodes("running") if not n["available"].get("job")], "its start"
    )
    for mistake in (["nobody"], [node["id"], "--deadline", "soon"], [node["id"], "nobody"]):
        assert operate(cluster, "drain", *mistake).returncode == 2
    assert daemon.status()["requests"] == []

    done = operate(cluster, "drain", node["id"], "--wait")
    assert (done.returncode, "it is closed" in done.stdout) == (0, True), done.stdout + done.stderr
    assert job.run("result = ray.get(task, timeout=10)") == node["id"]
    reasons = [event["reason"]["code"] for event in daemon.events("launch", "terminate")]
    assert reasons[:2] == ["demand", "replacement"]
    assert "drain_requested" in reasons


def test_serve_fails_no_request_in_a_broken_roll_or_one_whose_daemon_is_killed(
    daemon, job, cluster
):
    job.run(f"port = {free_port()}")
    job.run("""
        from ray import serve

        @serve.deployment(
            num_replicas=2,
            ray_actor_options={"num_cpus": 1, "resources": {"web": 1}},
            logging_config={"enable_access_log": False},
        )
        def where():
            return os.environ["RAY_CLOUD_INSTANCE_ID"]

        serve.start(http_options={"port": port}, proxy_location="HeadOnly")
        handle = serve.run(where.bind(), name="shop")
    """)
    start_asking(job)
    old = {node["id"] for node in daemon.nodes("running")}
    broken = cluster_file(cluster)
    # No machine has room for such an object store, so `ray start` fails.
    broken["available_node_types"]["web"]["resources"]["object_store_memory"] = 10**15
    reload(daemon, broken)
    failed = operate(cluster, "roll", "--wait")
    assert (failed.returncode, "`ray start` failed" in failed.stderr) == (1, True), failed.stderr
    assert {node["id"] for node in daemon.nodes("running")} == old
    reload(daemon, cluster_file(cluster))

    command = [*COMMAND, "roll", "--wait", "--address", cluster.address]
    with subprocess.Popen(command, env=cluster.env, stdout=subprocess.PIPE, text=True) as roll:
        try:
            for step in ("replacing", "draining"):
                daemon.wait_for(lambda: step in {m["step"] for m in daemon.status()["moves"]}, step)  # noqa: B023
                daemon.stop(signal.SIGKILL)
                daemon.start()
            said = roll.communicate(timeout=180)[0]
        finally:
            roll.kill()
    assert (roll.returncode, "[2/2]" in said) == (0, True), said

    new = {node["id"] for node in daemon.nodes("running")}
    daemon.wait_for(
        lambda: set(job.run("result = answers[-30:]")) == new, "the new nodes to answer"
    )
    assert (stop_asking(job), job.run("result = min(ready)")) == ([], 2)
    assert (len(old), len(new), old & new, len(cluster.machines())) == (2, 2, set(), 2)


def test_an_automatic_roll_leaves_a_train_run_an_actor_and_a_driver_alone(
    daemon, job, cluster, tmp_path
):
    job.run(f"folder = {str(tmp_path)!r}")
    job.run("""
        import time
        from concurrent.futures import ThreadPoolExecutor
        from ray import train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        def step():
            open(f"{folder}/started-{os.getpid()}", "w").close()
            while not os.path.exists(f"{folder}/end"):
                time.sleep(0.2)

        scaling = train.ScalingConfig(num_workers=1, resources_per_worker={"CPU": 0, "train": 1})
        trainer = DataParallelTrainer(
            step, scaling_config=scaling, run_config=train.RunConfig(storage_path=folder)
        )
        run = ThreadPoolExecutor(1).submit(trainer.fit)
        cache = Holder.options(num_cpus=0, resources={"cache": 1}).remote()
        ray.get(cache.where.remote(), timeout=90)
        waiting = ray.remote(lambda: time.sleep(600)).options(resources={"job": 1}).remote()
    """)
    daemon.wait_for(lambda: any(tmp_path.glob("started-*")) and len(daemon.nodes("running")) == 3)
    nodes = {node["node_type"]: node for node in daemon.nodes("running")}
    driver = cluster.driver(node_id=nodes["job"]["ray_node_id"])
    driver.run("")

    def held():
        found = {node["node_type"]: node["held"] for node in daemon.nodes("running")}
        return {name: why["detail"] for name, why in found.items() if why["code"] == "move_blocked"}

    daemon.wait_for(lambda: sum(bool(n["workloads"]) for n in daemon.nodes("running")) == 3)
    daemon.write_config(cluster_file(cluster, version=2, roll_outdated=True))
    daemon.wait_for(lambda: len(held()) == 3, "a reason for each node")
    assert "placement group" in held()["train"]
    assert "the actor Holder (cannot restart)" in held()["cache"]
    assert "the driver of job" in held()["job"]
    explained = run_cli("explain", nodes["cache"]["id"], "--daemon", daemon.url).stdout
    assert "Holds:    the actor Holder (cannot restart)" in explained
    assert daemon.events("move", "drain") == []

    (tmp_path / "end").touch()
    driver.close()
    job.run("ray.cancel(waiting, force=True); ray.kill(cache); run.result(timeout=90)")
    assert len(list(tmp_path.glob("started-*"))) == 1
