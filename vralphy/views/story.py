"""The run report's data, built from events: what needs the user, what landed, and what it cost."""

import re
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile
from typing import Any

from msgspec import Struct, field

from vralphy.journal import events as ev
from vralphy.journal import runs
from vralphy.journal.runs import RunRecord
from vralphy.journal.store import Journal
from vralphy.journal.threads import short_id, side_branches
from vralphy.text import count

# The heading for each kind of action item, most urgent first.
ACTION_HEADINGS = {
    "stopped": "The run did not finish",
    "unmerged": "Waiting to be merged",
    "blocked": "Blocked",
    "question": "Questions from the engine",
    "ungated": "Not gated",
    "in_place": "Gated in place",
    "unproven": "Landed without proof",
    "check_failed": "Checks that a later commit broke",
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
_IGNORED_EVENTS = ev.GateStarted, ev.CallStarted, ev.Traced


class ActionItem(Struct):
    kind: str
    task: str
    text: str
    output: str = ""
    commands: dict[str, str] = {}  # by purpose


class Commit(Struct):
    id: str
    subject: str
    proof: str = ""
    tests: list[str] = []
    only_loading: bool = False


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
    lane: int = 0  # one per worktree, shared by the threads that use it in turn; 0 is no thread


class Recoveries(Struct):
    tried: int = 0  # tasks
    landed: int = 0
    rounds: int = 0
    cost: float | None = None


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
    max_cost: float | None = None
    red_attempts: int = 0
    waited: float = 0.0
    recoveries: Recoveries = field(default_factory=Recoveries)
    causes: dict[str, int] = {}  # this run's failure categories that recur, with their count over all runs
    criteria: list[ev.Criterion] = []  # from the last check against the specs
    answered: int = 0  # a workflow's steps that changed no file
    outputs: dict[str, Any] = {}
    needs: list[ActionItem] = []
    tasks: list[TaskRow] = []
    spans: list[Span] = []
    costs: list[tuple[float, float]] = []  # time, total so far
    tests: list[tuple[float, int]] = []
    known_failures: int | None = None  # None without a list of them


def build_report(journal: Journal, last: RunRecord, project: str) -> RunReport:
    """Build the report of the run `last`, including the crashed runs that it resumed."""
    chain = [last, *_crashes_before(journal, last)][::-1]
    code, reason = (last.ended.code, last.ended.reason) if last.ended else (None, "")
    story = RunReport(project, [run.id for run in chain], last.state, code, reason, chain[0].started, last.started)
    builder = _ReportBuilder(story)
    for run in chain:
        builder.read(journal.events(run.id, without=_IGNORED_EVENTS)[0], run)
    for side in side_branches(journal):
        if last.id in side.runs and not last.is_running:
            commands = {"merge it": f"vralphy threads merge {short_id(last.id)}"}
            story.needs.append(ActionItem("unmerged", "", f"the work is on the branch {side.branch}", "", commands))
    story.needs += _flaky_tests(journal.every(ev.Flaky), story.runs)
    builder.finish(last)
    causes = [(e.about, c) for e in journal.every(ev.Reflected) for c in {c.category for c in e.causes}]
    seen = {category for run, category in causes if run in story.runs}
    story.causes = {c: n for c, n in Counter(c for _, c in causes).most_common() if n > 1 and c in seen}
    return story


def _flaky_tests(events: Iterable[ev.Flaky], own_runs: list[str]) -> Iterator[ActionItem]:
    """Each test that was flaky in these runs, with its history over all."""
    history = defaultdict(list)
    for event in events:
        for test in event.tests:
            history[test].append(event)
    for test, seen in history.items():
        if any(event.run in own_runs for event in seen):
            times = f"{count(len(seen), 'time')} in {count(len({event.run for event in seen}), 'run')}"
            since = time.strftime("%Y-%m-%d", time.localtime(min(event.time for event in seen)))
            yield ActionItem("flaky", "", f"{test} failed and then passed on the same code: {times} since {since}")


def _crashes_before(journal: Journal, last: RunRecord) -> Iterator[RunRecord]:
    for run in dropwhile(lambda run: run.id != last.id, runs.loops(journal)):
        if run.state == "crashed" and run.id != last.id:
            yield run
        elif run.id != last.id and journal.last(run.id, ev.Ready):  # a run that refused to start does not count
            return


class _ReportBuilder:
    def __init__(self, story: RunReport) -> None:
        self._story = story
        self._rows: dict[str, TaskRow] = {}
        self._endings: dict[str, ev.TaskEnded] = {}
        self._needs: dict[tuple[str, str, str], ActionItem] = {}
        self._open_wait: Span | None = None  # a wait whose end is the next event
        self._diagnoses: dict[str, str] = {}
        self._last_push: ev.Pushed | None = None
        self._lanes: dict[str, int] = {}  # by thread
        self._tests: dict[str, int] = {}
        self._worktrees: dict[str, int] = {}

    def read(self, events: list[ev.Event], run: RunRecord) -> None:
        story = self._story
        for event in events:
            if self._open_wait and not isinstance(event, ev.Notice):
                took = event.seconds if isinstance(event, ev.CallEnded) else 0
                self._open_wait.end, self._open_wait = max(event.time - took, self._open_wait.start), None
            # A dict lookup, not `match`: a long journal has a hundred thousand events.
            if handler := _HANDLERS.get(type(event)):
                handler(self, event)
        story.ended = events[-1].time if events else story.ended
        if run.state == "crashed":
            self._open_wait = Span("down", story.ended, story.ended, "vralphy was killed")
            story.spans.append(self._open_wait)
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
            if event.thread:  # a thread's tree may be behind, so its count is charted only when it commits
                self._tests[event.thread] = event.tests
            else:
                story.tests.append((event.time, event.tests))

    def proof_run(self, event: ev.ProofRun) -> None:
        self._row(event).seconds += event.seconds

    def known_failures(self, event: ev.KnownFailures) -> None:
        self._story.known_failures = event.count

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
        if row.outcome not in ("parked", "blocked"):  # a blocked task's commit only marks the plan
            row.commits.append(Commit(event.commit, event.subject, event.proof, event.tests, event.only_loading))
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

    def waiting(self, event: ev.Waiting | ev.Paused) -> None:
        reason = event.reason if isinstance(event, ev.Waiting) else "paused"
        self._open_wait = Span("waiting", event.time, event.time, reason)
        self._story.spans.append(self._open_wait)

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
        self._last_push = event

    def notice(self, event: ev.Notice) -> None:
        if event.kind in ACTION_HEADINGS:
            self._needs[event.kind, event.task, event.text] = ActionItem(event.kind, event.task, event.text)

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
            needs.append(ActionItem("stopped", "", text, commands={"go on": last.again}))
        if isinstance(last.latest, ev.Paused) and last.is_running:
            text = ": ".join(filter(None, ("it is paused", last.latest.problem)))
            needs.append(ActionItem("stopped", "", text, commands={"go on": "vralphy resume"}))
        if self._last_push and not self._last_push.ok:
            needs.append(ActionItem("push", "", self._last_push.message))
        story.needs = sorted(needs, key=lambda need: list(ACTION_HEADINGS).index(need.kind))

    def _blocked(self, last: RunRecord) -> Iterator[ActionItem]:
        blocked = [row for row in self._rows.values() if row.outcome in ("blocked", "parked")]
        for row in blocked:
            ending = self._endings[row.task]
            failure = row.failures[-1] if row.failures else Failure("no reason given", "")
            commands = {"get its work": f"vralphy restore {ending.saved}"} if ending.saved else {}
            if ending.reason or ending.outcome == "blocked":  # a gate repair is no plan task, so has no retry
                retry = f"vralphy retry {quoted_name(row.task)}"
                commands["try again"] = retry + (" --from-saved" if ending.saved else "")
                if "allow: test-changes" in ending.reason + failure.output:
                    commands["let it change or remove old tests, if it should"] = f"{commands['try again']} --allow"
            reason = ending.reason.partition("; `vralphy restore")[0] or failure.reason
            if ending.outcome == "parked" and ending.attempts:
                reason = f"gave up after attempt {ending.attempts}: {reason}"
            if (diagnosis := self._diagnoses.get(row.task, "not stated")) != "not stated":
                reason += f"{'.' * (reason[-1:] not in '.?!')} The engine's diagnosis: {diagnosis}"
            yield ActionItem("blocked", row.task, reason, failure.output, commands)
        labels = tuple(row.task for row in blocked)
        for entry in last.ended.blocked if last.ended else ():
            if not entry.startswith(labels):
                yield ActionItem("blocked", "", f"still blocked in the plan: {entry}")


def quoted_name(label: str) -> str:
    name, colon, _ = label.partition(": ")
    return shlex.quote(name if colon and re.fullmatch(r"[A-OQ-Za-z]\w*\d\w*", name) else label)


_HANDLERS: dict[type, Callable[[_ReportBuilder, Any], None]] = {
    ev.Ready: _ReportBuilder.ready,
    ev.PlanRead: _ReportBuilder.plan_read,
    ev.CallEnded: _ReportBuilder.call_ended,
    ev.GateEnded: _ReportBuilder.gate_ended,
    ev.ProofRun: _ReportBuilder.proof_run,
    ev.KnownFailures: _ReportBuilder.known_failures,
    ev.AttemptFailed: _ReportBuilder.attempt_failed,
    ev.Committed: _ReportBuilder.committed,
    ev.TaskStarted: _ReportBuilder.task_started,
    ev.TaskEnded: _ReportBuilder.task_ended,
    ev.Waiting: _ReportBuilder.waiting,
    ev.Paused: _ReportBuilder.waiting,
    ev.Recovered: _ReportBuilder.recovered,
    ev.Reviewed: _ReportBuilder.reviewed,
    ev.ThreadReady: _ReportBuilder.thread_ready,
    ev.Pushed: _ReportBuilder.pushed,
    ev.WorkflowEnded: _ReportBuilder.workflow_ended,
    ev.Notice: _ReportBuilder.notice,
}
