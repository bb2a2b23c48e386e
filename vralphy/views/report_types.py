"""What a run's report holds. `report --json` prints it, so names and fields are public."""

from typing import Any

from msgspec import Struct, field

from vralphy.journal import events as ev

# The heading for each kind of item that only a person can settle, most urgent first.
NEEDS_A_PERSON = {
    "stopped": "The run did not finish",
    "unmerged": "Waiting to be merged",
    "blocked": "Blocked",
    "criterion": "Criteria that do not hold",
    "unanswered": "Waiting, with its work saved",
    "question": "Questions from the engine",
    "proposed": "Proposed tasks, which wait for your yes",
    "loose_ends": "Looks like open work, but is no task",
    "ungated": "Not gated",
    "in_place": "Gated with files that no commit holds",
    "not_verified": "The check against the specs",
    "gate_proposal": "Checks that are not in the gate",
    "user_files": "Your own files",
    "push": "Not pushed",
    "pull_request": "The pull request",
}
# The heading for each kind of item that is worth knowing, but needs no action.
NOTES = {
    "assumption": "Assumptions",
    "gate_grew": "Additions to the gate",
    "dependencies": "New dependencies",
    "added": "Tasks that the run added by itself",
    "unplanned": "Tasks that planning has dropped",
    "unproven": "Landed without proof",
    "check_failed": "Checks that a later commit broke",
    "no_change": "Closed without a code change",
    "spec_changed": "Specs changed during the run",
    "flaky": "Flaky passes",
    "tests_edited": "Edits to existing tests",
    "lint_rules": "Lint or type rules that may be switched off",
    "playbook": "Lessons that did harm",
    "left_out": "Left out of the commits",
    "denied": "Tools that the engine was denied",
    "task_hook": "Hooks that failed",
    "worker": "Workers that had trouble",
}
ACTION_HEADINGS = NEEDS_A_PERSON | NOTES
OTHER_WORK = "Start-up, planning, review"  # the name of the table's row for work that belongs to no task


class ActionItem(Struct):
    kind: str
    task: str
    text: str
    output: str = ""
    commands: dict[str, str] = {}  # what the user may want to do, and the shell command that does it
    is_note: bool = False  # true if the item needs no action

    def __post_init__(self) -> None:
        self.is_note = self.kind in NOTES


class Commit(Struct):
    id: str
    subject: str
    proof: str = ""
    tests: list[str] = []
    only_loading: bool = False
    summary: str = ""
    dependencies: list[str] = []


class Failure(Struct):
    reason: str
    output: str


class TaskRow(Struct):
    task: str
    outcome: str = "unfinished"  # or done, progress, blocked, parked, withdrawn, answered, failed, waiting
    commits: list[Commit] = []
    added: int = 0
    removed: int = 0
    attempts: int = 0  # engine calls that were judged
    seconds: float = 0.0  # spent in engine calls and in the gate
    tokens: int = 0
    cost: float | None = None
    failures: list[Failure] = []
    added_by_engine: bool = False
    workers: list[str] = []  # the cluster's workers on which this task's calls ran


class WorkerRow(Struct):
    calls: int = 0
    gates: int = 0  # Each command of the gate counts as one.


class Span(Struct, array_like=True):
    """One bar of the report's timeline."""

    # engine, green or red (a gate), proof (a short test run), queued, waiting, down (after a crash), or dropped (a gate
    # that was abandoned because the work ahead of it in the queue changed)
    kind: str
    start: float
    end: float
    label: str
    lane: int = 0  # one per checkout, shared by the threads that use it in turn; 0 is no thread


class Recoveries(Struct):
    """Totals for recovery: the extra rounds that a task gets once its ordinary attempts have failed."""

    tried: int = 0  # how many tasks went into recovery
    landed: int = 0  # how many of those ended as done
    rounds: int = 0
    cost: float | None = None


class GateLimit(Struct):
    jobs: int
    waited: float  # seconds in which at least one candidate waited for a gate
    better_jobs: int
    gain: float  # the most seconds that `better_jobs` would save


class RunReport(Struct):
    project: str
    runs: list[str]  # more than one if a run was resumed after a crash
    state: str
    code: int | None
    reason: str
    started: float
    ended: float
    branch: str = ""
    engines: list[str] = []
    done: int = 0
    blocked: int = 0
    open: int = 0
    commits: int = 0
    tokens: int = 0
    cost: float | None = None
    cost_complete: bool = True
    cost_estimated: bool = False
    max_cost: float | None = None
    red_attempts: int = 0
    waited: float = 0.0
    recoveries: Recoveries = field(default_factory=Recoveries)
    causes: dict[str, int] = {}  # this run's failure categories that recur, with their count over all runs
    criteria: list[ev.Criterion] = []  # the latest verdict on each
    start: str = ""  # the command that starts the product
    answered: int = 0  # a workflow's steps that changed no file
    outputs: dict[str, Any] = {}
    needs: list[ActionItem] = []
    tasks: list[TaskRow] = []
    spans: list[Span] = []
    costs: list[tuple[float, float]] = []  # time, total so far
    tests: list[tuple[float, int]] = []  # time, number of tests
    known_failures: int | None = None  # None if the project has no list of known failures
    gate_limit: GateLimit | None = None  # set if the gate was what limited the run
    workers: dict[str, WorkerRow] = {}  # the cluster's workers, by name
    dropped: list[str] = []  # the plan's tasks that are not to be built
