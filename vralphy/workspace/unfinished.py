"""Work that was cut short: where a crash would leave it, and the saves from which its task goes on."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from vralphy.journal.store import Journal
from vralphy.project.layout import Project
from vralphy.tip.side import Destination
from vralphy.tip.state import Tip

UNFINISHED_WORK = "unfinished work"


class InHand(Struct, kw_only=True):
    """What a private checkout holds. It is a file of its own, so that work is found even if the journal is lost."""

    top: str
    prefix: str
    tip: Tip  # the files differ from this by the job's work
    copied: set[str] = set()
    installed: set[str] = set()
    task: str = ""  # the job's label
    key: str = ""  # tells the job from any other; empty if its work is saved but never resumed
    attempt: int = 1
    is_engines: bool = False  # an engine or a command has been at the files, and they are its work
    staged: str = ""  # the tree of the work, while vralphy or a hook changes the files
    outcome: Literal["", "done", "progress", "blocked"] = ""  # once the work has landed


def in_hand_folder(project: Project, destination: Destination) -> Path:
    return destination.state_folder(project.git) / "in-hand"


class HandedIn(Struct, kw_only=True):
    """The rest of a finished piece of work that lacks only its review."""

    engine: str
    subject: str
    summary: str
    plan_before: str
    plan_after: str


class Unfinished(Struct):
    """Saved work that goes back into a checkout when its job comes up."""

    saved: int
    attempt: int
    handed_in: HandedIn | None = None


class UnfinishedWork:
    """One project's unfinished work, by job. The run's threads share it."""

    def __init__(self, journal: Journal, project: Project, destination: Destination | None = None) -> None:
        self._journal = journal
        self._key = f"unfinished:{project.key}"
        if destination and not destination.delivers:
            self._key += f":{destination.side}"

    def all(self) -> dict[str, Unfinished]:
        return self._journal.get(self._key, dict[str, Unfinished]) or {}

    def add(self, job: str, *, saved: int, attempt: int) -> None:
        # An entry that is there already is the whole work; this may be only the part that had been put back.
        self._journal.put(self._key, {job: Unfinished(saved=saved, attempt=attempt)} | self.all())

    def note_handed_in(self, job: str, handed_in: HandedIn) -> None:
        if job in (entries := self.all()):
            entries[job].handed_in = handed_in
            self._journal.put(self._key, entries)

    def drop(self, jobs: set[str]) -> None:
        if jobs & (entries := self.all()).keys():
            self._journal.put(self._key, {job: work for job, work in entries.items() if job not in jobs} or None)
