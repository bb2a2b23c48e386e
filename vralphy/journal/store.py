"""The journal's SQLite file: its schema and migrations, and all reading and writing of it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, cast

import msgspec

from vralphy.errors import BadFile
from vralphy.journal.events import Event
from vralphy.utf8 import to_bytes

T = TypeVar("T")
E = TypeVar("E", bound=Event)

# One entry per format version. Append; never edit.
MIGRATIONS = (
    (
        "CREATE TABLE runs (id TEXT PRIMARY KEY, project TEXT NOT NULL)",
        """CREATE TABLE events (
            id INTEGER PRIMARY KEY, run TEXT NOT NULL, event TEXT NOT NULL, data TEXT NOT NULL)""",
        "CREATE INDEX events_by_run ON events (run)",
        "CREATE INDEX events_by_kind ON events (run, event)",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT, project TEXT NOT NULL, task TEXT NOT NULL, text TEXT NOT NULL)""",
        "CREATE TABLE state (key TEXT PRIMARY KEY, data TEXT NOT NULL)",
    ),
    (  # Key unfinished work by project as well as by work tree. The project is that of the run which saved it.
        """INSERT INTO state
            SELECT name, json_group_object(task, json(entry)) FROM (
                SELECT work.key AS task, work.value AS entry, state.key || coalesce((
                    SELECT substr(project, instr(project, '/')) FROM events JOIN runs ON runs.id = events.run
                    WHERE event = 'saved' AND json_extract(events.data, '$.id') = json_extract(work.value, '$.saved')
                    ORDER BY events.id DESC), '/') AS name
                FROM state, json_each(state.data) AS work WHERE state.key GLOB 'unfinished:*')
            GROUP BY name""",
        "DELETE FROM state WHERE key GLOB 'unfinished:*' AND key NOT GLOB '*/'",
    ),
    (),  # Only locks out older vralphys, which look for the user's files in the checkpoint's row and could commit them.
    (  # Runs work in private checkouts. `workspace/upgrade.py` takes over what a stopped run left in the user's.
        """INSERT INTO state SELECT 'upgrade:' || key, data FROM state
            WHERE key GLOB 'checkpoint:*' OR key GLOB 'user_files:*' OR key GLOB 'worktrees:*'
                OR key GLOB 'branches:*' OR key GLOB 'unfinished:linked-*'""",
        """DELETE FROM state WHERE 'upgrade:' || key IN (SELECT key FROM state) AND key NOT GLOB 'branches:*'""",
        """UPDATE state SET data = (
            SELECT json_group_array(json_set(side.value, '$.published', json_extract(side.value, '$.origin')))
            FROM json_each(state.data) AS side) WHERE key GLOB 'branches:*'""",
        # A workflow's step is matched to its commit by title, and format 1 worded those in another way.
        """UPDATE state SET data = json_set(
                state.data, '$.landing', json('false'), '$.head', json_extract(events.data, '$.commit'))
            FROM events WHERE key GLOB 'workflow:*' AND json_extract(state.data, '$.landing') AND event = 'committed'
                AND json_extract(events.data, '$.task') LIKE '%[' || substr(key, -24, 6) || ']'""",
    ),
    (  # Work that awaits review is listed by spec. An older entry names none, so it becomes "*".
        """UPDATE state SET data = '["*"]' WHERE key GLOB 'unreviewed:*'""",
    ),
)
_DECODER = msgspec.json.Decoder(list[reduce(or_, Event.__subclasses__())])  # type: ignore[misc]


def to_json(value: object) -> str:
    # The standard encoder, since file names that are not UTF-8 hold lone surrogates.
    return json.dumps(msgspec.to_builtins(value))


def from_json(text: str | bytes, kind: type[T] | UnionType) -> T:
    return cast(T, msgspec.convert(json.loads(text), kind))


