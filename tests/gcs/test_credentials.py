"""The address, token and TLS settings, from Ray's variables."""

from contextlib import aclosing

import pytest

from autoscalerd.gcs.connection import Connection
from autoscalerd.gcs.credentials import resolve_address, tls_credentials
from autoscalerd.gcs.protocol import GcsError
from tests.support.fake_gcs import FakeGcs


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ray").mkdir()
    return tmp_path


async def token_sent_to(gcs):
    async with aclosing(Connection(gcs.address)) as connection:
        await connection.connect()
        return connection.token


async def test_tokens_are_looked_for_in_rays_order(home, monkeypatch):
    (home / ".ray/auth_token").write_text("at-home\n")
    (home / "named").write_text("in-a-file\n")
    with FakeGcs(token="at-home") as gcs:
        assert await token_sent_to(gcs) == "at-home"
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(home / "named"))
        gcs.token = "in-a-file"
        assert await token_sent_to(gcs) == "in-a-file"
        monkeypatch.setenv("RAY_AUTH_TOKEN", "in-a-variable")
        gcs.token = "in-a-variable"
        assert await token_sent_to(gcs) == "in-a-variable"


async def test_a_kubernetes_token_is_found_and_followed_as_it_rotates(home, monkeypatch):
    mounted = home / "mounted"
    monkeypatch.setattr("autoscalerd.gcs.credentials.KUBERNETES_TOKEN", str(mounted))
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_ENABLE_K8S_TOKEN_AUTH", "true")
    mounted.write_text("first")
    with FakeGcs(token="first") as gcs:
        async with aclosing(Connection(gcs.address)) as connection:
            await connection.connect()
            gcs.token = "second"
            mounted.write_text("second")
            assert await connection.kv_get(b"session", "session_name") == b"session_fake"


async def test_a_head_without_auth_is_sent_no_token(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "secret")
    with FakeGcs() as gcs:
        assert await token_sent_to(gcs) is None


@pytest.mark.parametrize(
    ("heads", "ours", "mode", "advice"),
    [
        ("right", "", "", "auth_token cannot be read"),
        ("right", "secret", "", "refused our auth token"),
        ("right", "secret\nand more", "", "one line of ASCII"),
        ("right", "secret-é", "token", "one line of ASCII"),
        ("right", "right", "disabled", "needs an auth token; unset RAY_AUTH_MODE"),
        (None, "secret", "token", "set RAY_AUTH_MODE=disabled"),
    ],
)
async def test_trouble_with_a_token_says_what_to_do(monkeypatch, heads, ours, mode, advice):
    monkeypatch.setenv("RAY_AUTH_TOKEN", ours)
    monkeypatch.setenv("RAY_AUTH_MODE", mode)
    with FakeGcs(token=heads) as gcs, pytest.raises(GcsError, match=advice) as caught:
        await token_sent_to(gcs)
    assert "secret" not in str(caught.value)


def test_tls_names_the_setting_or_file_that_is_missing(home, monkeypatch):
    monkeypatch.setenv("RAY_USE_TLS", "1")
    monkeypatch.setenv("RAY_TLS_CA_CERT", str(home / "ca.pem"))
    with pytest.raises(GcsError, match="RAY_TLS_SERVER_KEY and RAY_TLS_SERVER_CERT must be too"):
        tls_credentials()
    monkeypatch.setenv("RAY_TLS_SERVER_KEY", str(home / "key.pem"))
    monkeypatch.setenv("RAY_TLS_SERVER_CERT", str(home / "cert.pem"))
    with pytest.raises(GcsError, match=r"ca\.pem cannot be read"):
        tls_credentials()


def test_an_address_that_is_given_beats_rays_variable(monkeypatch):
    assert resolve_address(None) == resolve_address("auto") == "127.0.0.1:6379"
    monkeypatch.setenv("RAY_ADDRESS", "head:1234")
    assert resolve_address(None) == "head:1234"
    assert resolve_address("[::1]:6379") == "[::1]:6379"


@pytest.mark.parametrize("text", ["head", ":6379", "head:0", "head:70000", "ray://head:10001"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(GcsError, match="give HOST:PORT"):
        resolve_address(text)
