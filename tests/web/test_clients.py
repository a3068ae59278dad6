import asyncio
import time

import aiohttp
import pytest

from autoscalerd.web import connections
from autoscalerd.web.pacing import REST_PER_SECOND_OF_WORK, Pacer
from tests.web.sample import Source, sample_status
from tests.web.serving import serving


async def connect(url):
    return await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))


async def test_clients_that_wait_together_share_a_reply_and_a_later_one_gets_its_own():
    pacer, replies = Pacer(), iter([b"first", b"second"])

    def ask():
        return pacer.render("metrics", lambda: [next(replies)])

    assert await asyncio.gather(*(ask() for _ in range(10))) == [[b"first"]] * 10
    assert await ask() == [b"second"]


async def test_work_is_followed_by_rest_even_when_it_fails():
    pacer, work_s = Pacer(), 0.01

    def fail():
        end = time.thread_time() + work_s
        while time.thread_time() < end:
            pass
        raise ValueError

    started = time.monotonic()
    with pytest.raises(ValueError):
        await pacer.render("one", fail)
    assert await pacer.render("another", lambda: [b"ok"]) == [b"ok"]
    assert time.monotonic() - started >= REST_PER_SECOND_OF_WORK * work_s


async def test_a_connection_that_never_ends_its_request_is_closed(monkeypatch):
    monkeypatch.setattr(connections, "TIMEOUT_S", 0.05)
    async with serving(Source()) as url:
        reader, writer = await connect(url)
        writer.write(b"GET /metrics HTTP/1.1\r\n")
        assert await reader.read() == b""
        writer.close()


async def test_clients_that_never_read_their_replies_leave_room_for_health_checks(monkeypatch):
    monkeypatch.setattr(connections, "MAX_REQUESTS", 1)
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 3)
    source = Source(sample_status(1))
    source.current.nodes[0].detail = "x" * 40_000_000  # more than the kernel buffers
    async with serving(source) as url, aiohttp.ClientSession(url) as session:
        reader, writer = await connect(url)
        writer.write(b"GET /api/v1/status HTTP/1.1\r\nHost: here\r\n\r\n")
        await reader.readline()
        silent = [await connect(url) for _ in range(5)]
        async with session.get("/metrics") as reply:
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        async with session.get("/healthz") as reply:
            assert reply.status == 200
        assert await silent[0][0].read() == b""
        await reader.readexactly(40_000_000)
        for _, client in [*silent, (reader, writer)]:
            client.close()
