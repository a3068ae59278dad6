"""The routes that answer from the ledger."""

from collections.abc import Awaitable, Callable
from zoneinfo import ZoneInfo

from aiohttp import web

from autoscalerd.ledger.database import DAY_S, LedgerError
from autoscalerd.ledger.holdings import MAX_NAME_LENGTH
from autoscalerd.ledger.ledger import Ledger
from autoscalerd.ledger.reports import Question
from autoscalerd.model.cost import LATEST_TIME
from autoscalerd.model.problems import UserError
from autoscalerd.web.pacing import Pacer
from autoscalerd.web.replies import bad_request, encode, json_reply, number, reply_in_pieces

_USUAL_PERIOD_S = 7 * DAY_S


def ledger_routes(ledger: Ledger, pacer: Pacer) -> list[web.RouteDef]:
    def route(path: str, ask: Callable[[Question], Awaitable[object]]) -> web.RouteDef:
        async def handler(request: web.Request) -> web.Response:
            question = _read_question(request, int(ledger.now()) + 1)

            async def answer() -> bytes:
                return encode(await ask(question))

            try:
                return reply_in_pieces(await pacer.wait_for((path, question), answer))
            except UserError as error:
                status = 503 if isinstance(error, LedgerError) else 400
                return json_reply({"error": str(error)}, status)

        return web.get(path, handler)

    return [route("/api/v1/cost", ledger.cost), route("/api/v1/work", ledger.work)]


def _read_question(request: web.Request, now: int) -> Question:
    until = number(request, "until", now, LATEST_TIME)
    since = number(request, "since", max(0, until - _USUAL_PERIOD_S), until)
    by, zone = request.query.get("by", "job"), request.query.get("time_zone", "UTC")
    if not (0 < len(by) <= MAX_NAME_LENGTH and by.isprintable()):
        raise bad_request("by must be job, type, market, day, hour or a key of the jobs' metadata")
    try:
        ZoneInfo(zone)
    except (LookupError, ValueError, OSError):
        raise bad_request("time_zone must be a name such as UTC or Europe/Paris") from None
    return Question(since, until, by, zone, number(request, "limit", 0) or None)
