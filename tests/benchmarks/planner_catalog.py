"""Plans for types with requirements, on a generated catalog or on a CSV of offerings.

python -m tests.benchmarks.planner_catalog [--seed N] [--zones N] [--offerings FILE]
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random

from autoscalerd.catalog.csv_file import format_offerings, read_offerings
from autoscalerd.config.policy import build_policy
from autoscalerd.daemon.loading import load_checked
from autoscalerd.model.offering import CatalogEntry, Market
from autoscalerd.model.resources import to_quantities
from tests.benchmarks.planner import run_plan
from tests.benchmarks.planner_bound import cost_bound
from tests.benchmarks.planner_cases import Case, burst, cpus, demand
from tests.benchmarks.planner_judge import faults
from tests.benchmarks.ray_scheduler import ray_plan

SIZES = (2, 4, 8, 16, 32, 48, 64, 96, 128, 192)
GPUS = {"T4": 0.35, "A10G": 0.8, "A100": 3.2}  # the price of one
WORKLOADS = {
    "burst": lambda rng: cpus(rng.randint(9_000, 11_000)),
    "mixed_cpu": lambda rng: demand(rng, 15, 2_000, gpu_share=0),
    "mixed_gpu": lambda rng: demand(rng, 25, 2_000, gpu_share=0.3),
}


def generated_catalog(rng):
    """130 families of 10 sizes, in both markets. A family's price is linear in its size."""
    for number in range(130):
        gib, rate = rng.choice([2, 4, 8, 16]), rng.uniform(0.8, 1.5)
        model = rng.choice(list(GPUS)) if number % 10 == 0 else ""
        for size, market in product(SIZES, Market):
            gpus = min(8, -(-size // 16)) if model else 0
            price = rate * (size * (0.035 + 0.0035 * gib) + gpus * GPUS.get(model, 0))
            price *= rng.uniform(0.25, 0.6) if market is Market.SPOT else 1
            yield CatalogEntry(
                instance_type=f"f{number}.{size}",
                market=market,
                cpus=size,
                memory_gib=size * gib,
                gpus=gpus,
                accelerator=model,
                price_per_hour=round(price, 5),
            )


def over_zones(rng, entries, zones):
    """Spot prices differ by zone, and on-demand ones do not."""
    for entry, zone in product(entries, range(zones)):
        rate = rng.uniform(0.85, 1.15) if entry.market is Market.SPOT else 1
        yield replace(entry, zone=f"z{zone}", price_per_hour=round(entry.price_per_hour * rate, 5))


def case_of(requests, market, **keys):
    def kind(**requirements):
        requirements["market"] = [market]
        return {"requirements": requirements, "max_workers": 10**6, "node_config": {}, **keys}

    return Case({"cpu": kind(), "gpu": kind(gpus={"min": 1})}, requests=requests)


def as_plain_types(case, folder, entries):
    """Each offering as a type of its own, at the size that the planner is given."""
    settings = load_checked([folder / "config.yaml"]).settings
    policy = build_policy(settings, {}, 0, dict.fromkeys(case.types, entries))
    types = {
        (o.instance_type, o.zone): {
            "resources": to_quantities(o.resources),
            "labels": o.labels,
            "price_per_hour": o.price_per_hour,
        }
        for kind in policy.node_types
        if kind.has_requirements
        for o in kind.offerings
    }
    return replace(case, types=types)


def check(plain, plan):
    for row in (*plan["placements"], *plan["offerings"]):
        row["node_type"] = row["instance_type"], row["zone"]
    launch = {row["node_type"]: row["count"] for row in plan["offerings"]}
    if found := faults(plain, plan | {"launch": launch}):
        sys.exit(f"the plan is invalid: {found[:3]}")


def without_worse_types(plain):
    """The bound is the same without a type that costs more than a larger one, and far quicker."""
    kept = {}
    for name, kind in sorted(plain.types.items(), key=lambda pair: pair[1]["price_per_hour"]):
        size = kind["resources"]
        if not any(
            size.keys() == other["resources"].keys()
            and all(other["resources"][n] >= size[n] for n in size)
            for other in kept.values()
        ):
            kept[name] = kind
    return replace(plain, types=kept)


def largest_pool_share(plain, plan):
    """Of one type's CPUs."""
    pools, types = Counter(), Counter()
    for row in plan["offerings"]:
        size = plain.types[row["instance_type"], row["zone"]]["resources"]["CPU"] * row["count"]
        pools[row["node_type"], row["instance_type"], row["zone"]] += size
        types[row["node_type"]] += size
    return max(size / types[pool[0]] for pool, size in pools.items())


def measure(requests, entries, folder, ray_s, with_bound):
    def planned(case):
        plan, _ = run_plan(case.config(), case.state(), folder, "--offerings", "offerings.csv")
        plain = as_plain_types(case, folder, entries)
        share = largest_pool_share(plain, plan)
        check(plain, plan)
        return plain, plan["launch_price_per_hour"], plan["plan_seconds"] / ray_s, share

    plain, price, on_demand_time, _ = planned(case_of(requests, "on-demand"))
    _, unspread_price, _, _ = planned(case_of(requests, "spot", max_pool_share=1))
    _, spread_price, spread_time, share = planned(case_of(requests, "spot"))
    bound = (
        f", cost/bound {price / cost_bound(without_worse_types(plain)):.3f}" if with_bound else ""
    )
    return (
        f"on-demand: time/Ray {on_demand_time:.3f}{bound}; spot: time/Ray {spread_time:.3f},"
        f" largest pool {share:.2f}, cost over unspread {spread_price / unspread_price:.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--zones", type=int, default=6, help="0 leaves the zones as they are")
    parser.add_argument("--offerings", type=Path)
    parser.add_argument("--no-bound", action="store_true", help="the bound takes minutes")
    args = parser.parse_args()
    # HiGHS prints debug lines from C, so the report gets the real stdout to itself.
    report = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    rng = Random(args.seed)
    entries = read_offerings(args.offerings) if args.offerings else list(generated_catalog(rng))
    entries = list(over_zones(rng, entries, args.zones)) or entries
    _, ray_s = ray_plan(burst(rng))
    print(f"{len(entries):,} offerings. Ray's scheduler took {ray_s:.2f} s for burst", file=report)
    with tempfile.TemporaryDirectory() as name:
        Path(name, "offerings.csv").write_text(format_offerings(entries))
        for workload, make in WORKLOADS.items():
            requests = make(Random(f"{workload}/{args.seed}"))
            figures = measure(requests, entries, Path(name), ray_s, not args.no_bound)
            print(f"{workload:10} {figures}", file=report)


if __name__ == "__main__":
    main()
