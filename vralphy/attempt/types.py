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
# The kinds of job: a task of the plan, the repair of a red gate, the text given to `vralphy do` or `vralphy fuse`,
# and a workflow's engine session or shell command.
Kind = Literal["task", "repair", "prompt", "session", "shell"]


class Merge(Struct, frozen=True, kw_only=True):
    """A merge that an engine has to finish."""

    commit: str  # the commit that is being merged in
    subject: str
    onto: Tip
    start: Tip  # the result of git's own merge, with its conflict markers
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
    failure: Red | None = None  # the red gate that a repair has to fix
    variables: dict[str, str] = {}  # environment variables for a shell command
    shown: str = ""  # the shell command as the user sees it, with the variables' values filled in
    failed_before: bool = False  # the task's check or scenario failed before any work was done
    engine: str = ""  # `engine` or `engine:model`, in place of the run's own
    closes: int | None = None  # the GitHub issue that the task came from
    merge: Merge | None = None
    may_answer: bool = False  # a job of the kind "prompt" may end with an answer in place of a change

    @property
    def is_workflow_step(self) -> bool:
        return self.kind in ("session", "shell")

    @property
    def key(self) -> str:
        """The name under which the job's unfinished work is saved. Empty for a shell command, which never resumes."""
        if self.kind == "shell":
            return ""
        if self.kind == "prompt" and self.source != self.task.label:  # two prompts may start with the same label
            return f"{self.task.label} {hashlib.sha256(self.source.encode()).hexdigest()[:12]}"
        return self.task.label


class RecoveryRound(Struct, frozen=True, kw_only=True):
    """A turn after the ordinary attempts have failed, in which an engine diagnoses why."""

    engine: str
    may_split: bool


class Wording(Struct, frozen=True, kw_only=True):
    """The subject and the summary that the engine has proposed for the commit message."""

    subject: str = ""
    summary: str = ""


class AttemptSpec(Struct, frozen=True, kw_only=True):
    """The input of one attempt."""

    assignment: Assignment
    settings: Config  # an attempt that runs in a process of its own takes its budget and deadline from here
    gate: tuple[str, ...] = ()
    number: int = 1
    failure: Red | None = None  # of the last attempt
    recovery: RecoveryRound | None = None
    has_work: bool = False  # the files hold the work of an earlier attempt or run
    had_code: bool = False  # an earlier attempt changed code, so taking that back is no success
    record: tuple[str, ...] = ()  # what the earlier turns said, and why they failed
    wording: Wording = Wording()  # from an earlier turn, which saw the whole task and not only a failure
    is_gate_slow: bool = False
    finished_earlier_by: str = ""  # the engine that finished the work before it was saved; if set, no engine is called


class Proof(Struct, frozen=True, kw_only=True):
    """The evidence that a change does its task, and what extra test runs have found against the change."""

    kind: Literal["tests", "check", "review", "none"] = "none"
    tests: tuple[str, ...] = ()  # tests that pass with the change and fail without it
    only_loading: bool = False  # without the change those tests do not even load, which is weaker evidence
    broken: tuple[str, ...] = ()  # tests whose old versions fail on the new code
    output: str = ""  # the output of the `broken` tests
    lost: tuple[str, ...] = ()  # the ways in which the test suite shrinks
    rules: tuple[str, ...] = ()  # where the change may switch off a rule of a linter or a type checker
    fixed: frozenset[str] = frozenset()  # the known failures that have now passed twice
    is_due: bool = False  # proof is expected, since code has changed and the job is of a kind that needs proof

    @property
    def is_lacking(self) -> bool:
        return self.is_due and self.kind == "none"


class Candidate(Struct, frozen=True, tag=True, kw_only=True):
    """Work that has passed the guards, as a commit on no branch. A ref keeps it from `git gc` until it lands."""

    patch: Patch
    subject: str
    commit: str = ""
    assignment: Assignment | None = None  # None for a change of vralphy's own, such as a revert
    outcome: TaskOutcome = "done"  # of its task, if it lands
    engine: str = ""
    first_gate: dict[str, str] = {}  # the commands that it brings to a project that has none
    first_setup: str = ""  # the set-up command that goes with `first_gate`
    has_code: bool = True
    left_out: tuple[str, ...] = ()  # if it has no code: new files that no commit will hold
    reason: str = ""  # why its task is blocked
    proof: Proof | None = None
    is_engines_subject: bool = False
    merges: str = ""  # for a merge commit, the second parent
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
        """A workflow's session or command needs none, since there is no task to check it against."""
        return bool(self.assignment and not self.assignment.is_workflow_step)

    @property
    def is_only_ticked(self) -> bool:
        """Whether a task is marked as done with no change to the code."""
        return bool(self.assignment and self.assignment.kind == "task" and self.outcome == "done" and not self.has_code)

    @property
    def is_only_notes(self) -> bool:
        """Whether a prompt, such as that of `vralphy do`, has changed only the guide or other notes."""
        return bool(self.assignment and self.assignment.kind == "prompt" and not self.has_code)

    @property
    def failed_before(self) -> bool:
        """Whether the task's check, or the gate that is being repaired, fails without this work."""
        job = self.assignment
        if not job:
            return False
        return job.kind == "repair" or (job.failed_before and self.outcome != "blocked")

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
    """The output of one attempt."""

    result: Candidate | Ended | Red | None  # None if the diagnosis asks for a person or a split
    engine: str = ""
    answer: str = ""
    error: str = ""  # how a shell command failed
    spends_attempt: bool = True
    used_tools: bool = False
    has_code: bool = False
    is_final: bool = False  # a failure gets no further attempt
    is_blocked: bool = False  # the engine has marked its task as needing a person
    changed: bool = True  # false only for a recovery round that changed no file
    diagnosis: Diagnosis | None = None
    wording: Wording = Wording()
