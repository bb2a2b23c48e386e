"""What an attempt takes and gives. All of it is plain data that survives a round trip through JSON."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from vralphy.calls.replies import Line, refuse_secrets
from vralphy.engines.agents import Agent
from vralphy.gate.types import Red
from vralphy.project.config import Config
from vralphy.project.plan import Task
from vralphy.workspace.state import Patch, Tip

TaskOutcome = Literal["done", "progress", "blocked", "parked", "withdrawn", "answered", "failed"]
# A task of the plan; the repair of a red gate; the text of `do` or `fuse`; a workflow's session or shell command.
Kind = Literal["task", "repair", "prompt", "session", "shell"]


class Assignment(Struct, frozen=True):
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


class RecoveryRound(Struct, frozen=True):
    engine: str
    may_split: bool


class Wording(Struct, frozen=True):
    """What the engine has said for the commit's message."""

    subject: str = ""
    summary: str = ""


class AttemptSpec(Struct, frozen=True):
    assignment: Assignment
    base: Tip
    settings: Config  # its limits are the attempt's allowance and deadline, where it runs on its own
    gate: tuple[str, ...] = ()
    number: int = 1
    failure: Red | None = None  # of the last attempt
    recovery: RecoveryRound | None = None
    has_work: bool = False  # the files hold the work of an earlier attempt or run
    had_code: bool = False  # an earlier attempt changed code, so taking that back is no success
    gate_output: tuple[str, ...] = ()  # new files that a run of the tests leaves behind
    in_place: bool = False  # the gate may see files that are not in the commit
    record: tuple[str, ...] = ()  # what the earlier turns said, and why they failed
    wording: Wording = Wording()  # of an earlier turn, which saw the whole task and not only a failure
    is_gate_slow: bool = False


class Proof(Struct, frozen=True):
    kind: Literal["tests", "check", "review", "none"]
    tests: tuple[str, ...] = ()  # they fail without the change
    only_loading: bool = False
    broken: tuple[str, ...] = ()  # old tests that fail with it
    is_due: bool = False  # it changes code, for a job that should have proof

    @property
    def is_lacking(self) -> bool:
        return self.is_due and self.kind == "none"


class Candidate(Struct, frozen=True, tag=True):
    """Work that has passed the guards, as a commit on top of the base. A ref holds it until it lands."""

    commit: str
    patch: Patch
    subject: str
    outcome: TaskOutcome = "done"  # of its task, if it lands
    engine: str = ""
    checks: tuple[str, ...] = ()
    may_change_tests: bool = False
    scope: tuple[str, ...] | None = None
    first_gate: dict[str, str] = {}  # the commands that it brings to a project that has none
    outside: tuple[str, ...] = ()  # files that the task wrote outside git; listed only if a command may run in place
    has_code: bool = True
    reason: str = ""  # why its task is blocked
    needs_proof: bool = False  # a workflow's step has no task to hold it against
    failed_before: bool = False  # its check, or the gate that it repairs
    proof: Proof | None = None
    is_engines_subject: bool = False
    summary: str = ""
    closes: int | None = None


class Ended(Struct, frozen=True, tag=True):
    """The job is over with no code to land: blocked, split, withdrawn or answered."""

    outcome: TaskOutcome
    notes: Patch
    subject: str = ""
    reason: str = ""


class Diagnosis(Struct, frozen=True):
    """The engine's answer in a recovery round."""

    diagnosis: str
    action: str
    decision: Literal["fix", "split", "prerequisite", "person"] = "fix"
    tasks: Annotated[list[Line], Meta(max_length=6)] = []
    question: str = ""

    def __post_init__(self) -> None:
        refuse_secrets(self.diagnosis, self.question, *self.tasks)


class AttemptResult(Struct, frozen=True):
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
