"""Compares `autoscalerd plan` with Ray's scheduler, and with a lower bound on cost.

python -m tests.benchmarks.planner [--seeds FIRST LAST] [FAMILY...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import geometric_mean, mean, median

import yaml
from rich.console import Console
from rich.table import Table

from tests.benchmarks.planner_bound import cost_bound
from tests.benchmarks.planner_cases import FAMILIES
from tests.benchmarks.planner_judge import cost, faults
from tests.benchmarks.ray_scheduler import ray_plan

# A child's peak memory starts at its parent's, so a small process in between does the measuring.
METER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)
COLUMNS = {
    "ms": ("ms", median),
    "Ray ms": ("ray_ms", median),
    "speed-up": ("speedup", median),
    "least": ("speedup", min),
    "cost/bound": ("to_bound", mean),
    "worst": ("to_bound", max),
    "cost/Ray": ("to_ray", mean),
    "worst ": ("to_ray", max),
    "no prices/Ray": ("blind_to_ray", mean),
    "MiB": ("mib", max),
}


def run_plan(config, state, folder, *options):
    """The plan's JSON, and the process's peak memory in MiB."""
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "state.json").write_text(json.dumps(state))
    command = [sys.executable, "-c", METER, sys.executable, "-m", "autoscalerd", "plan", *options]
    command += ["--config", "config.yaml", "--state", "state.json", "--format", "json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), int(done.stderr.split()[-1]) / 1024


def our_plan(case, folder, *, with_prices):
    config = case.config()
    if not with_prices:
        types = config["available_node_types"]
        config["available_node_types"] = {n: t | {"price_per_hour": None} for n, t in types.items()}
    plan, mib = run_plan(config, case.state(), folder)
    if found := faults(case, plan):
        sys.exit(f"the plan is invalid: {found[:3]}")
    return plan, mib


def measure(family, seed, folder):
    case = FAMILIES[family](Random(f"{family}/{seed}"))
    plan, mib = our_plan(case, folder, with_prices=True)
    ours = cost(case, plan["launch"])
    row = {"ms": plan["plan_seconds"] * 1000, "mib": mib}
    if bound := cost_bound(case):
        row["to_bound"] = ours / bound
    if case.run_peer:
        launch, seconds = ray_plan(case)
        row |= {"ray_ms": seconds * 1000, "speedup": seconds / plan["plan_seconds"]}
        if rays := cost(case, launch):
            blind, _ = our_plan(case, folder, with_prices=False)
            row |= {"to_ray": ours / rays, "blind_to_ray": cost(case, blind["launch"]) / rays}
    return row


def summarise(rows, key, combine):
    values = [row[key] for row in rows if key in row]
    if not values:
        return ""
    return f"{combine(values):.3f}" if "to_" in key else f"{combine(values):,.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 0), metavar=("FIRST", "LAST"))
    args = parser.parse_args()
    # HiGHS prints debug lines from C, so the report gets the real stdout to itself.
    report = Console(file=os.fdopen(os.dup(1), "w"), width=140)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    table, speedups = Table("family", *COLUMNS, box=None), []
    with tempfile.TemporaryDirectory() as folder:
        for family in args.families or FAMILIES:
            seeds = range(args.seeds[0], args.seeds[1] + 1)
            rows = [measure(family, seed, Path(folder)) for seed in seeds]
            table.add_row(family, *(summarise(rows, *column) for column in COLUMNS.values()))
            speedups += (r["speedup"] for r in rows if "speedup" in r and family != "everyday")
            print(f"{family} is done", file=sys.stderr)
    report.print(table)
    if speedups:
        report.print(f"Geometric mean speed-up, everyday aside: {geometric_mean(speedups):.0f}")


if __name__ == "__main__":
    main()
