"""Records of work that was cut short: which checkout holds it, and from which save its job resumes."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from vralphy.journal.store import Journal
from vralphy.project.layout import Project
from vralphy.tip.side import Destination
from vralphy.tip.state import Tip

UNFINISHED_WORK = "unfinished work"


class InHand(Struct, kw_only=True):
    """The job that a private checkout holds. It is stored as a file, so that work is found even without the journal."""

    top: str
    prefix: str
    tip: Tip  # the files differ from this by the job's work
    copied: set[str] = set()
    installed: set[str] = set()
    task: str = ""  # the job's label
    key: str = ""  # tells the job from any other; empty if its work is saved but never resumed
    attempt: int = 1
    is_engines: bool = False  # an engine or a command has run here, so the changed files are its work
    staged: str = ""  # the tree that holds the work, while vralphy or a git hook may be changing the files
    outcome: Literal["", "done", "progress", "blocked"] = ""  # set once the work has landed


def in_hand_folder(project: Project, destination: Destination) -> Path:
    return destination.state_folder(project.git) / "in-hand"


class HandedIn(Struct, kw_only=True):
    """What is needed, besides the saved files, to resume finished work that lacks only its gate or its review."""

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

    def add(self, job: str, *, saved: int, attempt: int, handed_in: HandedIn | None = None) -> None:
        entry = Unfinished(saved=saved, attempt=attempt, handed_in=handed_in)
        # An existing entry wins. It has the whole work, while the new save may have only the part restored so far.
        self._journal.put(self._key, {job: entry} | self.all())

    def drop(self, jobs: set[str]) -> None:
        entries = self.all()
        if jobs & entries.keys():
            remaining = {job: work for job, work in entries.items() if job not in jobs}
            self._journal.put(self._key, remaining or None)
