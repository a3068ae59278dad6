"""Runs one short workload on real Ray, with the process provider, and then in simulation.

python -m tests.benchmarks.simulation_accuracy
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from rich.console import Console
from rich.table import Table

from autoscalerd.config.loader import settings_from_document
from autoscalerd.model.tags import NODE_TYPE
from autoscalerd.telemetry.logs import configure_logging
from autoscalerd.whatif.arrivals import draw_arrivals
from autoscalerd.whatif.candidates import prepare
from autoscalerd.whatif.results import percentiles
from autoscalerd.whatif.runner import simulate
from autoscalerd.whatif.workload import Workload
from tests.support.daemon import Daemon
from tests.support.ray_cluster import RayCluster

LENGTH_S = 360
TYPES = {
    "small": {"resources": {"CPU": 2}, "price_per_hour": 0.1, "idle_timeout_s": 20},
    "large": {"resources": {"CPU": 4}, "price_per_hour": 0.18, "idle_timeout_s": 20},
}
CLUSTER = {"cluster_name": "accuracy", "max_workers": 3, "available_node_types": TYPES}
JOBS = {
    "backlog": {"resources": {"CPU": 2}, "count": 10, "duration": "40s", "at": "5s"},
    "wide": {"resources": {"CPU": 4}, "count": 3, "duration": "30s", "at": "140s"},
    # These would fit on one node, and so show how widely Ray spreads them.
    "trickle": {
        "resources": {"CPU": 1},
        "duration": "22s",
        "at": "195s",
        "every": "6s",
        "until": "290s",
    },
}
PLAY = """
import time

@ray.remote
def task(submitted, seconds):
    began = time.time()
    time.sleep(seconds)
    return began - submitted

start, refs = time.time(), []
for at, cpus, seconds in {tasks}:
    time.sleep(max(0, start + at - time.time()))
    refs.append(task.options(num_cpus=cpus).remote(time.time(), seconds))
result = ray.get(refs)
"""


def workload(**keys):
    return Workload.model_validate({"version": 1, "length": f"{LENGTH_S}s", "jobs": JOBS, **keys})


def watch(cluster, daemon):
    """Seconds for which each machine existed, its type, and how long it took to join."""
    lived, kinds, boots = Counter(), {}, {}
    started = last = time.monotonic()
    while last - started < LENGTH_S:
        time.sleep(0.25)
        now = time.monotonic()
        alive = {m.id: r.tags[NODE_TYPE] for m in cluster.machines() if (r := m.record())}
        kinds |= alive
        lived.update(dict.fromkeys(alive, now - last))
        last = now
        for node in daemon.nodes("running") if alive.keys() - boots.keys() else ():
            boots.setdefault(node["id"], lived[node["id"]])
    return lived, kinds, list(boots.values())


def run_for_real():
    tasks = [
        (arrival.at, JOBS[arrival.job]["resources"]["CPU"], seconds)
        for arrival in draw_arrivals(workload())
        for count, seconds in arrival.batches
        for _ in range(count)
    ]
    with RayCluster() as cluster, ThreadPoolExecutor() as threads:
        config = CLUSTER | {"provider": cluster.provider}
        with Daemon(cluster.folder / "daemon", cluster.address, config, env=cluster.env) as daemon:
            daemon.wait_until_ready()
            driver = cluster.driver()
            driver.run("pass")
            played = threads.submit(driver.run, PLAY.format(tasks=tasks))
            lived, kinds, boots = watch(cluster, daemon)
            waits = percentiles(Counter(played.result(timeout=60)))

    def total(weigh):
        return sum(seconds * weigh(TYPES[kinds[name]]) for name, seconds in lived.items())

    used_s = sum(cpus * seconds for _, cpus, seconds in tasks)
    cost = total(lambda kind: kind["price_per_hour"]) / 3600
    use = used_s / total(lambda kind: kind["resources"]["CPU"])
    return [cost, lived.total() / 3600, len(lived), use, waits.p50, waits.p95], boots


def run_simulated(boot_s):
    work = workload(boot=f"{boot_s:.1f}s")
    settings = settings_from_document(CLUSTER | {"provider": {"type": "process"}})
    result = simulate(work, prepare("accuracy", settings, work))
    nodes, waits = result.nodes, result.tasks.wait_s
    return [nodes.cost, nodes.node_hours, nodes.starts, result.use["CPU"], waits.p50, waits.p95]


def main():
    configure_logging("error")
    real, boots = run_for_real()
    simulated = run_simulated(mean(boots))
    table = Table("", "Real Ray", "Simulated", "Gap")
    names = ("Cost", "Node-hours", "Node starts", "Use of CPU", "Wait p50, s", "Wait p95, s")
    for name, measured, predicted in zip(names, real, simulated, strict=True):
        table.add_row(
            name, f"{measured:.4g}", f"{predicted:.4g}", f"{predicted / measured - 1:+.1%}"
        )
    Console().print(table)
    print(f"Boots took {min(boots):.1f} to {max(boots):.1f} s; simulated as {mean(boots):.1f} s.")


if __name__ == "__main__":
    main()
