"""What a workflow has finished, kept until it ends, so that the same command resumes it."""

import hashlib
import os

from msgspec import Struct

from vralphy.journal.store import Journal
from vralphy.masking import mask


class Entry(Struct):
    value: str = ""
    error: str | None = None
    landing: bool = False  # it counts only if its commit was made
    head: str | None = None  # it counts only while the branch holds this commit


def chain_key(*parts: object) -> str:
    """Each step's key is made from the key before it, so that after a changed step all is done afresh."""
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
