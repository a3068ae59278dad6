"""Access by the current context of a kubeconfig file."""

import base64
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from autoscalerd.config.paths import local_path
from autoscalerd.files import read_bytes
from autoscalerd.providers.errors import Misconfigured
from autoscalerd.providers.kubernetes.access import Access, read_token, trusting


def kubeconfig_path() -> Path:
    first = os.environ.get("KUBECONFIG", "").split(os.pathsep)[0]
    return local_path(first or "~/.kube/config")


def from_kubeconfig(path: Path) -> Access:
    _, cluster, user = _current_context(path)
    if not cluster.get("server"):
        raise Misconfigured(f"the current context of {path} names no server")
    authority = cluster.get("certificate-authority-data")
    if not authority and (file := cluster.get("certificate-authority")):
        authority = str(path.parent / file)
    tls = trusting(authority)
    if user.keys() & {"client-certificate", "client-certificate-data"}:
        _present_certificate(tls, user, path)
    elif not user.keys() & {"token", "tokenFile"}:
        raise Misconfigured(
            f"the user in {path} needs a token or a client certificate; plugins are not run"
        )
    return Access(cluster["server"], tls, lambda: _token(path))


def current_namespace(path: Path) -> str:
    return str(_current_context(path)[0].get("namespace") or "")


def _token(path: Path) -> str:
    """Read afresh, since each login rewrites the file."""
    *_, user = _current_context(path)
    if file := user.get("tokenFile"):
        return read_token(path.parent / file)
    return str(user.get("token") or "")


def _current_context(path: Path) -> tuple[dict[str, Any], ...]:
    """The context, its cluster and its user."""
    try:
        config = yaml.safe_load(read_bytes(path))
        context = _named(config, "context", config["current-context"])
        cluster = _named(config, "cluster", context["cluster"])
        return context, cluster, _named(config, "user", context["user"])
    except OSError as error:
        raise Misconfigured(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        # The cause is left out, since a parser's message quotes the file.
        raise Misconfigured(f"{path} is not a kubeconfig with a current context") from None


def _named(config: dict[str, Any], kind: str, name: str) -> dict[str, Any]:
    return dict({entry["name"]: entry[kind] for entry in config[f"{kind}s"]}[name])


def _present_certificate(tls: ssl.SSLContext, user: dict[str, Any], path: Path) -> None:
    def content(key: str) -> bytes:
        data = user.get(f"{key}-data")
        return base64.b64decode(data) if data else read_bytes(path.parent / user[key])

    try:
        with _piped(content("client-certificate")) as chain, _piped(content("client-key")) as key:
            tls.load_cert_chain(chain, key, password="")
    except (OSError, KeyError, ValueError):
        raise Misconfigured(f"cannot load the client certificate and key of {path}") from None


@contextmanager
def _piped(content: bytes) -> Iterator[str]:
    """A path to read it from once. ssl takes only paths, and no folder may be writable."""
    reading, writing = os.pipe()
    try:
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            os.set_blocking(writing, False)  # what is too large for a pipe then fails to load
            pipe.write(content)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
