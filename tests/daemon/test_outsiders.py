"""Whoever reads the log or calls the HTTP server cannot hold the daemon up."""

import fcntl
import os
import resource
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from autoscalerd.gcs import wire_pb2 as wire
from tests.support.daemon import Daemon
from tests.support.scenes import CPUS, aliyun_file, join_all, metric


@contextmanager
def full_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
    try:
        yield writing
    finally:
        os.close(reading)
        os.close(writing)


@contextmanager
def busy_clients(daemon, paths):
    done = threading.Event()

    def fetch(path):
        answers = 0
        while not done.is_set():
            with suppress(Exception):  # the daemon stops in the middle of a reply
                answers += daemon.get(path)[0] == 200
        return answers

    with ThreadPoolExecutor(len(paths)) as pool:
        clients = [pool.submit(fetch, path) for path in paths]
        try:
            yield
        finally:
            done.set()
    assert all(client.result() for client in clients)


def test_with_a_blocked_log_and_ten_clients_it_keeps_the_lease_drains_and_stops(
    tmp_path, gcs, cloud
):
    gcs.set_demand((CPUS, 2))
    daemon = Daemon(tmp_path, gcs.address, aliyun_file(cloud))
    daemon.patch("import autoscalerd.telemetry.log_queue as q; q.MAX_QUEUED_BYTES = 200")
    daemon.log_path.touch()
    with full_pipe() as pipe, ExitStack() as exits:
        command = [*daemon.command, "run", *daemon.arguments]
        daemon.process = subprocess.Popen(command, env=daemon.env, stderr=pipe)
        exits.callback(daemon.process.kill)
        daemon.wait_until_ready()
        with busy_clients(daemon, ["/metrics", "/api/v1/status"] * 5):
            daemon.wait_for(lambda: len(cloud.vms) == 2)
            join_all(cloud, gcs)
            daemon.wait_for(lambda: len(daemon.nodes("running")) == 2)
            reclaimed = next(iter(cloud.vms))
            cloud.reclaim(reclaimed)
            daemon.wait_for(lambda: (reclaimed, wire.DRAIN_NODE_REASON_PREEMPTION) in gcs.drains)
            leases = {key: value for key, value in gcs.kv.items() if b"lease" in key[1]}
            daemon.wait_for(lambda: any(gcs.kv[key] != leases[key] for key in leases), "a renewal")
            assert daemon.status()["health"]["mode"] == "active"
            assert metric(daemon, "autoscalerd_log_lines_dropped_total") > 0
            assert daemon.stop() == 0


def test_silent_connections_and_nonsense_leave_it_healthy_and_the_log_quiet(tmp_path, gcs, cloud):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    daemon = Daemon(tmp_path, gcs.address, aliyun_file(cloud))
    daemon.patch("import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (1024, 1024))")
    address = ("127.0.0.1", int(daemon.url.rpartition(":")[2]))
    with daemon, ExitStack() as connections:
        daemon.wait_until_ready()
        for _ in range(1100):
            connections.enter_context(socket.create_connection(address, 30))
        for nonsense in (b"\x16\x03\x01 hello\r\n\r\n", b"GET /" + b"a" * 20_000):
            with socket.create_connection(address, 30) as client:
                client.sendall(nonsense)
                assert b" 400 " in client.recv(100)
        assert daemon.get("/healthz")[0] == daemon.get("/metrics")[0] == 200
        assert daemon.stop() == 0
    assert '"error"' not in daemon.log()
    assert len(daemon.log()) < 5000
