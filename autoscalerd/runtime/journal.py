"""Launches in flight and recent decisions, in SQLite. Losing it costs only history."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import structlog
from pydantic import TypeAdapter, ValidationError

from autoscalerd.model.offering import Offering
from autoscalerd.model.problems import UserError
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import Event, EventKind
from autoscalerd.model.tags import Tags

log = structlog.get_logger()

# Format 2 has the same tables. Its rows may hold offerings and further reason codes, on which a
# reader of format 1 would discard the file.
FORMAT = 2
KEPT_EVENTS = 20_000
KEPT_LAUNCHES = 20_000  # settled ones, which say why a node was launched, and as what

_SCHEMA = f"""
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS launches (
    id INTEGER PRIMARY KEY, token TEXT UNIQUE NOT NULL, settled INTEGER NOT NULL, body TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class JournalError(UserError):
    """The journal cannot be used for now. The next call tries again."""


class JournalInUse(JournalError):
    """Another daemon has this state directory."""


class JournalTooNew(JournalError):
    """A later release wrote it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Intent:
    """A launch or a reuse, stored before the cloud hears of it."""

    token: str
    node_type: str
    count: int
    reason: Reason
    created_at: float  # Unix seconds
    zone: str = ""
    tags: Tags
    reuse: bool = False
    instance_ids: tuple[str, ...] = ()  # the ones to reuse, or what the cloud answered
    offering: Offering | None = None  # format 1 has none


_INTENT = TypeAdapter(Intent)
_EVENT = TypeAdapter(Event)
_UNREADABLE = Reason(Code.JOURNAL_FAILING, "this event is in the journal, and cannot be read")


class Journal:
    """Opens on first use, and holds the file locked from then on."""

    def __init__(self, path: Path | None) -> None:
        """With no path it lives in memory."""
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self.failure: JournalError | None = None  # since the last good write
        self._notes: dict[str, str] = {}  # written again if the file is set aside

    def note(self, key: str) -> Any:
        with self._transaction() as db:
            row = db.execute("SELECT body FROM notes WHERE key = ?", (key,)).fetchone()
        if row:
            with suppress(ValueError):
                value = json.loads(row[0])
                self._notes[key] = row[0]
                return value
        return None

    def write_note(self, key: str, value: object) -> None:
        with self._transaction(write=True) as db:
            db.execute("REPLACE INTO notes VALUES (?, ?)", (key, body := json.dumps(value)))
        self._notes[key] = body

    def write_intents(self, intents: Sequence[Intent]) -> None:
        with self._transaction(write=True) as db:
            db.executemany(
                "REPLACE INTO launches (token, settled, body) VALUES (?, 0, ?)",
                [(intent.token, json.dumps(asdict(intent))) for intent in intents],
            )

    def settle_intents(self, tokens: Sequence[str]) -> None:
        with self._transaction(write=True) as db:
            db.executemany("UPDATE launches SET settled = 1 WHERE token = ?", zip(tokens))
            db.execute(
                "DELETE FROM launches WHERE settled AND id <= (SELECT max(id) FROM launches) - ?",
                (KEPT_LAUNCHES,),
            )

    def open_intents(self) -> list[Intent]:
        with self._transaction() as db:
            rows = db.execute("SELECT body FROM launches WHERE NOT settled ORDER BY id")
            return _decode_intents(rows)

    def find_intent(self, token: str) -> Intent | None:
        with self._transaction() as db:
            rows = db.execute("SELECT body FROM launches WHERE token = ?", (token,))
            return next(iter(_decode_intents(rows)), None)

    def write_events(self, events: Sequence[Event]) -> None:
        with self._transaction(write=True) as db:
            db.executemany(
                "INSERT INTO events (body) VALUES (?)", [(json.dumps(asdict(e)),) for e in events]
            )
            db.execute(
                "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", (KEPT_EVENTS,)
            )

    def events(self, after: int | None, limit: int) -> list[Event]:
        order = "DESC" if after is None else "ASC"
        with self._transaction() as db:
            query = f"SELECT id, body FROM events WHERE id > ? ORDER BY id {order} LIMIT ?"
            rows = sorted(db.execute(query, (after or 0, limit)))
            return [_decode_event(number, body) for number, body in rows]

    def restore_if_removed(self) -> bool:
        """Whether the file had been deleted. Its contents are still open, and are written back."""
        if not (self._path and self._connection) or self._path.exists():
            return False
        removed, self._connection = self._connection, None
        with closing(removed), self._transaction(write=True) as db:
            removed.backup(db)
        return True

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._open()
            with self._connection:
                yield self._connection
        except JournalError as error:
            self.failure = error
            raise
        except (sqlite3.Error, OSError) as error:
            self.failure = self._explain(error)
            raise self.failure from error
        if write:
            self.failure = None

    def _explain(self, error: Exception) -> JournalError:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_BUSY:
            return JournalInUse(f"another autoscalerd is using {self._path}")
        lacks_a_table = code == sqlite3.SQLITE_ERROR and str(error).startswith("no such")
        if code in _CORRUPT or lacks_a_table:
            self._set_aside(error)
        return JournalError(f"the journal {self._path} cannot be used: {error}")

    def _open(self) -> sqlite3.Connection:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            return self._connect()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in _CORRUPT:
                raise
            self._set_aside(error)
            return self._connect()

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path or ":memory:", timeout=0)
        try:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise JournalTooNew(
                    f"the journal {self._path} has format {found}, and this release reads up to"
                    f" {FORMAT}. Upgrade autoscalerd, or give it another --state-dir."
                )
            _check_pages(db)
            db.executescript(_SCHEMA if found < FORMAT else "BEGIN EXCLUSIVE; COMMIT;")
            with db:
                db.executemany("INSERT OR IGNORE INTO notes VALUES (?, ?)", self._notes.items())
        except BaseException:
            db.close()
            raise
        return db

    def _set_aside(self, cause: Exception) -> None:
        self.close()
        if self._path and self._path.exists():
            names = (self._path.with_name(f"{self._path.name}.corrupt-{n}") for n in count(1))
            moved = self._path.rename(next(name for name in names if not name.exists()))
            log.warning("corrupt journal set aside", moved_to=str(moved), error=str(cause))


def _check_pages(db: sqlite3.Connection) -> None:
    with closing(db.execute("PRAGMA quick_check(1)")) as rows:
        (verdict,) = rows.fetchone()
    if verdict != "ok":
        error = sqlite3.DatabaseError(verdict)
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error


def _decode_intents(rows: Iterable[tuple[str]]) -> list[Intent]:
    """A row that cannot be read stays in the file. Its instances are still found by their tags."""
    intents = []
    for (body,) in rows:
        with suppress(ValidationError):
            intents.append(_INTENT.validate_json(body))
    return intents


def _decode_event(number: int, body: str) -> Event:
    try:
        return replace(_EVENT.validate_json(body), id=number)
    except ValidationError:
        return Event(0.0, EventKind.NOTICE, _UNREADABLE, id=number)
