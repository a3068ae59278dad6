"""The real daemon at scale, with a log pipe that nobody reads, and one more trouble at a time.

python -m tests.benchmarks.outsiders [--nodes N] [--only plan|clients]

Exits 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from tests.benchmarks.scale import repeat, stage
from tests.benchmarks.scale_cluster import BusyCluster
from tests.daemon.test_outsiders import busy_clients, full_pipe
from tests.support.daemon import Daemon

WATCHED_S = 45
# Busy in Python, as a real plan is, so that it competes with the loop for the interpreter.
SLOW_PLANS = """
import os, time
from autoscalerd.daemon import planner_thread

def plan(*arguments, quickly=planner_thread.plan):
    ends_at = time.monotonic() + 70 * os.path.exists(os.path.expanduser("~/slow"))
    while time.monotonic() < ends_at:
        pass
    return quickly(*arguments)

planner_thread.plan = plan
"""


@contextmanager
def plans_of_70_s(daemon):
    (daemon.folder / "slow").touch()
    daemon.wait_for(lambda: "plan_slow" in daemon.problems(), "a slow plan", 300)
    yield


def ten_clients(daemon):
    return busy_clients(daemon, ["/metrics"] * 10)


TROUBLES = {"plan": plans_of_70_s, "clients": ten_clients}


def reads(gcs):
    return gcs.calls["GetClusterResourceState"] + gcs.calls["GetClusterStatus"]


def watch(daemon, gcs):
    """Rounds a second, the slowest health check, and the checks that found it not in charge."""
    before = reads(gcs)
    checks = repeat(lambda: daemon.get("/healthz")[1], 0.1, time.monotonic() + WATCHED_S)
    rounds = reads(gcs) - before
    lapses = sum(not is_in_charge(text) for text, _ in checks)
    return rounds / WATCHED_S, max(took for _, took in checks), lapses


def is_in_charge(answer):
    health = json.loads(answer or "{}")
    return health.get("mode") == "active" and health["ready"]


def time_a_notice(daemon, gcs, cloud):
    """From the end of the first list that shows it, since the cloud's pace is not ours."""
    reclaimed, describe, listed_at = next(iter(cloud.vms)), cloud.DescribeInstances, []
    seen = False

    def note_the_list(parameters):
        nonlocal seen
        reply = describe(parameters)
        seen = seen or "Recycling" in str(reply)
        if seen and not reply.get("NextToken"):
            listed_at.append(time.monotonic())
        return reply

    cloud.DescribeInstances = note_the_list
    cloud.reclaim(reclaimed)
    daemon.wait_for(lambda: reclaimed in dict(gcs.drains), "the drain", 300)
    return time.monotonic() - listed_at[0]


def figures(size, trouble):
    """Each is a name, a value, and the most that it may be, if there is a target."""
    with stage() as (folder, gcs, cloud), full_pipe() as pipe, ExitStack() as exits:
        daemon = Daemon(folder, gcs.address, BusyCluster(gcs, cloud, size, 0).config)
        daemon.log_path.touch()
        command = [*daemon.patch(SLOW_PLANS).command, "run", *daemon.arguments]
        daemon.process = subprocess.Popen(command, env=daemon.env, stderr=pipe)
        exits.callback(daemon.process.kill)
        daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, "the daemon to be ready", 300)
        with trouble(daemon):
            began, busy_before = time.monotonic(), gcs.busy_s
            rounds, slowest_s, lapses = watch(daemon, gcs)
            gcs_share = (gcs.busy_s - busy_before) / (time.monotonic() - began)
            yield "rounds a second", rounds, None
            yield "share of the GCS's time", gcs_share, 0.1
            yield "slowest health check, seconds", slowest_s, None
            yield "health checks without the lease", lapses, 0
            yield "from a listed notice to its drain, seconds", time_a_notice(daemon, gcs, cloud), 2
            started = time.monotonic()
            assert daemon.stop() == 0
            yield "from SIGTERM to the exit, seconds", time.monotonic() - started, 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--only", choices=TROUBLES)
    args, missed = parser.parse_args(), False
    for trouble in [args.only] if args.only else TROUBLES:
        for name, value, most in figures(args.nodes, TROUBLES[trouble]):
            is_over = most is not None and value > most
            print(f"{trouble}: {name}: {value:.3g}{' MISSED' * is_over}", flush=True)
            missed |= is_over
    sys.exit(missed)


if __name__ == "__main__":
    main()
