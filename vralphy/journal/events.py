"""Every event. Names and fields are public: `--json` prints them and the journal stores them.

Add fields with a default; never rename or remove one.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

QueueState = Literal["waiting", "held", "gating", "green", "red", "left"]


class Event(Struct, tag_field="event", kw_only=True):
    """The fields that all events share. `Recorder.emit` fills them in."""

    run: str = ""
    time: float = 0.0
    task: str = ""  # the task's label: its id and title
    thread: str = ""  # the id of a parallel or fusion thread


class RunStarted(Event, tag="run_started"):
    command: str
    pid: int
    born: int = 0  # when that process started, in seconds after boot; it shows whether the pid was reused
    type: str = "base"  # the run's type in `vralphy threads`: base, long-running or zero-touch
    arguments: list[str] = []  # the command line, as typed


class Ready(Event, tag="ready"):
    """The start-up checks have passed."""

    engine: str
    model: str | None
    branch: str
    sandbox: bool
    deadline: float
    max_cost: float | None = None
    gate_jobs: int = 1  # 0 for "auto"
    inherited_cost: float | None = None  # what crashed runs have used of `max_cost`


class PlanRead(Event, tag="plan_read"):
    open: int
    done: int
    blocked: int


class TaskStarted(Event, tag="task_started"):
    iteration: int


class CallStarted(Event, tag="call_started"):
    phase: str
    engine: str
    model: str | None = None
    attempt: int = 0
    attempts: int = 0
    transcript: str = ""  # the prompt is beside it, ending in .prompt.md
    worker: str = ""  # the cluster's worker that runs the call; empty on this machine
    folder: str = ""  # the private checkout that holds the call's work


class Activity(Event, tag="activity"):
    """What the engine says or does. Shown, but stored only in the transcript."""

    tool: str  # empty for text
    text: str


class CallEnded(Event, tag="call_ended"):
    phase: str
    engine: str
    seconds: float
    tokens: int = 0
    cost: float | None = None
    failure: str | None = None
    message: str = ""
    worker: str = ""
    cost_estimated: bool = False  # the cost was worked out from tokens and list prices


class GateStarted(Event, tag="gate_started"):
    name: str
    command: str
    worker: str = ""


class GateEnded(Event, tag="gate_ended"):
    name: str
    command: str
    green: bool
    seconds: float
    status: str = ""
    tests: int | None = None
    output: str = ""  # the relevant part, when red
    transcript: str = ""
    clean: bool = False  # its checkout held none of the user's files beyond `[threads] copy`
    worker: str = ""


class Queued(Event, tag="queued"):
    """Where a thread's candidate stands in the merge train.

    It is `waiting` for one of the `gate.jobs`, or `held` behind a task that may not be overtaken. It is `gating` again
    whenever the work ahead of it changes. `green` and `red` count once that work has landed.
    """

    state: QueueState
    position: int = 0  # from 1; 0 outside the queue, as for a rival in best-of
    ahead: list[str] = []  # the tasks that it is gated on top of


class ProofRun(Event, tag="proof_run"):
    """A short run of a few tests or of a check. It gathers evidence about a change, and decides nothing by itself."""

    what: str
    result: str
    seconds: float


class Flaky(Event, tag="flaky"):
    tests: list[str]  # they failed, and then passed on the same code


class KnownFailures(Event, tag="known_failures"):
    count: int
    fixed: list[str] = []


class AttemptFailed(Event, tag="attempt_failed"):
    attempt: int
    reason: str
    detail: str = ""
    commit: str = ""  # of the work that failed, if it got as far as the gate; it is on no branch


class Committed(Event, tag="committed"):
    commit: str
    subject: str
    files: int = 0
    added: int = 0
    removed: int = 0
    created: list[str] = []  # the first few of the paths that it adds
    changed: list[str] = []
    proof: str = ""  # tests, check, review or none; empty for a commit that is no job's work
    tests: list[str] = []  # the first few of the tests that fail without this commit
    only_loading: bool = False  # those tests only failed to load
    summary: str = ""  # what changed and why, in the engine's words
    dependencies: list[str] = []  # the packages that it adds to a manifest


class Replayed(Event, tag="replayed"):
    """A commit that waited for delivery has been gated and made again, on top of the user's newer commits."""

    commit: str
    original: str


class TasksAdded(Event, tag="tasks_added"):
    """An engine or a review has added tasks to the plan, outside planning."""

    titles: list[str]


class Pushed(Event, tag="pushed"):
    remote: str
    ok: bool
    message: str = ""


