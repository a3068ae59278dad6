"""The real daemon at scale, with a log pipe that nobody reads and ten busy HTTP clients.

python -m tests.benchmarks.outsiders [--nodes N] [--seconds S]

Exits 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import ExitStack

from tests.benchmarks.scale import repeat, stage
from tests.benchmarks.scale_cluster import BusyCluster
from tests.daemon.test_outsiders import full_pipe, ten_clients
from tests.support.daemon import Daemon


def reads(gcs):
    return gcs.calls["GetClusterResourceState"] + gcs.calls["GetClusterStatus"]


def watch(daemon, gcs, seconds):
    """Rounds a second, the slowest health check, and the checks that found it not in charge."""
    before = reads(gcs)
    checks = repeat(lambda: daemon.get("/healthz")[1], 0.1, time.monotonic() + seconds)
    rounds = reads(gcs) - before
    lapses = sum(not text or json.loads(text)["mode"] != "active" for text, _ in checks)
    return rounds / seconds, max(took for _, took in checks), lapses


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


def figures(size, seconds):
    """Each is a name, a value, and the most that it may be, if there is a target."""
    with stage() as (folder, gcs, cloud), full_pipe() as pipe, ExitStack() as exits:
        daemon = Daemon(folder, gcs.address, BusyCluster(gcs, cloud, size, 0).config)
        daemon.log_path.touch()
        command = [*daemon.command, "run", *daemon.arguments]
        daemon.process = subprocess.Popen(command, env=daemon.env, stderr=pipe)
        exits.callback(daemon.process.kill)
        daemon.wait_until_ready()
        yield "Rounds a second, alone", watch(daemon, gcs, seconds)[0], None
        with ten_clients(daemon):
            rounds, slowest_s, lapses = watch(daemon, gcs, seconds)
            yield "Rounds a second, with ten clients", rounds, None
            yield "Slowest health check, seconds", slowest_s, None
            yield "Health checks without the lease", lapses, 0
            yield "From a listed notice to its drain, seconds", time_a_notice(daemon, gcs, cloud), 2
            started = time.monotonic()
            assert daemon.stop() == 0
            yield "From SIGTERM to the exit, seconds", time.monotonic() - started, 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=30, help="alone, and with clients")
    args, missed = parser.parse_args(), False
    for name, value, most in figures(args.nodes, args.seconds):
        is_over = most is not None and value > most
        print(f"{name}: {value:.3g}{' MISSED' * is_over}", flush=True)
        missed |= is_over
    sys.exit(missed)


if __name__ == "__main__":
    main()
