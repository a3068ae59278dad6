"""The real daemon at scale, with a GCS stand-in and a fake Alibaba Cloud on loopback. Linux only.

python -m tests.benchmarks.scale [--nodes SMALL LARGE] [--seconds S] [--share-with-room X]

Exits 1 if a target is missed.
"""

import argparse
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.table import Table

from autoscalerd.daemon.recording import list_decisions
from tests.benchmarks.ray_scheduler import burst_seconds
from tests.benchmarks.scale_cluster import BUNDLES_PER_NODE, BusyCluster
from tests.support.daemon import Daemon
from tests.support.fake_aliyun import FakeAliyun
from tests.support.fake_aliyun_network import ZONES
from tests.support.fake_gcs import FakeGcs
from tests.support.programs import ROOT
from tests.support.scenes import CPUS, aliyun_file

SCRAPE_EVERY_S = 15
DEFAULT_TUNING = {"worker_setup": "cloud-init"}


@dataclass
class Load:
    """What the daemon took under one cluster."""

    rounds: int
    median_s: float
    slowest_s: float
    median_cpu_s: float
    most_cpu_s: float
    peak_mib: float
    slowest_health_s: float
    failed_health_checks: int
    gcs_share: float
    cpu_share: float


@contextmanager
def stage():
    with tempfile.TemporaryDirectory() as folder, FakeGcs() as gcs, FakeAliyun() as cloud:
        yield Path(folder), gcs, cloud


def timed_daemon(folder, gcs, config, *arguments):
    daemon = Daemon(folder, gcs.address, config, *arguments, env={"PYTHONPATH": str(ROOT)})
    probe = f"from tests.benchmarks.scale_probe import *; note_rounds({str(folder / 'rounds')!r})"
    return daemon.patch(probe)


def rounds_between(folder, start, end):
    """The seconds and CPU seconds of each that began then."""
    notes = (map(float, line.split()) for line in (folder / "rounds").read_text().splitlines())
    return [(seconds, cpu_s) for began, seconds, cpu_s in notes if start <= began <= end]


def ask_for_a_thousand():
    """How many plans asked for them, and the seconds until the cloud had them all."""
    with stage() as (folder, gcs, cloud):
        config = aliyun_file(cloud, max_workers=2000, autoscalerd=DEFAULT_TUNING)
        with Daemon(folder, gcs.address, config, "--record", folder / "record") as daemon:
            daemon.wait_until_ready()
            started = time.monotonic()
            gcs.set_demand(({"CPU": 1}, 2000))
            daemon.wait_for(lambda: len(cloud.vms) >= 1000)
            seconds = time.monotonic() - started
        assert len(cloud.vms) == 1000
        return sum(bool(entry["launch"]) for entry in list_decisions(folder / "record")), seconds


def fall_back():
    """The rounds and seconds from a refusal for no capacity until the next type is asked for."""
    with stage() as (folder, gcs, cloud):
        config = aliyun_file(cloud, autoscalerd=DEFAULT_TUNING)
        types = config["available_node_types"]
        machine = types["cpu"]["node_config"] | {"InstanceType": "ecs.n4.large"}
        types["cheaper"] = types["cpu"] | {"node_config": machine, "price_per_hour": 0.1}
        cloud.stock = {(zone, "ecs.n4.large"): 0 for zone in ZONES}
        asked_at, launch = {}, cloud.RunInstances

        def note_and_launch(parameters):
            asked_at.setdefault(parameters["InstanceType"], time.monotonic())
            return launch(parameters)

        cloud.RunInstances = note_and_launch
        with timed_daemon(folder, gcs, config) as daemon:
            daemon.wait_until_ready()
            gcs.set_demand((CPUS, 10))
            daemon.wait_for(lambda: len(cloud.vms) == 10)
        refused, next_asked = asked_at["ecs.n4.large"], asked_at["ecs.g7.large"]
        return len(rounds_between(folder, refused, next_asked)), next_asked - refused


