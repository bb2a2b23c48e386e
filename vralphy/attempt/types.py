"""A wish to commit, where it goes, and its refusal."""

from dataclasses import dataclass
from typing import Protocol

from vralphy.workspace.workspace import Candidate


@dataclass(frozen=True)
class Red:
    reason: str
    output: str = ""


@dataclass(frozen=True)
class Proposal:
    """A commit that someone would like to make."""

    subject: str
    engine: str = ""
    checks: tuple[str, ...] = ()
    may_change_tests: bool = False
    scope: tuple[str, ...] | None = None  # globs for all that it may change
    trial: bool = False  # stop short of the commit
    existing: str = ""  # a descendant of the base to move to instead, if it has the gated tree


class Outlet(Protocol):
    """Takes a thread's green work, in place of a commit on the thread's own branch."""

    async def deliver(self, candidate: Candidate, proposal: Proposal) -> Red | None: ...

    def deliver_notes(self, subject: str) -> None: ...
