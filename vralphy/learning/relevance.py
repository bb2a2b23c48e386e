"""Choosing the playbook entries that a task's prompt gets."""

import re
import sqlite3
from collections.abc import Iterable

from vralphy.project.playbook import MAX_ENTRY_LENGTH, Entry

MAX_ENTRIES = 8
MAX_CHARACTERS = 1600
# Words so common in tasks and lessons that a match means nothing.
_STOP_WORDS = set(
    """the and for with that this from into when then than not never always before after are was
    has have its all any each every one can must should will you your use using add new make fix
    run get set task tasks spec specs file files check allow changes test tests src python pytest
    npm code implement support update create write first""".split()
)


class Index:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = [entry for entry in entries if not entry.retired]
        self._db = sqlite3.connect(":memory:")
        self._db.execute("CREATE VIRTUAL TABLE lessons USING fts5(text, tokenize = 'porter unicode61')")
        rows = enumerate(entry.text for entry in self._entries)
        self._db.executemany("INSERT INTO lessons (rowid, text) VALUES (?, ?)", rows)

    def relevant(self, task: str) -> list[Entry]:
        """The entries that best match the task, weighted by their votes, within a fixed size."""
        distinct_words = dict.fromkeys(re.findall(r"[^\W_]{3,}", task.lower()))
        words = [word for word in distinct_words if word not in _STOP_WORDS]
        if not words or not self._entries:
            return []
        query = " OR ".join(f'"{word}"' for word in words[:100])
        matches = self._db.execute("SELECT rowid, rank FROM lessons WHERE lessons MATCH ?", (query,))
        # A better match has a more negative rank.
        ranked = sorted(matches, key=lambda match: match[1] * self._entries[match[0]].weight)
        chosen = []
        room = MAX_CHARACTERS
        for row, _ in ranked[:MAX_ENTRIES]:
            entry = self._entries[row]
            room -= min(len(entry.text), MAX_ENTRY_LENGTH)
            if room >= 0:
                chosen.append(entry)
        return chosen

    def close(self) -> None:
        self._db.close()
