"""The results of a workflow's finished steps. They are kept until it ends, so that an interrupted one can resume."""

import hashlib
import os

from msgspec import Struct

from vralphy.journal.store import Journal
from vralphy.masking import mask


class Entry(Struct):
    """The result of one step."""

    value: str = ""
    error: str | None = None
    landing: bool = False  # stored just before the step's commit, so it is valid only if that commit was made
    head: str | None = None  # the result is valid only while the branch contains this commit


def chain_key(*parts: object) -> str:
    """Hash the parts into a key. A step's key includes the previous key, so a changed step reruns all later ones."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


class StoredResults:
    def __init__(self, journal: Journal, identity: object, fresh: bool) -> None:
        self._journal = journal
        self._prefix = f"{journal.workflow_prefix}{chain_key(identity)}:"
        if fresh:
            self.clear()
        known = journal.get(f"{self._prefix}start", str)
        self.is_resumed = bool(known)
        self.start = known or os.urandom(12).hex()
        journal.put(f"{self._prefix}start", self.start)

    def get(self, key: str) -> Entry | None:
        return self._journal.get(self._prefix + key, Entry)

    def put(self, key: str, entry: Entry) -> None:
        """A result that holds a secret is not kept, so a resumed workflow does that step again."""
        if mask(entry.value) == entry.value:
            self._journal.put(self._prefix + key, entry)

    def clear(self) -> None:
        self._journal.drop(self._prefix)
