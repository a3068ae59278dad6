"""One compressed bursty workload on real Ray, beside what `simulate` predicts for it.

python -m tests.benchmarks.simulation_accuracy [ray] [default] [consolidate]

Each takes under three minutes. `ray` is Ray's own autoscaler, with its fake multi-node provider.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from statistics import mean

import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
)

from autoscalerd.demo.head import free_port
from autoscalerd.telemetry.logs import configure_logging
from autoscalerd.whatif.arrivals import draw_arrivals
from autoscalerd.whatif.candidates import prepare
from autoscalerd.whatif.results import summarize_waits
from autoscalerd.whatif.runner import simulate
from autoscalerd.whatif.workload import Workload
from tests.benchmarks.reaction import NOTE_LAUNCHES, STEPS
from tests.benchmarks.simulated_ray import UnderRay
from tests.support.daemon import Daemon
from tests.support.documents import settings_from_document
from tests.support.programs import ROOT
from tests.support.ray_cluster import RayCluster

LENGTH_S = 145
RESOURCES = {"CPU": 2, "object_store_memory": 100 * 2**20}
TYPES = {"worker": {"resources": RESOURCES, "node_config": {}, "max_workers": 4}}
CLUSTER = {"cluster_name": "accuracy", "max_workers": 4, "idle_timeout_minutes": 0.5}
BURST = {"resources": {"CPU": 1}, "count": 7, "duration": ["10s", "25s"]}
JOBS = {
    "first": BURST | {"at": "2s"},
    "second": BURST | {"at": "85s"},
    "trickle": {"resources": {"CPU": 1}, "duration": "4s", "every": "7s", "until": "130s"},
}
PLAY = """
import time

@ray.remote(num_cpus=1)
def task(submitted, seconds):
    began = time.time()
    time.sleep(seconds)
    return began - submitted

due, refs, joined, node_s = {tasks}, [], {{}}, 0.0
start = last = time.time()
while last - start < {length_s}:
    while due and due[0][0] <= last - start:
        refs.append(task.remote(time.time(), due.pop(0)[1]))
    time.sleep(0.25)
    workers = [n["NodeID"] for n in ray.nodes() if n["Alive"] and "CPU" in n["Resources"]]
    now = time.time()
    joined = dict.fromkeys(workers, now) | joined
    node_s, last = node_s + len(workers) * (now - last), now
result = node_s, list(joined.values()), ray.get(refs)
"""


def workload(**keys):
    header = {"version": 1, "length": f"{LENGTH_S}s", "min_billing": "0s"}
    return Workload.model_validate(header | {"jobs": JOBS} | keys)


def our_config(setup, provider):
    tuning = {"consolidate": setup == "consolidate"}
    return CLUSTER | {"provider": provider, "available_node_types": TYPES, "autoscalerd": tuning}


@contextmanager
def under_ours(setup):
    with RayCluster() as cluster:
        config = our_config(setup, cluster.provider)
        daemon = Daemon(cluster.folder / "daemon", cluster.address, config, env=cluster.env)
        with daemon.patch(NOTE_LAUNCHES.format(calls=str(cluster.folder / "calls"))):
            daemon.wait_until_ready()
            yield cluster


@contextmanager
def under_rays():
    env = {"PYTHONPATH": str(ROOT), "AUTOSCALER_METRIC_PORT": str(free_port())}
    env |= {"RAY_FAKE_CLUSTER": "1", "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID}
    env |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID}
    with RayCluster(env, start=False) as cluster:
        head = {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}
        config = CLUSTER | {f"{step}_commands": [] for step in STEPS}
        config |= {"auth": {}, "file_mounts": {}, "cluster_synced_files": []}
        config["head_node_type"] = FAKE_HEAD_NODE_TYPE
        config["available_node_types"] = TYPES | {FAKE_HEAD_NODE_TYPE: head}
        config["provider"] = {
            "type": "external",
            "module": "tests.benchmarks.reaction_providers.TimedProvider",
            "gcs_address": cluster.address,
            "calls": str(cluster.folder / "calls"),
            **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters"), True),
            "disable_launch_config_check": True,
        }
        (path := cluster.folder / "cluster.yaml").write_text(yaml.safe_dump(config))
        cluster.head.start([f"--autoscaling-config={path}"])
        yield cluster


def run_for_real(setup):
    """Node-seconds in Ray, nodes, waits, and the mean time from a launch call to a join."""
    arrivals = draw_arrivals(workload())
    tasks = [(a.at, seconds) for a in arrivals for n, seconds in a.batches for _ in range(n)]
    with under_rays() if setup == "ray" else under_ours(setup) as cluster:
        node_s, joins, waits = cluster.driver().run(PLAY.format(tasks=tasks, length_s=LENGTH_S))
        calls = list(map(float, (cluster.folder / "calls").read_text().split()))
    boot_s = mean(joined - max(at for at in calls if at < joined) for joined in joins)
    return node_s, len(joins), summarize_waits(Counter(waits)), boot_s


def run_simulated(setup, boot_s):
    work = workload(boot=f"{boot_s:.1f}s")
    candidate = prepare(setup, settings_from_document(our_config(setup, {"type": "process"})), work)
    result = simulate(work, candidate, every_round=True, trial=UnderRay if setup == "ray" else None)
    starts = result.nodes.starts
    return result.nodes.node_hours * 3600 - starts * boot_s, starts, result.tasks.wait_s


def main():
    configure_logging("error")
    for setup in sys.argv[1:] or ("ray", "default", "consolidate"):
        *real, boot_s = run_for_real(setup)
        for name, figures in (("real", real), ("simulated", run_simulated(setup, boot_s))):
            node_s, nodes, waits = figures
            print(
                f"{setup:12}{name:10}{node_s:4.0f} node-seconds, {nodes} nodes,"
                f" boot {boot_s:.1f} s, wait mean {waits.mean:.1f} s, p95 {waits.p95:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
