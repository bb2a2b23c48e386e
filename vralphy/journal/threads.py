"""Reading threads from the journal. A run is a thread too, whose totals include its child threads."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from vralphy.errors import Stop
from vralphy.journal import events as ev
from vralphy.journal import runs
from vralphy.journal.runs import RunRecord
from vralphy.journal.store import Journal

State = Literal["pending", "running", "completed", "failed", "killed"]
TYPES = ("base", "parallel", "fusion", "long-running", "zero-touch")
_KILLED_CODES = (3, 129, 130, 143)  # the exit codes for a limit, SIGHUP, SIGINT and SIGTERM
TRUST_WINDOW = 50
TRUST_MIN_TASKS = 20
TRUST_PERCENT = 95


class SideBranch(Struct, kw_only=True):
    """What runs have done and the user's branch lacks: the work of `--worktree`, or work that waits for delivery."""

    branch: str  # shows these commits to the user
    target: str  # the branch that they are meant for
    origin: str  # the commit of the target that they start from; empty before the repository's first commit
    tip: str
    published: str = ""  # where vralphy has left `branch`; if it is elsewhere, a person has moved it
    inputs: dict[str, str | None] = {}  # by path, the plan and other inputs where they differ from the user's
    start: dict[str, str | None] = {}  # the user's version that each of those was made from
    adopted: dict[str, str] = {}  # by path, the git entries that --include-dirty took from the user's files
    runs: list[str] = []
    is_merged: bool = False


def side_branches(journal: Journal, *, merged_too: bool = False) -> list[SideBranch]:
    stored = journal.get(f"branches:{journal.project}", list[SideBranch]) or []
    return [side for side in stored if merged_too or not side.is_merged]


def store_side_branch(journal: Journal, name: str, side: SideBranch | None) -> None:
    """Replace the record of the branch `name`, or drop it if `side` is None."""
    with journal.transaction():
        others = [other for other in side_branches(journal, merged_too=True) if other.branch != name]
        branches = [*others, side] if side else others
        journal.put(f"branches:{journal.project}", branches or None)


def commit_tasks(journal: Journal) -> dict[str, str]:
    """The task of each commit that vralphy has made in this project."""
    made = {event.commit: event.task for event in journal.every(ev.Committed)}
    for event in journal.every(ev.Replayed):
        made[event.commit] = made.get(event.original, "")
    return made


def short_id(run: str) -> str:
    return run.rpartition("-")[2]


class ThreadRecord(Struct):
    """A thread's state and totals, built up by passing its events to `add`."""

    id: str
    run: str
    type: str
    task: str
    started: float
    state: State = "pending"
    reason: str = ""
    engine: str = ""
    unmerged: str = ""  # the branch that waits for `threads merge`
    seconds: float = 0.0
    calls: int = 0
    tokens: int = 0
    cost: float | None = None
    gates_passed: int = 0
    gates_failed: int = 0
    commits: list[str] = []
    created: list[str] = []
    changed: list[str] = []
    done: list[str] = []
    blockers: list[str] = []
    saved: int | None = None
    workers: list[str] = []  # the cluster's workers on which its calls ran

    @property
    def is_alive(self) -> bool:
        return self.state in ("pending", "running")

    def add(self, event: ev.Event) -> None:
        own = event.thread == self.id
        self.seconds = round(event.time - self.started, 3)
        match event:
            case ev.ThreadReady() if own:
                self.state = "running"
            case ev.Ready():
                self.state = "running"
                self.engine = event.engine
            case ev.CallEnded():
                self.workers = [*dict.fromkeys(filter(None, (*self.workers, event.worker)))]
                self.calls += 1
                self.tokens += event.tokens
                if event.cost is not None:
                    self.cost = (self.cost or 0) + event.cost
            case ev.GateEnded() if event.name not in ("setup", "shell"):
                if event.green:
                    self.gates_passed += 1
                else:
                    self.gates_failed += 1
            case ev.Committed():
                self.commits.append(event.commit)
                self.created += event.created
                self.changed += event.changed
            case ev.TaskEnded(outcome="done"):
                self.done.append(event.task)
            case ev.TaskEnded(outcome="blocked" | "parked"):
                self.blockers.append(": ".join(filter(None, (event.task, event.reason))))
            case ev.ThreadEnded() if own:
                self.state = event.state
                self.reason = event.reason
                self.saved = event.saved
                self.created = event.created
                self.changed = event.changed
            case ev.RunEnded():
                self.state = _state_after(event.code)
                self.reason = event.reason


