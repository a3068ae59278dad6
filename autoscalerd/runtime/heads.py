"""Remembers which Ray clusters have had our address, since only their workers are ours to end."""

from contextlib import suppress

from autoscalerd.runtime.journal import Journal, JournalError

_KEPT_IDS = 50


class HeadRecord:
    def __init__(self, address: str, journal: Journal) -> None:
        self._key = f"heads at {address}"
        self._journal = journal
        self._seen: list[str] = []  # oldest first
        self._stored: list[str] | None = None
        self._charge_key = f"in charge at {address}"
        self._stored_charge: bool | None = None

    @property
    def latest(self) -> str | None:
        return self._seen[-1] if self._seen else None

    @property
    def known(self) -> frozenset[str]:
        return frozenset(self._seen)

    @property
    def replaced(self) -> frozenset[str]:
        return frozenset(self._seen[:-1])

    def saw(self, cluster_id: str) -> None:
        self._seen = [*(other for other in self._seen if other != cluster_id), cluster_id]

    def was_in_charge(self) -> bool:
        """Whether this journal's daemon held the lease when it last heard from the head."""
        with suppress(JournalError):
            return bool(self._journal.note(self._charge_key))
        return False

    def set_in_charge(self, is_in_charge: bool) -> None:
        if is_in_charge != self._stored_charge:
            with suppress(JournalError):
                self._journal.write_note(self._charge_key, is_in_charge)
                self._stored_charge = is_in_charge

    def sync(self) -> None:
        """Merge with the journal's record. When that fails, the next call tries again."""
        if self._seen == self._stored:
            return
        with suppress(JournalError):
            if self._stored is None:
                self._stored = self._journal.note(self._key) or []
                self._seen = [*(i for i in self._stored if i not in self._seen), *self._seen]
            self._seen = self._seen[-_KEPT_IDS:]
            if self._seen != self._stored:
                self._journal.write_note(self._key, self._seen)
                self._stored = list(self._seen)