class TaskEnded(Event, tag="task_ended"):
    """Work on a task has ended. `blocked` means that the engine asks for a person; `parked` that vralphy gave up.

    A workflow's step that changed no file is `answered`, or `failed`. A task that is `waiting` stays open, and goes
    on from its saved work.
    """

    outcome: Literal["done", "progress", "blocked", "parked", "withdrawn", "answered", "failed", "waiting"]
    attempts: int = 0
    reason: str = ""
    saved: int | None = None


class Saved(Event, tag="saved"):
    id: int
    reason: str


class Waiting(Event, tag="waiting"):
    until: float
    reason: str


class Paused(Event, tag="paused"):
    problem: str = ""  # why it could not resume


class Resumed(Event, tag="resumed"):
    pass


class Notice(Event, tag="notice"):
    kind: str
    text: str


class Recovered(Event, tag="recovery_round"):
    round: int
    engine: str
    thought: str
    action: str
    observation: str
    question: str = ""


class Advised(Event, tag="advised"):
    entries: dict[str, str]  # the playbook's entries in this task's prompts, by id


class Cause(Struct):
    category: str
    cause: str
    evidence: str


class Reflected(Event, tag="reflected"):
    about: str  # the run in which the task had its trouble
    summary: str
    causes: list[Cause]
    changes: list[str]  # what the retrospective changed in the playbook


class ScenarioResult(Struct, kw_only=True):
    name: str
    passed: bool
    status: str
    seconds: float
    output: str = ""
    evidence: list[str] = []  # the paths of the screenshots and other files that it has left


class Criterion(Struct):
    """One acceptance criterion of a spec, with the verdict on it."""

    criterion: str
    met: bool
    spec: str = ""
    file: str = ""
    test: str = ""
    task: str = ""  # what would close the gap
    problem: str = ""  # what the review thinks is wrong
    verdict: Literal["", "met", "not met", "not shown"] = ""  # "not shown" if no test or scenario covers it
    id: str = ""  # the id under which its scenarios are kept
    scenarios: list[ScenarioResult] = []
    mended: list[ScenarioResult] = []  # in a report: the failures that the run has fixed
    untried: str = ""  # why the accept call could not try it
    needs_person: str = ""  # why no task will fix it

    def __post_init__(self) -> None:
        self.verdict = self.verdict or ("met" if self.met else "not met")


class Reviewed(Event, tag="reviewed"):
    criteria: list[Criterion]


class ScenarioEnded(Event, tag="scenario_ended"):
    """A scenario has run on the tip, on a task's work, or on the commit from which the run started."""

    criterion: str
    result: ScenarioResult


class Tried(Event, tag="tried"):
    """The verdicts on the run's newest commit, once the scenarios have run on it."""

    criteria: list[Criterion]
    start: str = ""  # the command that starts the product


class ThreadStarted(Event, tag="thread_started"):
    type: str  # parallel or fusion
    engine: str


class ThreadReady(Event, tag="thread_ready"):
    """The thread has its checkout."""

    worktree: str


class ThreadEnded(Event, tag="thread_ended"):
    state: Literal["completed", "failed", "killed"]
    reason: str = ""
    saved: int | None = None
    created: list[str] = []
    changed: list[str] = []


class Score(Struct):
    """How one rival did in a best-of contest."""

    thread: str
    engine: str
    green: bool
    attempts: int = 0
    lines: int = 0
    passes: int = 0  # how often it passed the rivals' tests
    of: int = 0  # how often those were run on it
    saved: int | None = None
    won: bool = False


class Scored(Event, tag="scored"):
    strategy: str
    scores: list[Score]  # the best first
    reason: str = ""  # why the judge chose the winner


class Traced(Event, tag="traced"):
    file: str
    line: int
    kind: str  # step, reused, binding, branch, pass, call or error
    text: str


class WorkflowEnded(Event, tag="workflow_ended"):
    outputs: dict[str, Any]  # text, lists and records; `result`, if the program names none


class RunEnded(Event, tag="run_ended"):
    code: int
    reason: str
    seconds: float = 0.0
    done: int = 0
    commits: int = 0
    tokens: int = 0
    cost: float | None = None
    cost_complete: bool = True
    open: int = 0
    blocked: list[str] = []
    cost_estimated: bool = False
    dropped: list[str] = []  # the plan's tasks that are not to be built
    proposed: list[str] = []  # the tasks that wait for the user's approval


Emit = Callable[[Event], None]
