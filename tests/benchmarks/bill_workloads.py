"""Five workloads, and the EC2 types that a careful user would list for each.

Three replay traces that Alibaba Group publishes for research in its Cluster Trace Program,
github.com/alibaba/clusterdata. None was recorded on Ray. A seed picks a later window of the trace.
"""

import csv
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from math import cos, inf, tau
from random import Random

DAY = 86_400
CREDIT = """Traces: Alibaba Cluster Trace Program, github.com/alibaba/clusterdata
  training  cluster-trace-gpu-v2023 (Weng et al., USENIX ATC 2023)
  serving   cluster-trace-gpu-v2025 (Yang et al., NSDI 2025)
  requests  cluster-trace-v2026-GenAI"""

# On demand in us-east-1, July 2026. For a family: GiB, and dollars an hour, for each CPU.
_FAMILIES = {"c6i": (2, 0.0425), "m6i": (4, 0.048), "r6i": (8, 0.063)}
_G5 = {4: (1, 1.006), 8: (1, 1.212), 16: (1, 1.624), 32: (1, 2.448)}  # by CPUs: GPUs and price
_G5 |= {48: (4, 5.672), 96: (4, 8.144), 192: (8, 16.288)}
_FOR_TASKS = 0.7  # of the memory; the rest is the object store's


@dataclass(frozen=True)
class Task:
    start_s: float
    end_s: float
    job: str
    cpus: float
    gib: float = 0
    gpus: float = 0
    kind: str = "task"


@dataclass(frozen=True)
class Case:
    days: int
    tasks: list[Task]
    types: dict[str, dict]


def ec2(**cpus_by_family):
    types = {}
    for family, sizes in cpus_by_family.items():
        for cpus in sizes:
            gib, each = _FAMILIES.get(family, (4, 0))
            gpus, price = _G5[cpus] if family == "g5" else (0, round(each * cpus, 4))
            resources = {"CPU": cpus, "memory": int(gib * cpus * _FOR_TASKS) * 2**30}
            types[f"{family}.{cpus // 4 if cpus > 4 else ''}xlarge"] = {
                "resources": resources | ({"GPU": gpus} if gpus else {}),
                "price_per_hour": price,
            }
    return types


def read_trace(folder, name, column):
    """The file of that name, or else any with that column, so that a renamed extract will do."""
    for path in (*folder.rglob(name), *sorted(folder.glob("*.csv"))):
        with path.open(newline="", encoding="utf-8-sig") as file:
            if column in ((reader := csv.DictReader(file)).fieldnames or ()):
                return list(reader)
    raise SystemExit(f"{folder} holds no {name}\n{CREDIT}")


def during(tasks, first_day, days):
    """What is running when the window opens arrives then."""
    opens, closes = first_day * DAY, (first_day + days) * DAY
    cut = (
        replace(t, start_s=max(t.start_s, opens) - opens, end_s=min(t.end_s, closes) - opens)
        for t in tasks
    )
    return [task for task in cut if task.end_s > task.start_s]


def training(folder, seed):
    """GPU and CPU jobs of a minute to days, many of them on a part of a GPU."""
    tasks = [
        Task(
            float(pod["scheduled_time"]),
            float(pod["deletion_time"]),
            pod["qos"],
            int(pod["cpu_milli"]) / 1000,
            round(gib, 1),
            int(pod["num_gpu"]) * int(pod["gpu_milli"]) / 1000,
        )
        for pod in read_trace(folder, "openb_pod_list_default.csv", "gpu_milli")
        if pod["scheduled_time"] and (gib := int(pod["memory_mib"]) / 1024) < 500
    ]
    types = ec2(g5=(8, 16, 32, 48, 96, 192), m6i=(16, 32, 64), r6i=(16, 32))
    return Case(3, during(tasks, 116 + 3 * seed, 3), types)


def serving(folder, seed):
    """The six services that change most. Replicas have an eighth of their size, GPUs a quarter."""
    replicas = [
        Task(
            float(row["scheduled_time"] or 0),
            float(row["deletion_time"] or inf),
            row["app_name"],
            int(row["cpu_request"]) / 8,
            float(row["memory_request"]) / 8,
            int(row["gpu_request"]) / 4,
            "replica",
        )
        for row in read_trace(folder, "disaggregated_DLRM_trace.csv", "app_name")
    ]
    replicas = during(replicas, 4 * seed, 4)
    counts = Counter(replica.job for replica in replicas)
    stops = Counter(replica.job for replica in replicas if replica.end_s < 4 * DAY)
    churn = sorted((-stops[job] / count, job) for job, count in counts.items() if count >= 15)
    chosen = {job for _, job in churn[:6]}
    types = ec2(g5=(8, 16, 48), m6i=(16, 32, 64), r6i=(16, 32, 64))
    return Case(4, [replica for replica in replicas if replica.job in chosen], types)


def requests(folder, seed):
    """Image generation, about half a minute each. One GPU and two CPUs each is our assumption."""
    tasks = []
    for row in read_trace(folder, "lora_request_trace.csv", "exec_time_seconds"):
        at = (datetime.fromisoformat(row["gmt_create"]) - datetime(2024, 11, 20)).total_seconds()
        took_s = float(row["exec_time_seconds"] or 0)
        tasks.append(Task(at, at + took_s, row["predict_type"], cpus=2, gpus=1))
    return Case(2, during(tasks, 2 * seed, 2), ec2(g5=(4, 48)))


def batch(folder, seed):
    """Synthetic: eight bursts with stragglers, over a trickle of small tasks."""
    rng, tasks = Random(seed), []
    for number in range(8):
        at, median_s = rng.uniform(0, 0.9 * DAY), rng.choice((60, 180, 600))
        cpus = rng.choice((1, 1, 2, 4))
        gib = cpus * rng.choice((1, 2, 5))
        for _ in range(rng.randint(200, 1200) // cpus):
            end_s = at + median_s * rng.lognormvariate(0, 0.8)
            tasks.append(Task(at, end_s, f"burst-{number}", cpus, gib))
    at = rng.expovariate(1 / 15)
    while at < DAY:
        tasks.append(Task(at, at + 90 * rng.lognormvariate(0, 1), "trickle", 1, 2))
        at += rng.expovariate(1 / 15)
    return Case(1, tasks, ec2(c6i=(8, 32), m6i=(8, 32, 64), r6i=(8, 32)))


def daily(folder, seed):
    """Synthetic: ten services that peak at different hours, and stop their newest replica first."""
    rng, tasks = Random(seed), []
    for number in range(10):
        cpus, gpus = rng.choice((1, 2, 2, 4)), rng.choice((0, 0, 0, 0.25, 0.5))
        gib = cpus * rng.choice((1, 2, 4))
        most, peak_s = rng.randint(6, 30), 3600 * rng.gauss(14, 3)
        running, drift = [], 0.0
        for tick in range(0, 2 * DAY, 600):
            drift = 0.8 * drift + rng.gauss(0, 0.06)
            share = 0.55 + 0.45 * cos(tau * (tick - peak_s) / DAY) + drift
            count, now = max(1, round(most * share)), tick + number
            tasks += (replace(replica, end_s=now) for replica in reversed(running[count:]))
            new = Task(now, inf, f"service-{number}", cpus, gib, gpus, "replica")
            running = (running + [new] * count)[:count]
        tasks += running
    return Case(2, during(tasks, 0, 2), ec2(g5=(8, 16, 48), c6i=(8, 32), m6i=(8, 32, 64)))


CASES = {case.__name__: case for case in (training, serving, requests, batch, daily)}
