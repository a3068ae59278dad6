"""How fast one shape's tasks have ended while others of it waited.

Tasks that the running ones will make room for within a small part of a boot need no new node.
Of the others, a new node runs several in turn, if they are shorter than its boot.
"""

from math import ceil

_PATIENCE_BOOTS = 0.2
_STALLED_AFTER = 3  # times that patience with none ending, and the tasks are not like the last
_MOST_IN_TURN = 4
_HALF_LIFE_S = 1800.0
_FEWEST_SIGHTINGS = 3
_LOAD_LAG_S = 3.0  # for which a task that has started may still show as waiting


class TaskPace:
    def __init__(self, now: float) -> None:
        self._at = self._started_at = self._progress_at = now
        self._waiting = 0
        self._running = 0.0
        self._running_s = self._ended = 0.0  # these fade
        self._sightings = 0

    def sample(self, now: float, waiting: int, running: float) -> None:
        kept = 0.5 ** ((now - self._at) / _HALF_LIFE_S)
        self._running_s, self._ended = self._running_s * kept, self._ended * kept
        # A start on new room is no sign that another task has ended.
        if not self._waiting or running > self._running + 0.5:
            self._started_at = self._progress_at = now
        elif now - self._started_at >= _LOAD_LAG_S:
            self._running_s += self._running * (now - self._at)
            if waiting < self._waiting:
                self._ended += self._waiting - waiting
                self._sightings, self._progress_at = self._sightings + 1, now
        self._at, self._waiting, self._running = now, waiting, running

    def worth_launching(self, boot_s: float) -> int:
        """How many of those that wait."""
        patience_s = _PATIENCE_BOOTS * boot_s
        is_stalled = self._at - self._progress_at > _STALLED_AFTER * patience_s
        if is_stalled or self._sightings < _FEWEST_SIGHTINGS or not self._running_s:
            return self._waiting
        ends_per_s = self._ended / self._running_s  # on one task's room
        later = max(0, self._waiting - round(self._running * patience_s * ends_per_s))
        return ceil(later / min(max(1.0, boot_s * ends_per_s), _MOST_IN_TURN))
