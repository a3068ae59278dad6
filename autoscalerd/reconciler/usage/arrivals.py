"""Which shapes of work keep having to wait for nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from heapq import nlargest

from autoscalerd.model.demand import Shape

_HALF_LIFE_S = 6 * 3600.0
_MOST_KEPT = 64
_MOST_SHOWN = 12
_FEWEST_TIMES = 3  # one burst says nothing of what comes next


@dataclass(slots=True)
class _Seen:
    bundles: float = 0.0
    at: float = 0.0
    times: int = 0  # that it began to wait

    def bundles_at(self, now: float) -> float:
        return float(self.bundles * 0.5 ** ((now - self.at) / _HALF_LIFE_S))


class Arrivals:
    def __init__(self) -> None:
        self._seen: dict[Shape, _Seen] = {}
        self._waiting: Mapping[Shape, int] = {}

    def observe(self, waiting: Mapping[Shape, int], now: float) -> bool:
        """Whether any has arrived."""
        before, self._waiting = self._waiting, dict(waiting)
        risen = {s: rise for s, n in waiting.items() if (rise := n - before.get(s, 0)) > 0}
        for shape, rise in risen.items():
            seen = self._seen.setdefault(shape, _Seen(at=now))
            seen.bundles, seen.at = seen.bundles_at(now) + rise, now
            seen.times += shape not in before
        if len(self._seen) > 2 * _MOST_KEPT:
            kept = nlargest(_MOST_KEPT, self._seen.items(), lambda e: e[1].bundles_at(now))
            self._seen = dict(kept)
        return bool(risen)

    def usual(self, now: float) -> tuple[tuple[Shape, float], ...]:
        if all(seen.times < _FEWEST_TIMES for seen in self._seen.values()):
            return ()
        counts = ((shape, round(seen.bundles_at(now), 2)) for shape, seen in self._seen.items())
        return tuple(nlargest(_MOST_SHOWN, counts, key=lambda entry: entry[1]))
