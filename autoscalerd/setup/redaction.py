"""Keeps secrets out of the report of a failed command."""

import re
from collections.abc import Iterable

_NAME = r"[\w.-]{0,60}(?:key|secret|token|passw(?:or)?d|credential)s?(?:_id)?"
_VALUE = r"""(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"';&|]+))"""
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""\b{_NAME}(?:=|["']: *){_VALUE}""",
        rf"(?:--{_NAME}|\baws_\w*(?:key|token)\w*|\bbearer|\bwandb login) +(?!-){_VALUE}",
        rf"\blogin\b[^\n;&|]* -p *{_VALUE}",
        rf"\b(?:echo|printf) +{_VALUE} *\|[^\n|]*--password-stdin",
        rf"\bcurl\b[^\n;&|]* (?:-u|--user) +{_VALUE}",
        r"://([^\s/]+)@",
        r"[?&](?:sig|signature|x-amz-signature|x-goog-signature)=([^\s&\"']+)",
    )
]
_SHORTEST_ELSEWHERE = 4  # hiding every `1` or `on` would garble the output
HIDDEN = "[hidden]"


class Redactor:
    """Hides what looks like a secret, and those of `commands` wherever they turn up."""

    def __init__(self, commands: Iterable[str], known: Iterable[str]) -> None:
        found = {m[m.lastindex or 0] for c in commands for p in _SECRETS for m in p.finditer(c)}
        values = {v for v in found if len(v) >= _SHORTEST_ELSEWHERE and not v.startswith("$")}
        self._values = sorted({*values, *filter(None, known)}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        for pattern in _SECRETS:
            text = pattern.sub(_hide_value, text)
        return text


def _hide_value(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]
