import asyncio
import os
import signal
import socket
import tempfile
import time
from pathlib import Path

import pytest

from autoscalerd.daemon import systemd
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import Health, Mode
from tests.support.daemon import Daemon
from tests.support.scenes import CPUS, aliyun_file, join_all
from tests.support.waiting import wait_for


class NotifySocket:
    def __init__(self, receiver, address):
        self.address, self._receiver = address, receiver
        receiver.bind(address.replace("@", "\0", 1) if address[0] == "@" else address)
        receiver.setblocking(False)

    def read(self):
        lines = []
        while True:
            try:
                lines += self._receiver.recv(4096).decode().splitlines()
            except BlockingIOError:
                return lines

    def until(self, wanted):
        lines = []
        wait_for(
            lambda: lines.extend(self.read()) or wanted in lines, wanted, details=lines.__str__
        )
        return lines


@pytest.fixture
def receiver():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        yield receiver


@pytest.fixture
def manager(receiver):
    with tempfile.TemporaryDirectory() as folder:  # pytest's paths are too long for a socket
        yield NotifySocket(receiver, str(Path(folder, "notify")))


def test_systemd_hears_of_the_start_a_reload_and_a_stop_that_leaves_the_workers(
    tmp_path, gcs, cloud, manager
):
    gcs.set_demand((CPUS, 2))
    env = {"NOTIFY_SOCKET": manager.address, "WATCHDOG_USEC": "4000000"}
    with Daemon(tmp_path, gcs.address, aliyun_file(cloud), env=env) as daemon:
        assert {"READY=1", "WATCHDOG=1"} <= set(manager.until("STATUS=active"))
        daemon.wait_for(lambda: len(cloud.vms) == 2)
        join_all(cloud, gcs)

        manager.read()
        before = time.monotonic()
        daemon.process.send_signal(signal.SIGHUP)
        lines = manager.until("READY=1")
        stamp = lines[lines.index("RELOADING=1") + 1].removeprefix("MONOTONIC_USEC=")
        assert before <= int(stamp) / 1e6 <= time.monotonic()

        assert daemon.stop() == 0
        assert "STOPPING=1" in manager.read()
    assert [vm.state for vm in cloud.vms.values()] == ["Running"] * 2
    assert not gcs.drains
    assert "Traceback" not in daemon.log()


async def test_the_watchdog_is_fed_only_when_the_loop_has_turned(manager, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", manager.address)
    monkeypatch.setenv("WATCHDOG_USEC", "4000")
    trouble = [Reason(Code.CONFIG_REJECTED, "first\nWATCHDOG=1")]
    rounds = iter([None, 1.0, 1.0, 1.0, 2.0, 2.0])

    def health():
        if (last_round_at := next(rounds, "no more")) == "no more":
            raise asyncio.CancelledError
        return Health(True, True, Mode.ACTIVE, last_round_at, problems=trouble)

    await asyncio.wait([asyncio.create_task(systemd.keep_informed(health))])
    assert manager.read() == ["STATUS=active; first WATCHDOG=1", "WATCHDOG=1", "WATCHDOG=1"]


def test_the_socket_may_have_an_abstract_name(receiver, monkeypatch):
    manager = NotifySocket(receiver, f"@autoscalerd-test-{os.getpid()}")
    monkeypatch.setenv("NOTIFY_SOCKET", manager.address)
    systemd.notify("READY=1")
    assert manager.read() == ["READY=1"]
