"""What an attempt takes and gives. All of it is plain data that survives a round trip through JSON."""

import hashlib
from typing import Annotated, Literal

from msgspec import Meta, Struct

from vralphy.calls.replies import Line
from vralphy.engines.agents import Agent
from vralphy.gate.types import Red
from vralphy.plan.task import Task
from vralphy.settings.config import Config
from vralphy.tip.state import Patch, Tip

TaskOutcome = Literal["done", "progress", "blocked", "parked", "withdrawn", "answered", "failed", "waiting"]
# A task of the plan; the repair of a red gate; the text of `do` or `fuse`; a workflow's session or shell command.
Kind = Literal["task", "repair", "prompt", "session", "shell"]


class Merge(Struct, frozen=True, kw_only=True):
    """A merge that an engine has to finish."""

    commit: str  # that is being merged
    subject: str
    onto: Tip
    start: Tip  # what git has made of the two, with its conflict markers
    conflicts: tuple[str, ...]


class Assignment(Struct, frozen=True, kw_only=True):
    """A job, with all that stays the same from one attempt to the next."""

    kind: Kind
    task: Task
    source: str  # the task as the engine is shown it, or the shell command
    checks: tuple[str, ...] = ()
    may_change_tests: bool = False
    scope: tuple[str, ...] | None = None  # globs for all that it may change
    agent: Agent | None = None
    advice: str = ""  # goes at the end of each prompt
    failure: Red | None = None  # what a repair is for
    variables: dict[str, str] = {}  # for a shell command
    shown: str = ""  # that command, with its values in place
    failed_before: bool = False  # its check fails without its work
    engine: str = ""  # `engine` or `engine:model`, in place of the run's own
    closes: int | None = None  # the GitHub issue that the task came from
    merge: Merge | None = None
    may_answer: bool = False  # a job of the kind "prompt" may end with an answer in place of a change

    @property
    def key(self) -> str:
        """Tells the job from any other, so that only it goes on from its unfinished work. A command starts over."""
        if self.kind == "prompt" and self.source != self.task.label:  # the label is only the start of its text
            return f"{self.task.label} {hashlib.sha256(self.source.encode()).hexdigest()[:12]}"
        return "" if self.kind == "shell" else self.task.label


class RecoveryRound(Struct, frozen=True, kw_only=True):
    engine: str
    may_split: bool


class Wording(Struct, frozen=True, kw_only=True):
    """What the engine has said for the commit's message."""

    subject: str = ""
    summary: str = ""


class AttemptSpec(Struct, frozen=True, kw_only=True):
    assignment: Assignment
    settings: Config  # its limits are the attempt's allowance and deadline, where it runs on its own
    gate: tuple[str, ...] = ()
    number: int = 1
    failure: Red | None = None  # of the last attempt
    recovery: RecoveryRound | None = None
    has_work: bool = False  # the files hold the work of an earlier attempt or run
    had_code: bool = False  # an earlier attempt changed code, so taking that back is no success
    record: tuple[str, ...] = ()  # what the earlier turns said, and why they failed
    wording: Wording = Wording()  # of an earlier turn, which saw the whole task and not only a failure
    is_gate_slow: bool = False
    handed_in_by: str = ""  # the engine that has finished the work in an earlier run, so that no call is needed


class Proof(Struct, frozen=True, kw_only=True):
    """What the short runs have found about a change, and in the end what shows that it does its task."""

    kind: Literal["tests", "check", "review", "none"] = "none"
    tests: tuple[str, ...] = ()  # they fail without the change
    only_loading: bool = False
    broken: tuple[str, ...] = ()  # old tests that fail with it
    output: str = ""  # of those
    lost: tuple[str, ...] = ()  # the ways in which the suite shrinks
    rules: tuple[str, ...] = ()  # where it may switch off a rule of a linter or a type checker
    fixed: frozenset[str] = frozenset()  # the known failures that have passed twice
    is_due: bool = False  # it changes code, for a job that should have proof

    @property
    def is_lacking(self) -> bool:
        return self.is_due and self.kind == "none"


class Candidate(Struct, frozen=True, tag=True, kw_only=True):
    """Work that has passed the guards, as a commit on top of the base. A ref holds it until it lands."""

    patch: Patch
    subject: str
    commit: str = ""
    assignment: Assignment | None = None  # None for a change of vralphy's own, such as a revert
    outcome: TaskOutcome = "done"  # of its task, if it lands
    engine: str = ""
    first_gate: dict[str, str] = {}  # the commands that it brings to a project that has none
    first_setup: str = ""  # the set-up that goes with those
    has_code: bool = True
    left_out: tuple[str, ...] = ()  # if it has no code: new files that no commit will hold
    reason: str = ""  # why its task is blocked
    proof: Proof | None = None
    is_engines_subject: bool = False
    merges: str = ""  # its second parent
    reverts: tuple[str, ...] = ()  # the commits that it undoes
    summary: str = ""

    @property
    def checks(self) -> tuple[str, ...]:
        return self.assignment.checks if self.assignment and self.outcome != "blocked" else ()

    @property
    def may_change_tests(self) -> bool:
        return not self.assignment or self.assignment.may_change_tests

    @property
    def needs_proof(self) -> bool:
        """A workflow's step has no task to hold it against."""
        return bool(self.assignment and self.assignment.kind not in ("session", "shell"))

    @property
    def is_only_ticked(self) -> bool:
        return bool(self.assignment and self.assignment.kind == "task" and self.outcome == "done" and not self.has_code)

    @property
    def is_only_notes(self) -> bool:
        """Whether a job that is in no plan has changed nothing but the guide or the like. That may be all it asks."""
        return bool(self.assignment and self.assignment.kind == "prompt" and not self.has_code)

    @property
    def failed_before(self) -> bool:
        """Whether its check, or the gate that it repairs, is red without it."""
        job = self.assignment
        return bool(job and (job.kind == "repair" or (job.failed_before and self.outcome != "blocked")))

    @property
    def closes(self) -> int | None:
        return self.assignment.closes if self.assignment and self.outcome == "done" else None


class Ended(Struct, frozen=True, tag=True, kw_only=True):
    """The job is over with no code to land: blocked, split, withdrawn or answered."""

    outcome: TaskOutcome
    notes: Patch
    subject: str = ""
    reason: str = ""


class Diagnosis(Struct, frozen=True, kw_only=True):
    """The engine's answer in a recovery round."""

    diagnosis: str
    action: str
    decision: Literal["fix", "split", "prerequisite", "person"] = "fix"
    tasks: Annotated[list[Line], Meta(max_length=6)] = []
    question: str = ""


class AttemptResult(Struct, frozen=True, kw_only=True):
    result: Candidate | Ended | Red | None  # None if the diagnosis asks for a person or a split
    engine: str = ""
    answer: str = ""
    error: str = ""  # how a shell command failed
    spends_attempt: bool = True
    used_tools: bool = False
    has_code: bool = False
    is_final: bool = False  # if it is red, another attempt is not due
    is_blocked: bool = False  # the engine has marked its task as needing a person
    changed: bool = True  # in a recovery round: whether any file did
    diagnosis: Diagnosis | None = None
    wording: Wording = Wording()
