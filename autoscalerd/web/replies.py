"""Reads query parameters and writes JSON."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import fields

from aiohttp import web
from pydantic import ConfigDict, TypeAdapter
from pydantic_core import to_json

from autoscalerd.model.status import NodeStatus, Status

JSON = "application/json"
_LARGEST_NUMBER = 2**63 - 1  # SQLite's
_NODES_PER_CHUNK = 500
# Three times as quick as `encode`, which must find out the type of every value.
_NODES = TypeAdapter(list[NodeStatus], config=ConfigDict(defer_build=True))


def encode(value: object) -> bytes:
    return to_json(value, inf_nan_mode="null", fallback=dict)


def json_reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type=JSON)


def reply_in_pieces(pieces: Sequence[bytes], content_type: str = JSON) -> web.Response:
    """Each piece is sent when the client has taken the last, so clients share one copy."""

    async def one_by_one() -> AsyncIterator[bytes]:
        for piece in pieces:
            yield piece

    body = pieces[0] if len(pieces) == 1 else one_by_one()
    return web.Response(body=body, headers={"Content-Type": content_type})


def status_pieces(status: Status) -> Iterator[bytes]:
    """In pieces, so that a large cluster does not hold up the loop."""
    rest = {f.name: getattr(status, f.name) for f in fields(status) if f.name != "nodes"}
    yield encode(rest)[:-1] + b',"nodes":['
    for start in range(0, len(status.nodes), _NODES_PER_CHUNK):
        rows = _NODES.dump_json(list(status.nodes[start : start + _NODES_PER_CHUNK]))[1:-1]
        yield b"," + rows if start else rows
    yield b"]}"


def bad_request(message: str) -> web.HTTPBadRequest:
    return web.HTTPBadRequest(text=encode({"error": message}).decode(), content_type=JSON)


def number(request: web.Request, name: str, default: int, most: int = _LARGEST_NUMBER) -> int:
    try:
        value = int(request.query.get(name, default))
    except ValueError:
        value = -1
    if not 0 <= value <= most:
        raise bad_request(f"{name} must be a whole number from 0 to {most}")
    return value
