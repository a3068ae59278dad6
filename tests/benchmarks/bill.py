"""The simulated bill of whole workloads, over that of Ray's own scheduler in the same simulation.

python -m tests.benchmarks.bill TRACES [--workloads NAME...] [--seeds N...] [--offerings FILE]

TRACES is a clone of github.com/alibaba/clusterdata, or a folder with three of its files. With
--offerings, a catalog as `autoscalerd offerings` writes it, `requirements` and spot are run too.
Exits 1 if a task is interrupted.
"""

import argparse
import csv
import sys
import time
from pathlib import Path
from statistics import geometric_mean, mean
from tempfile import TemporaryDirectory

from autoscalerd.catalog.csv_file import read_offerings
from autoscalerd.telemetry.logs import configure_logging
from autoscalerd.whatif.candidates import prepare
from autoscalerd.whatif.runner import simulate
from autoscalerd.whatif.workload import load_workload
from tests.benchmarks.bill_workloads import CASES, CREDIT
from tests.benchmarks.simulated_ray import UnderRay
from tests.support.documents import settings_from_document

SETUPS = ("ray", "default", "consolidate", "requirements", "spot")
# A fifth of the spot nodes is taken back every six hours, and spot is then out for ten minutes.
SPOT_OUTAGE = "- {{markets: [spot], at: {0}m, until: {1}m, preempts: 0.2}}\n"


def load(case):
    minutes = range(180, case.days * 1440, 360)
    outages = "".join(SPOT_OUTAGE.format(at, at + 10) for at in minutes)
    with TemporaryDirectory() as name:
        path = Path(name, "work.yaml")
        header = f"version: 1\nlength: {case.days}d\nboot: 90s\ntrace: trace.csv\noutages:\n"
        path.write_text(header + outages)
        with path.with_name("trace.csv").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(("start_s", "duration_s", "kind", "job", "CPU", "GPU", "memory"))
            for t in case.tasks:
                memory = round(t.gib * 2**30)
                rows.writerow(
                    (t.start_s, t.end_s - t.start_s, t.kind, t.job, t.cpus, t.gpus, memory)
                )
        return load_workload(path)[0]


def any_type(case, markets):
    """Any current x86 type of 4 CPUs or more, and the same model of GPU."""
    wanted = {"cpus": {"min": 4}, "arch": ["x86_64"], "market": markets}
    types = {"plain": {"requirements": wanted}}
    if any(task.gpus for task in case.tasks):
        types["gpu"] = {"requirements": wanted | {"gpus": {"min": 1}, "accelerator": ["A10G"]}}
    return types


def run(setup, case, workload, offerings):
    markets = {"requirements": ["on-demand"], "spot": ["spot", "on-demand"]}.get(setup)
    config = {
        "cluster_name": "bill",
        "max_workers": 100_000,
        "provider": {"type": "process"},
        "available_node_types": any_type(case, markets) if markets else case.types,
        "autoscalerd": {"consolidate": setup not in ("ray", "default")},
    }
    candidate = prepare(setup, settings_from_document(config), workload, offerings)
    started = time.process_time()
    result = simulate(workload, candidate, trial=UnderRay if setup == "ray" else None)
    return result, time.process_time() - started


def report(name, setup, runs, rays):
    pairs = [(ours, ray) for (ours, _), (ray, _) in zip(runs, rays, strict=True)]
    ratio = geometric_mean(ours.nodes.cost / ray.nodes.cost for ours, ray in pairs)
    waits = [(ours.tasks.wait_s, ray.tasks.wait_s) for ours, ray in pairs]
    print(
        f"{name:9} {setup:12} {ratio:5.3f}"
        f"  wait mean {mean(ours.mean - ray.mean for ours, ray in waits):+6.1f} s"
        f"  p95 {mean(ours.p95 - ray.p95 for ours, ray in waits):+6.1f} s"
        f"  moved {mean(ours.tasks.moved for ours, _ in pairs):4.0f}"
        f"  interrupted {sum(ours.tasks.interrupted for ours, _ in pairs)}"
        f"  CPU {max(seconds for _, seconds in runs):4.1f} s"
        f"  bills {' '.join(f'{ours.nodes.cost:.2f}' for ours, _ in pairs)}",
        flush=True,
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--setups", nargs="+", choices=SETUPS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--offerings", type=Path)
    args = parser.parse_args()
    offerings = read_offerings(args.offerings) if args.offerings else None
    setups = dict.fromkeys(("ray", *(args.setups or SETUPS[: 5 if offerings else 3])))
    configure_logging("error")
    print(CREDIT)
    ratios, interrupted = {setup: [] for setup in setups}, 0
    for name in args.workloads:
        cases = [CASES[name](args.traces, seed) for seed in args.seeds]
        if not all(case.tasks for case in cases):
            parser.error(f"a seed is past the end of the trace of {name}")
        workloads, runs = list(map(load, cases)), {}
        for setup in setups:
            runs[setup] = [
                run(setup, *each, offerings) for each in zip(cases, workloads, strict=True)
            ]
            ratios[setup].append(report(name, setup, runs[setup], runs["ray"]))
            interrupted += sum(r.tasks.interrupted for r, _ in runs[setup] if setup != "spot")
    for setup, found in ratios.items():
        print(f"{'all':9} {setup:12} {geometric_mean(found):5.3f}")
    return int(interrupted > 0)


if __name__ == "__main__":
    sys.exit(main())
