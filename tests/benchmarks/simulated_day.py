"""Times a simulated day of a busy cluster of about 1,000 nodes.

python -m tests.benchmarks.simulated_day [--nodes N] [--hours H] [--every-round]
"""

import argparse
import resource
import time

from autoscalerd.telemetry.logs import configure_logging
from autoscalerd.whatif.candidates import prepare
from autoscalerd.whatif.runner import simulate
from autoscalerd.whatif.workload import Workload
from tests.support.documents import settings_from_document

TARGET_S = 60
TYPES = {
    "small": {"resources": {"CPU": 8}, "price_per_hour": 0.38},
    "large": {"resources": {"CPU": 16}, "price_per_hour": 0.74},
    "gpu": {"resources": {"CPU": 8, "GPU": 1}, "price_per_hour": 1.2},
}


def busy_day(nodes, hours):
    """Work arrives all day, so that there is no quiet spell to skip."""
    scale = nodes / 1070  # the mean size of the cluster at the rates below

    def job(resources, count, duration, **when):
        return {"resources": resources, "count": count, "duration": duration, **when}

    jobs = {
        "stream": job({"CPU": 2}, 20, ["20m", "60m"], per_hour=270 * scale),
        "wide": job({"CPU": 8}, 4, ["30m", "90m"], per_hour=100 * scale),
        "waves": job({"CPU": 4}, round(800 * scale), ["15m", "45m"], every="2h"),
        "inference": job({"CPU": 2, "GPU": 1}, 2, ["10m", "50m"], per_hour=100 * scale),
        "training": job({"GPU": 1}, 8, "2h", per_hour=4 * scale, placement_group="STRICT_SPREAD"),
    }
    outage = {"node_types": ["large"], "at": f"{hours / 2}h", "until": f"{hours / 2 + 1}h"}
    return Workload.model_validate(
        {
            "version": 1,
            "length": f"{hours}h",
            "boot": ["60s", "120s"],
            "jobs": jobs,
            "outages": [outage | {"preempts": 0.2}],
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--every-round", action="store_true", help="one a second, to compare")
    options = parser.parse_args()
    configure_logging("error")
    workload = busy_day(options.nodes, options.hours)
    cluster = {
        "cluster_name": "day",
        "provider": {"type": "process"},
        "available_node_types": TYPES,
    }
    tuning = {"poll_interval_s": 1} if options.every_round else {}
    cluster |= {"max_workers": 2 * options.nodes, "autoscalerd": tuning}
    settings = settings_from_document(cluster)

    started = time.process_time()
    result = simulate(workload, prepare("day", settings, workload), every_round=options.every_round)
    cpu_s = time.process_time() - started

    nodes, tasks = result.nodes, result.tasks
    mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"nodes: mean {nodes.node_hours / options.hours:,.0f}, peak {nodes.peak:,}")
    print(f"starts: {nodes.starts:,}; tasks: {tasks.arrived:,}; cost: {nodes.cost:,.2f}")
    print(f"{tasks.wait_s}; use: {result.use}")
    print(f"longest delay of a round: {result.longest_round_delay_s} s")
    print(f"CPU time: {cpu_s:.1f} s; peak memory: {mib:.0f} MiB")
    if options.nodes <= 1000 and options.hours <= 24 and not options.every_round:
        raise SystemExit(f"over the target of {TARGET_S} s" if cpu_s > TARGET_S else 0)


if __name__ == "__main__":
    main()
