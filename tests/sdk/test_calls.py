"""What the three calls share: blocking twins, timeouts, auth and errors."""

import asyncio
import socket

import pytest

from autoscalerd import sdk

CALLS = {
    "request_cluster_resources": ("RequestClusterResourceConstraint", [[]]),
    "get_cluster_status": ("GetClusterStatus", []),
    "get_cluster_resource_state": ("GetClusterResourceState", []),
}


@pytest.fixture(params=CALLS)
def name(request):
    return request.param


@pytest.fixture(params=["async", "blocking"])
def call(request, name):
    def make(address, **options):
        if request.param == "async":
            return asyncio.run(getattr(sdk, name)(address, *CALLS[name][1], **options))
        return getattr(sdk, f"{name}_sync")(address, *CALLS[name][1], **options)

    return make


def test_the_timeout_is_ten_seconds_unless_given(gcs, call, name):
    call(gcs.address)
    assert gcs.deadlines_s.keys() == {"GetClusterId", CALLS[name][0]}
    assert max(gcs.deadlines_s.values()) < 11  # gRPC rounds a deadline up
    call(gcs.address, timeout=600)
    assert min(gcs.deadlines_s.values()) > 300


@pytest.mark.parametrize("while_connecting", [True, False])
def test_a_silent_head_times_out(gcs, call, name, while_connecting):
    gcs.unanswered = {"GetClusterId" if while_connecting else CALLS[name][0]}
    with pytest.raises(sdk.GcsError, match=r"no answer in 0\.1 s"):
        call(gcs.address, timeout=0.1)


def test_a_head_that_is_down_is_named(call):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(sdk.GcsError, match=f"cannot reach the GCS at {address}"):
            call(address)


def test_rays_variables_give_the_token(gcs, call, name, monkeypatch):
    gcs.token = "right"
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    with pytest.raises(sdk.GcsError, match="refused our auth token"):
        call(gcs.address)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "right")
    call(gcs.address)
    assert gcs.calls[CALLS[name][0]] == 1


def test_a_bad_address_or_timeout_is_refused(gcs, call):
    with pytest.raises(sdk.GcsError, match="give HOST:PORT"):
        call(f"http://{gcs.address}")
    for timeout in (0, -1, float("nan"), float("inf"), "5", None):
        with pytest.raises(ValueError, match="timeout must be a number of seconds"):
            call(gcs.address, timeout=timeout)
    assert not gcs.calls


async def test_a_blocking_twin_works_under_a_running_loop_as_in_a_notebook(gcs):
    assert sdk.get_cluster_resource_state_sync(gcs.address) == gcs.state
