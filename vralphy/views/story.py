"""A night, told from its events: what needs the user, what landed, and what it cost."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import dropwhile
from typing import Any

from msgspec import Struct, field

from vralphy.journal import events as ev
from vralphy.journal import runs
from vralphy.journal.runs import RunRecord
from vralphy.journal.store import Journal
from vralphy.journal.threads import short_id, side_branches

# What the user must hear of, most pressing first: an item's kind, and its heading.
NEEDS = {
    "stopped": "The run did not finish",
    "unmerged": "Waiting to be merged",
    "blocked": "Blocked",
    "question": "Questions from the engine",
    "ungated": "Not gated",
    "not_verified": "The check against the specs",
    "no_change": "Closed without a code change",
    "spec_changed": "Specs changed during the run",
    "gate_proposal": "Proposed changes to the gate",
    "flaky": "Flaky passes",
    "tests_edited": "Edits to existing tests",
    "playbook": "Lessons that did harm",
    "user_files": "Your own files",
    "left_out": "Left out of the commits",
    "push": "Not pushed",
}
OTHER_WORK = "Start-up, planning, review"
_UNREAD = ev.GateStarted, ev.CallStarted, ev.Traced


class Need(Struct):
    kind: str
    task: str
    text: str
    output: str = ""
    commands: dict[str, str] = {}  # by purpose


class Commit(Struct):
    id: str
    subject: str


class Failure(Struct):
    reason: str
    output: str


class TaskRow(Struct):
    task: str
    outcome: str = "unfinished"  # or done, progress, blocked, parked, withdrawn, answered, failed
    commits: list[Commit] = []
    added: int = 0
    removed: int = 0
    attempts: int = 0  # engine calls that were judged
    seconds: float = 0.0  # engine and gate
    tokens: int = 0
    cost: float | None = None
    failures: list[Failure] = []


class Span(Struct, array_like=True):
    kind: str  # engine, green, red, waiting or down
    start: float
    end: float
    label: str
    lane: int = 0  # of the thread; threads that follow each other in one worktree share it


class Recoveries(Struct):
    tried: int = 0  # tasks
    landed: int = 0
    rounds: int = 0
    cost: float | None = None


class Story(Struct):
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
    max_cost: float | None = None
    red_attempts: int = 0
    waited: float = 0.0
    recoveries: Recoveries = field(default_factory=Recoveries)
    causes: dict[str, int] = {}  # categories seen in this night and more than once in all, by count
    criteria: list[ev.Criterion] = []  # from the last check against the specs
    answered: int = 0  # a workflow's steps that changed no file
    outputs: dict[str, Any] = {}
    needs: list[Need] = []
    tasks: list[TaskRow] = []
    spans: list[Span] = []
    costs: list[tuple[float, float]] = []  # time, total so far
    tests: list[tuple[float, int]] = []


def tell(journal: Journal, last: RunRecord, project: str) -> Story:
    """The story of a run, with the crashed runs that it picked up after."""
    night = [last, *_crashes_before(journal, last)][::-1]
    code, reason = (last.ended.code, last.ended.reason) if last.ended else (None, "")
    story = Story(project, [run.id for run in night], last.state, code, reason, night[0].started, last.started)
    reader = _Reader(story)
    for run in night:
        reader.read(journal.events(run.id, without=_UNREAD)[0], run)
    for side in side_branches(journal):
        if last.id in side.runs and not last.is_running:
            commands = {"merge it": f"vralphy threads merge {short_id(last.id)}"}
            story.needs.append(Need("unmerged", "", f"the work is on the branch {side.branch}", commands=commands))
    reader.finish(last)
    causes = [(e.about, c) for e in journal.every(ev.Reflected) for c in {c.category for c in e.causes}]
    tonight = {category for run, category in causes if run in story.runs}
    story.causes = {c: n for c, n in Counter(c for _, c in causes).most_common() if n > 1 and c in tonight}
    return story


def _crashes_before(journal: Journal, last: RunRecord) -> Iterator[RunRecord]:
    for run in dropwhile(lambda run: run.id != last.id, runs.loops(journal)):
        if run.state == "crashed" and run.id != last.id:
            yield run
        elif run.id != last.id and journal.last(run.id, ev.Ready):  # not a mere refusal to start
            return


class _Reader:
    def __init__(self, story: Story) -> None:
        self._story = story
        self._rows: dict[str, TaskRow] = {}
        self._endings: dict[str, ev.TaskEnded] = {}
        self._needs: dict[tuple[str, str, str], Need] = {}
        self._rest: Span | None = None  # a wait whose end is the next event
        self._diagnoses: dict[str, str] = {}
        self._push: ev.Pushed | None = None
        self._lanes: dict[str, int] = {}  # by thread
        self._tests: dict[str, int] = {}
        self._worktrees: dict[str, int] = {}

    def read(self, events: list[ev.Event], run: RunRecord) -> None:
        story = self._story
        for event in events:
            if self._rest and not isinstance(event, ev.Notice):
                took = event.seconds if isinstance(event, ev.CallEnded) else 0
                self._rest.end, self._rest = max(event.time - took, self._rest.start), None
            # By exact type: this runs a hundred thousand times for a long journal.
            if handler := _HANDLERS.get(type(event)):
                handler(self, event)
        story.ended = events[-1].time if events else story.ended
        if run.state == "crashed":
            self._rest = Span("down", story.ended, story.ended, "vralphy was killed")
            story.spans.append(self._rest)
            story.cost_complete &= not isinstance(run.latest, ev.CallStarted)

    def _row(self, event: ev.Event) -> TaskRow:
        name = event.task or OTHER_WORK
        if name not in self._rows:
            self._rows[name] = TaskRow(name, "unfinished" if event.task else "")
        return self._rows[name]

    def ready(self, event: ev.Ready) -> None:
        self._story.branch, self._story.max_cost = event.branch, event.max_cost

    def plan_read(self, event: ev.PlanRead) -> None:
        self._story.open, self._story.blocked = event.open, event.blocked

    def call_ended(self, event: ev.CallEnded) -> None:
        story, row = self._story, self._row(event)
        row.seconds += event.seconds
        row.tokens += event.tokens
        story.tokens += event.tokens
        story.spans.append(
            Span("engine", event.time - event.seconds, event.time, row.task, self._lanes.get(event.thread, 0))
        )
        if event.engine not in story.engines:
            story.engines.append(event.engine)
        if event.cost is None:
            story.cost_complete = False
        else:
            row.cost, story.cost = (row.cost or 0) + event.cost, (story.cost or 0) + event.cost
            if event.phase == "recover":
                story.recoveries.cost = (story.recoveries.cost or 0) + event.cost
            story.costs.append((event.time, story.cost))

    def gate_ended(self, event: ev.GateEnded) -> None:
        story, row = self._story, self._row(event)
        row.seconds += event.seconds
        kind = "green" if event.green else "red"
        story.spans.append(
            Span(kind, event.time - event.seconds, event.time, row.task, self._lanes.get(event.thread, 0))
        )
        if event.green and event.name == "test" and event.tests is not None:
            if event.thread:  # its tree may be behind, so only the count that it lands with is the project's
                self._tests[event.thread] = event.tests
            else:
                story.tests.append((event.time, event.tests))

    def attempt_failed(self, event: ev.AttemptFailed) -> None:
        row = self._row(event)
        row.attempts += 1
        row.failures.append(Failure(event.reason, event.detail))
        self._story.red_attempts += 1

    def committed(self, event: ev.Committed) -> None:
        row = self._row(event)
        self._story.commits += 1
        if event.thread in self._tests:
            self._story.tests.append((event.time, self._tests[event.thread]))
        if row.outcome not in ("parked", "blocked"):  # that commit only marks the plan
            row.commits.append(Commit(event.commit, event.subject))
            row.added += event.added
            row.removed += event.removed

    def task_started(self, event: ev.TaskStarted) -> None:
        self._row(event).outcome = "unfinished"

    def task_ended(self, event: ev.TaskEnded) -> None:
        row = self._row(event)
        row.outcome, self._endings[row.task] = event.outcome, event
        row.attempts = max(
            row.attempts + (event.outcome not in ("parked", "failed") and event.saved is None), event.attempts
        )
        self._story.done += event.outcome == "done"
        self._story.answered += event.outcome == "answered"

    def workflow_ended(self, event: ev.WorkflowEnded) -> None:
        self._story.outputs = event.outputs

    def resting(self, event: ev.Waiting | ev.Paused) -> None:
        reason = event.reason if isinstance(event, ev.Waiting) else "paused"
        self._rest = Span("waiting", event.time, event.time, reason)
        self._story.spans.append(self._rest)

    def recovered(self, event: ev.Recovered) -> None:
        self._story.recoveries.rounds += 1
        self._diagnoses[event.task] = event.thought

    def reviewed(self, event: ev.Reviewed) -> None:
        self._story.criteria = event.criteria

    def thread_ready(self, event: ev.ThreadReady) -> None:
        self._lanes[event.thread] = self._worktrees.setdefault(
            event.worktree.rpartition("-")[2], len(self._worktrees) + 1
        )

    def pushed(self, event: ev.Pushed) -> None:
        self._push = event

    def notice(self, event: ev.Notice) -> None:
        if event.kind in NEEDS:
            self._needs[event.kind, event.task, event.text] = Need(event.kind, event.task, event.text)

    def finish(self, last: RunRecord) -> None:
        story = self._story
        story.tasks = list(self._rows.values())
        story.waited = sum(span.end - span.start for span in story.spans if span.kind == "waiting")
        story.recoveries.tried = len(self._diagnoses)
        story.recoveries.landed = sum(self._rows[task].outcome == "done" for task in self._diagnoses)
        needs = [*story.needs, *self._needs.values(), *self._blocked(last)]
        if last.ended:
            story.open, story.blocked = last.ended.open, len(last.ended.blocked)
        if last.state == "crashed" or story.code not in (None, 0, 4):
            text = story.reason or "vralphy was killed, or the machine went down"
            needs.append(Need("stopped", "", text, commands={"go on": last.again}))
        if isinstance(last.latest, ev.Paused) and last.is_running:
            text = ": ".join(filter(None, ("it is paused", last.latest.problem)))
            needs.append(Need("stopped", "", text, commands={"go on": "vralphy resume"}))
        if self._push and not self._push.ok:
            needs.append(Need("push", "", self._push.message))
        story.needs = sorted(needs, key=lambda need: list(NEEDS).index(need.kind))

    def _blocked(self, last: RunRecord) -> Iterator[Need]:
        tonight = [row for row in self._rows.values() if row.outcome in ("blocked", "parked")]
        for row in tonight:
            ending = self._endings[row.task]
            failure = row.failures[-1] if row.failures else Failure("no reason given", "")
            commands = {"get its work": f"vralphy restore {ending.saved}"} if ending.saved else {}
            if ending.reason or ending.outcome == "blocked":  # the gate's repair is in no plan
                retry = f"vralphy retry {quoted_name(row.task)}"
                commands["try again"] = retry + (" --from-saved" if ending.saved else "")
            reason = ending.reason.partition("; `vralphy restore")[0] or failure.reason
            if ending.outcome == "parked" and ending.attempts:
                reason = f"gave up after attempt {ending.attempts}: {reason}"
            if (diagnosis := self._diagnoses.get(row.task, "not stated")) != "not stated":
                reason += f"{'.' * (reason[-1:] not in '.?!')} The engine's diagnosis: {diagnosis}"
            yield Need("blocked", row.task, reason, failure.output, commands)
        labels = tuple(row.task for row in tonight)
        for entry in last.ended.blocked if last.ended else ():
            if not entry.startswith(labels):
                yield Need("blocked", "", f"still blocked in the plan: {entry}")


def quoted_name(label: str) -> str:
    name, colon, _ = label.partition(": ")
    return shlex.quote(name if colon and re.fullmatch(r"[A-OQ-Za-z]\w*\d\w*", name) else label)


_HANDLERS: dict[type, Callable[[_Reader, Any], None]] = {
    ev.Ready: _Reader.ready,
    ev.PlanRead: _Reader.plan_read,
    ev.CallEnded: _Reader.call_ended,
    ev.GateEnded: _Reader.gate_ended,
    ev.AttemptFailed: _Reader.attempt_failed,
    ev.Committed: _Reader.committed,
    ev.TaskStarted: _Reader.task_started,
    ev.TaskEnded: _Reader.task_ended,
    ev.Waiting: _Reader.resting,
    ev.Paused: _Reader.resting,
    ev.Recovered: _Reader.recovered,
    ev.Reviewed: _Reader.reviewed,
    ev.ThreadReady: _Reader.thread_ready,
    ev.Pushed: _Reader.pushed,
    ev.WorkflowEnded: _Reader.workflow_ended,
    ev.Notice: _Reader.notice,
}