def carry(size, seconds, share_with_room):
    with stage() as (folder, gcs, cloud):
        cluster = BusyCluster(gcs, cloud, size, share_with_room)
        with timed_daemon(folder, gcs, cluster.config) as daemon, ThreadPoolExecutor() as pool:
            daemon.wait_until_ready()
            started, gcs_before, cpu_before = time.monotonic(), gcs.busy_s, cpu_seconds(daemon)
            cluster.submit_work()
            end = started + seconds
            checking = pool.submit(repeat, lambda: daemon.get("/healthz")[0], 0.1, end)
            scraping = pool.submit(repeat, lambda: daemon.get("/metrics")[0], SCRAPE_EVERY_S, end)
            repeat(cluster.churn, 0.1 * size / 1000, end)
            elapsed = time.monotonic() - started
            gcs_s, cpu_s = gcs.busy_s - gcs_before, cpu_seconds(daemon) - cpu_before
            assert {status for status, _ in scraping.result()} == {200}
            assert size < len(cloud.vms) <= cluster.config["max_workers"], daemon.problems()
            assert not daemon.problems(), daemon.problems()
            memory = Path(f"/proc/{daemon.process.pid}/status").read_text()
        walls, cpus = zip(*rounds_between(folder, started, end), strict=True)
    return Load(
        rounds=len(walls),
        median_s=median(walls),
        slowest_s=max(walls),
        median_cpu_s=median(cpus),
        most_cpu_s=max(cpus),
        peak_mib=int(re.search(r"VmHWM:\s+(\d+)", memory)[1]) / 1024,
        slowest_health_s=max(took for _, took in checking.result()),
        failed_health_checks=sum(status != 200 for status, _ in checking.result()),
        gcs_share=gcs_s / elapsed,
        cpu_share=cpu_s / elapsed,
    )


def repeat(action, pause_s, end):
    """Each result, and how long it took."""
    results = []
    while (started := time.monotonic()) < end:
        results.append((action(), time.monotonic() - started))
        time.sleep(max(0, min(pause_s, end - time.monotonic())))
    return results


def cpu_seconds(daemon):
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / 100


def figures(sizes, seconds, share_with_room):
    """Each is a name, a value, and the most that it may be, if there is a target."""
    plans, took_s = ask_for_a_thousand()
    yield "Plans to ask for 1,000 nodes", plans, 1
    yield "  seconds until the cloud had them", took_s, None
    rounds, took_s = fall_back()
    yield "Rounds to fall back to the next type", rounds, 2
    yield "  seconds", took_s, None
    ray_s = median(burst_seconds() for _ in range(3))
    yield "Ray's scheduler on 10,000 bundles, CPU seconds", ray_s, None
    loads = [carry(size, seconds, share_with_room) for size in sizes]
    for size, load in zip(sizes, loads, strict=True):
        yield f"{size:,} nodes and {size * BUNDLES_PER_NODE:,} bundles: rounds", load.rounds, None
        yield "  median round, seconds", load.median_s, ray_s / 2
        yield "  median round, CPU seconds", load.median_cpu_s, ray_s / 2
        yield "  slowest round, seconds", load.slowest_s, ray_s
        yield "  costliest round, CPU seconds", load.most_cpu_s, ray_s
        yield "  peak memory, MiB", load.peak_mib, 400
        yield "  failed health checks", load.failed_health_checks, 0
        yield "  slowest health check, seconds", load.slowest_health_s, None
        yield "  share of the GCS's time", load.gcs_share, 0.1
        yield "  share of a core", load.cpu_share, None
    (small, large), most = loads, 1.2 * sizes[1] / sizes[0]
    yield "Growth of the median round", large.median_s / small.median_s, most
    yield "Growth of its CPU time", large.median_cpu_s / small.median_cpu_s, most
    yield "Growth of memory", large.peak_mib / small.peak_mib, most


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs=2, type=int, default=(1000, 10_000))
    parser.add_argument("--seconds", type=float, default=60, help="under each load")
    parser.add_argument("--share-with-room", type=float, default=1.0, help="of the nodes")
    args = parser.parse_args()
    table, missed = Table("", "measured", "at most", "", box=None), False
    for name, value, most in figures(args.nodes, args.seconds, args.share_with_room):
        is_over = most is not None and value > most
        table.add_row(
            name, f"{value:.3g}", "" if most is None else f"{most:.3g}", "MISSED" * is_over
        )
        missed |= is_over
    Console(width=100).print(table)
    sys.exit(missed)


if __name__ == "__main__":
    main()