def _state_after(exit_code: int) -> State:
    if not exit_code:
        return "completed"
    return "killed" if exit_code in _KILLED_CODES else "failed"


def record_from_start(event: ev.ThreadStarted) -> ThreadRecord:
    return ThreadRecord(
        id=event.thread, run=event.run, type=event.type, task=event.task, started=event.time, engine=event.engine
    )


def of_run(journal: Journal, run: RunRecord) -> list[ThreadRecord]:
    """The run itself, then its threads."""
    found: dict[str, ThreadRecord] = {}  # by thread id, with the run itself under ""
    for event in journal.events(run.id, without=(ev.GateStarted, ev.CallStarted))[0]:
        if isinstance(event, ev.RunStarted):
            found[""] = ThreadRecord(
                id=short_id(run.id), run=run.id, type=event.type, task=f"vralphy {run.command}", started=event.time
            )
        elif isinstance(event, ev.ThreadStarted):
            found[event.thread] = record_from_start(event)
        for name in {"", event.thread} & found.keys():
            found[name].add(event)
    for thread in found.values():
        thread.created = list(dict.fromkeys(thread.created))
        thread.changed = sorted(set(thread.changed) - set(thread.created))
        if thread.is_alive and not run.is_running:
            thread.state = "killed"
            thread.reason = "vralphy was killed, or the machine went down"
    found[""].unmerged = next((side.branch for side in side_branches(journal) if run.id in side.runs), "")
    return list(found.values())


def every(journal: Journal) -> Iterator[ThreadRecord]:
    """All threads, newest run first, except those of `plan` and of runs that refused to start."""
    for run in runs.loops(journal):
        if run.command != "plan" and (run.is_running or journal.last(run.id, ev.Ready)):
            yield from of_run(journal, run)


def alive(journal: Journal) -> list[ThreadRecord]:
    running = (run for run in runs.loops(journal) if run.is_running)
    return [thread for run in running for thread in of_run(journal, run) if thread.is_alive]


def find(journal: Journal, name: str) -> ThreadRecord:
    for run in journal.runs():
        is_in_run = name == run or name.partition("-")[0] == short_id(run)
        if is_in_run and (record := runs.record(journal, run)):
            for thread in of_run(journal, record):
                if name in (thread.id, thread.run):
                    return thread
    raise Stop(f"there is no thread {name}; see `vralphy threads list`")


class Trust(Struct):
    tasks: int
    first_try: int
    rate: float | None
    earned: bool

    def __str__(self) -> str:
        needed = f"more than {TRUST_PERCENT}% of at least {TRUST_MIN_TASKS}"
        rate = "" if self.rate is None else f" ({self.rate:.1%})"
        return (
            f"{self.first_try} of the last {self.tasks} tasks were green at the first attempt{rate}; it takes {needed}"
        )


def trust(journal: Journal) -> Trust:
    """The rate of recent tasks that were green at the first attempt. A blocked task counts as a miss."""
    failed = {(event.run, event.task, event.thread) for event in journal.every(ev.AttemptFailed)}
    ended = [e for e in journal.every(ev.TaskEnded) if e.outcome in ("done", "blocked", "parked")][-TRUST_WINDOW:]
    done_at_once = [e for e in ended if e.outcome == "done" and e.attempts <= 1]
    good = len([e for e in done_at_once if (e.run, e.task, e.thread) not in failed])
    earned = len(ended) >= TRUST_MIN_TASKS and 100 * good > TRUST_PERCENT * len(ended)
    return Trust(tasks=len(ended), first_try=good, rate=good / len(ended) if ended else None, earned=earned)