class Journal:
    """The events of one project, and the state that a later run needs in order to resume."""

    def __init__(self, folder: Path, project: str) -> None:
        self.path = folder / "journal.sqlite"
        self.project = project
        folder.mkdir(mode=0o700, exist_ok=True)
        with self._errors():
            self._db = sqlite3.connect(self.path, timeout=10, isolation_level=None)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            if self._version() != len(MIGRATIONS):
                self._migrate()

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _migrate(self) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if self._version() > len(MIGRATIONS):
                raise BadFile(self.path, None, "was written by a newer vralphy; upgrade")
            for migration in MIGRATIONS[self._version() :]:
                for statement in migration:
                    self._db.execute(statement)
            self._db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            is_locked = error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
            cure = "close the program that has it open for writing" if is_locked else "is the disk full or read-only?"
            raise BadFile(self.path, None, f"{error}; {cure}") from None
        except sqlite3.DatabaseError as error:
            raise BadFile(self.path, None, f"{error}; move it away to start a new one") from None

    def _query(self, sql: str, *values: object) -> list[Any]:
        with self._errors():
            return self._db.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self, kind: Literal["IMMEDIATE", "DEFERRED"] = "IMMEDIATE") -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        with self._db:
            self._query(f"BEGIN {kind}")
            yield

    def begin(self, run: str) -> None:
        self._query("INSERT INTO runs VALUES (?, ?)", run, self.project)

    def append(self, event: Event) -> None:
        sql = "INSERT INTO events (run, event, data) VALUES (?, ?, ?)"
        # `to_bytes` replaces lone surrogates, which msgspec's decoder could not read back.
        data = to_bytes(json.dumps(msgspec.to_builtins(event), ensure_ascii=False))
        self._query(sql, event.run, event.__struct_config__.tag, data.decode())

    def runs(self) -> list[str]:
        """Run ids, newest first."""
        sql = "SELECT id FROM runs WHERE project = ? ORDER BY rowid DESC"
        return [row[0] for row in self._query(sql, self.project)]

    def events(self, run: str, after: int = 0, without: tuple[type[Event], ...] = ()) -> tuple[list[Event], int]:
        """A run's events past a position, and the position after them."""
        tags = [kind.__struct_config__.tag for kind in without]
        others = f"event NOT IN ({','.join('?' * len(tags))})"
        sql = f"SELECT id, data FROM events WHERE run = ? AND id > ? AND {others} ORDER BY id"
        rows = self._query(sql, run, after, *tags)
        position = rows[-1][0] if rows else after
        return self._decode(row[1] for row in rows), position

    def position(self) -> int:
        return int(self._query("SELECT coalesce(max(id), 0) FROM events")[0][0])

    def every(self, kind: type[E]) -> list[E]:
        """This project's events of one kind, over all runs, oldest first."""
        ours = "run IN (SELECT id FROM runs WHERE project = ?)"
        sql = f"SELECT data FROM events INDEXED BY events_by_kind WHERE {ours} AND event = ? ORDER BY id"
        rows = self._query(sql, self.project, kind.__struct_config__.tag)
        return cast(list[E], self._decode(row[0] for row in rows))

    def last(self, run: str, *kinds: type[E]) -> E | None:
        """The run's latest event of any of these kinds."""
        sql = "SELECT id, data FROM events WHERE run = ? AND event = ? ORDER BY id DESC LIMIT 1"
        rows = [row for kind in kinds for row in self._query(sql, run, kind.__struct_config__.tag)]
        if not rows:
            return None
        _, newest = max(rows)
        return cast(E, self._decode([newest])[0])

    def _decode(self, documents: Iterable[str]) -> list[Event]:
        try:
            return cast(list[Event], _DECODER.decode(f"[{','.join(documents)}]"))
        except msgspec.DecodeError as error:
            raise BadFile(self.path, None, f"{error}; did a newer vralphy write it?") from None

    def leave_message(self, text: str, task: str = "") -> None:
        self._query("INSERT INTO messages (project, task, text) VALUES (?, ?, ?)", self.project, task, text)

    def messages(self, task: str = "") -> dict[int, str]:
        """The user's messages for this task and those for any task, by id."""
        sql = "SELECT id, text FROM messages WHERE project = ? AND task IN ('', ?) ORDER BY id"
        return dict(self._query(sql, self.project, task))

    def drop_message(self, number: int) -> None:
        self._query("DELETE FROM messages WHERE id = ?", number)

    def get(self, key: str, kind: type[T]) -> T | None:
        rows = self._query("SELECT data FROM state WHERE key = ?", key)
        return from_json(rows[0][0], kind) if rows else None

    def keys(self, prefix: str) -> list[str]:
        return [row[0] for row in self._query("SELECT key FROM state WHERE substr(key, 1, ?) = ?", len(prefix), prefix)]

    def put(self, key: str, value: object) -> None:
        """Store a value, or drop it if it is None."""
        if value is None:
            self._query("DELETE FROM state WHERE key = ?", key)
        else:
            self._query("REPLACE INTO state VALUES (?, ?)", key, to_json(value))

    @property
    def workflow_prefix(self) -> str:
        return f"workflow:{self.project}:"

    def drop(self, prefix: str) -> None:
        """Drop every value whose key starts with `prefix`."""
        self._query("DELETE FROM state WHERE substr(key, 1, ?) = ?", len(prefix), prefix)

    def forget(self) -> None:
        """Drop this project's runs."""
        ours = "SELECT id FROM runs WHERE project = ?"
        self._query(f"DELETE FROM events WHERE run IN ({ours})", self.project)
        self._query("DELETE FROM runs WHERE project = ?", self.project)
        self._query("DELETE FROM messages WHERE project = ?", self.project)
        self.drop(self.workflow_prefix)
        self._query("VACUUM")

    def close(self) -> None:
        self._db.close()
