"""Times `autoscalerd plan` on legal but awkward problems, over Ray's scheduler on `burst`.

python -m tests.benchmarks.planner_awkward [--seed N] [PROBLEM...]
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path
from random import Random

from tests.benchmarks.planner import run_plan
from tests.benchmarks.planner_cases import GIB, Case, burst, demand, fleet, gang, node_types
from tests.benchmarks.ray_scheduler import ray_plan

FEW_WORKERS = 50


def tasks(count, resources):
    return {"request": {"resources_bundle": resources}, "count": count}


def generations(rng, count):
    """The usual 12 types in 6 zones, over and over at other prices."""
    return {
        f"{name}-{number}": kind | {"price_per_hour": round(kind["price_per_hour"] * rate, 4)}
        for number in range(count)
        for name, kind in node_types(rng, "abcdef").items()
        for rate in [rng.uniform(0.5, 1.2)]
    }


def uneven_fleet(rng, types, count):
    """Each node has an address of its own, and its own amount of room."""
    nodes = fleet(rng, types, count)
    for number, node in enumerate(nodes):
        size = types[node["ray_node_type_name"]]["resources"]
        address = {f"node:10.0.{number >> 8}.{number & 255}": 1}
        node["total_resources"] = size | address
        node["available_resources"] = {n: rng.randint(0, size[n]) for n in size} | address
    return nodes


def many_shapes(rng):
    memories = (rng.randint(GIB // 4, 8 * GIB) for _ in range(3_000))
    return Case(node_types(rng), requests=[tasks(1, {"CPU": 1, "memory": m}) for m in memories])


def many_types(rng):
    requests = demand(rng, 30, 2_000, zones="abcdef")
    return Case(generations(rng, 14), requests=requests, max_workers=FEW_WORKERS)


def many_groups(rng):
    groups = [gang(rng, number) for number in range(1_000)]
    return Case(generations(rng, 4), gangs=groups, max_workers=FEW_WORKERS)


def many_resources(rng):
    types, names = node_types(rng), [f"licence-{number}" for number in range(500)]
    for kind, name in product(types.values(), names):
        if rng.random() < 1 / 3:
            kind["resources"][name] = rng.randint(1, 8)
    requests = [tasks(10, {"CPU": 1, name: 1}) for name in names]
    return Case(types, uneven_fleet(rng, types, 200), requests)


def pinned(rng):
    types = node_types(rng)
    nodes = uneven_fleet(rng, types, 5_000)
    addresses = (n for node in nodes for n in node["total_resources"] if n.startswith("node:"))
    return Case(types, nodes, [tasks(1, {"CPU": 1, address: 0.001}) for address in addresses])


def uneven_room(rng):
    types = node_types(rng)
    return Case(types, uneven_fleet(rng, types, 10_000), demand(rng, 100, 200_000))


PROBLEMS = {
    problem.__name__: problem
    for problem in (many_shapes, many_types, many_groups, many_resources, pinned, uneven_room)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(PROBLEMS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    _, ray_s = ray_plan(burst(Random(args.seed)))
    print(f"Ray's scheduler took {ray_s:.2f} s for burst")
    for name in args.problems or PROBLEMS:
        case = PROBLEMS[name](Random(f"{name}/{args.seed}"))
        with tempfile.TemporaryDirectory() as folder:
            plan, mib = run_plan(case.config(), case.state(), Path(folder))
        unmet = sum(entry["count"] for entry in plan["unmet"])
        print(
            f"{name:15} {plan['plan_seconds'] / ray_s:5.2f} of that, {mib:4.0f} MiB,"
            f" {plan['launch_price_per_hour']:9.1f} an hour, {unmet} unmet"
        )


if __name__ == "__main__":
    main()
