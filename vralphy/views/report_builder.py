"""The run report's data, built from events: what needs the user, what landed, and what it cost."""

import re
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from vralphy.errors import Exit
from vralphy.journal import events as ev
from vralphy.journal import runs
from vralphy.journal.runs import RunRecord
from vralphy.journal.store import Journal
from vralphy.journal.threads import short_id, side_branches
from vralphy.project.decisions import GENERAL
from vralphy.text import count, listing
from vralphy.views import product
from vralphy.views.gate_limit import gate_limit, most_gates_at_once
from vralphy.views.lines import on_worker
from vralphy.views.report_types import (
    ACTION_HEADINGS,
    OTHER_WORK,
    ActionItem,
    Commit,
    Failure,
    RunReport,
    Span,
    TaskRow,
    WorkerRow,
)

_IGNORED_EVENTS = ev.GateStarted, ev.CallStarted, ev.Traced


def build_report(journal: Journal, last: RunRecord, project: str) -> RunReport:
    """Build the report of the run `last`, including the crashed runs that it resumed."""
    chain = [last, *runs.crashes_before(journal, last.id)][::-1]
    story = RunReport(
        project=project,
        runs=[run.id for run in chain],
        state=last.state,
        code=last.ended.code if last.ended else None,
        reason=last.ended.reason if last.ended else "",
        started=chain[0].started,
        ended=last.started,
    )
    builder = _ReportBuilder(story)
    for run in chain:
        events, _ = journal.events(run.id, without=_IGNORED_EVENTS)
        builder.read(events, run)
    for side in side_branches(journal):
        if last.id in side.runs and not last.is_running:
            commands = {"merge it": f"vralphy threads merge {short_id(last.id)}"}
            text = f"the work is on the branch {side.branch}"
            story.needs.append(ActionItem(kind="unmerged", task="", text=text, commands=commands))
    story.needs += _flaky_tests(journal.every(ev.Flaky), story.runs)
    builder.finish(last)
    added = {title for event in journal.every(ev.TasksAdded) for title in event.titles}
    for row in story.tasks:
        title = row.task.partition(": ")[2]
        row.added_by_engine = row.task in added or title in added
    story.causes = _recurring_causes(journal.every(ev.Reflected), story.runs)
    return story


def _recurring_causes(events: Iterable[ev.Reflected], own_runs: list[str]) -> dict[str, int]:
    """Count the tasks, over all runs, for each category of failure that these runs had and that occurs repeatedly."""
    tasks: Counter[str] = Counter()
    own_categories: set[str] = set()
    for event in events:
        categories = {cause.category for cause in event.causes}
        tasks.update(categories)
        if event.about in own_runs:
            own_categories |= categories
    return {category: number for category, number in tasks.most_common() if number > 1 and category in own_categories}


def _flaky_tests(events: Iterable[ev.Flaky], own_runs: list[str]) -> Iterator[ActionItem]:
    """Yield an item for each test that was flaky in these runs. Its count covers all runs."""
    history = defaultdict(list)
    for event in events:
        for test in event.tests:
            history[test].append(event)
    for test, seen in history.items():
        if any(event.run in own_runs for event in seen):
            times = f"{count(len(seen), 'time')} in {count(len({event.run for event in seen}), 'run')}"
            since = time.strftime("%Y-%m-%d", time.localtime(min(event.time for event in seen)))
            yield ActionItem(
                kind="flaky", task="", text=f"{test} failed and then passed on the same code: {times} since {since}"
            )


class _ReportBuilder:
    """Fills in a report from a run's events. `_HANDLERS`, at the end of this file, maps each event to its method."""

    def __init__(self, story: RunReport) -> None:
        self._story = story
        self._rows: dict[str, TaskRow] = {}
        self._endings: dict[str, ev.TaskEnded] = {}
        self._needs: dict[tuple[str, str, str], ActionItem] = {}
        self._open_wait: Span | None = None  # a wait whose end is the next event
        self._diagnoses: dict[str, str] = {}
        self._last_push: ev.Pushed | None = None
        self._lanes: dict[str, int] = {}  # each thread's row in the timeline
        self._tests: dict[str, int] = {}  # the number of tests in each thread's last green gate
        self._lane_of_checkout: dict[str, int] = {}
        # For each thread whose work is queued to be gated and committed: its state there, and the span still open.
        self._in_queue: dict[str, tuple[str, Span]] = {}
        self._gate_waits: list[Span] = []
        self._gate_jobs = 1
        self._first_failures: dict[str, list[ev.ScenarioResult]] = {}  # by a criterion's id

    def read(self, events: list[ev.Event], run: RunRecord) -> None:
        story = self._story
        for event in events:
            if self._open_wait and not isinstance(event, ev.Notice):
                took = event.seconds if isinstance(event, ev.CallEnded) else 0
                self._open_wait.end = max(event.time - took, self._open_wait.start)
                self._open_wait = None
            # A dict lookup is faster than `match`, and a long journal has a hundred thousand events.
            if handler := _HANDLERS.get(type(event)):
                handler(self, event)
        if events:
            story.ended = events[-1].time
        if run.state == "crashed":
            self._open_wait = Span(kind="down", start=story.ended, end=story.ended, label="vralphy was killed")
            story.spans.append(self._open_wait)
            if isinstance(run.latest, ev.CallStarted):  # The call that the crash cut short never reported its cost.
                story.cost_complete = False

    def _row(self, event: ev.Event) -> TaskRow:
        name = event.task or OTHER_WORK
        if name not in self._rows:
            self._rows[name] = TaskRow(task=name, outcome="unfinished" if event.task else "")
        return self._rows[name]

    def ready(self, event: ev.Ready) -> None:
        self._story.branch = event.branch
        self._story.max_cost = event.max_cost
        self._gate_jobs = event.gate_jobs

    def plan_read(self, event: ev.PlanRead) -> None:
        self._story.open = event.open
        self._story.blocked = event.blocked

    def call_ended(self, event: ev.CallEnded) -> None:
        story = self._story
        row = self._row(event)
        row.seconds += event.seconds
        row.tokens += event.tokens
        story.tokens += event.tokens
        label = row.task + on_worker(event)
        story.spans.append(
            Span(
                kind="engine",
                start=event.time - event.seconds,
                end=event.time,
                label=label,
                lane=self._lanes.get(event.thread, 0),
            )
        )
        if event.worker:
            story.workers.setdefault(event.worker, WorkerRow()).calls += 1
            if event.worker not in row.workers:
                row.workers.append(event.worker)
        if event.engine not in story.engines:
            story.engines.append(event.engine)
        if event.cost_estimated:
            story.cost_estimated = True
        if event.cost is None:
            story.cost_complete = False
        else:
            row.cost = (row.cost or 0) + event.cost
            story.cost = (story.cost or 0) + event.cost
            if event.phase == "recover":
                story.recoveries.cost = (story.recoveries.cost or 0) + event.cost
            story.costs.append((event.time, story.cost))

    def gate_ended(self, event: ev.GateEnded) -> None:
        story = self._story
        row = self._row(event)
        row.seconds += event.seconds
        kind = "green" if event.green else "red"
        self._end_queue_wait(event, event.time - event.seconds)
        story.spans.append(
            Span(
                kind=kind,
                start=event.time - event.seconds,
                end=event.time,
                label=row.task + on_worker(event),
                lane=self._lanes.get(event.thread, 0),
            )
        )
        if event.worker and event.name != "setup":
            story.workers.setdefault(event.worker, WorkerRow()).gates += 1
        if event.green and event.name == "test" and event.tests is not None:
            if event.thread:  # a thread's tree may be behind, so its count is charted only when it commits
                self._tests[event.thread] = event.tests
            else:
                story.tests.append((event.time, event.tests))

    def proof_run(self, event: ev.ProofRun) -> None:
        row = self._row(event)
        start = event.time - event.seconds
        row.seconds += event.seconds
        self._end_queue_wait(event, start)
        if lane := self._lanes.get(event.thread):
            self._story.spans.append(
                Span(kind="proof", start=start, end=event.time, label=f"{row.task}: {event.what}", lane=lane)
            )

    def queued(self, event: ev.Queued) -> None:
        state, span = self._in_queue.get(event.thread, ("", None))
        if span and state == "gating" and event.state in ("gating", "waiting", "held"):
            span.kind = "dropped"
            span.end = event.time
            span.label = f"{event.task}: the work ahead of it changed"
            self._story.spans.append(span)
        self._end_queue_wait(event, event.time)
        # Work that has its verdict goes on waiting only if other work is still ahead of it.
        is_decided = event.state in ("green", "red") and not event.ahead
        if event.state != "left" and not is_decided:
            span = Span(
                kind="queued", start=event.time, end=event.time, label=event.task, lane=self._lanes.get(event.thread, 0)
            )
            self._in_queue[event.thread] = event.state, span

    def _end_queue_wait(self, event: ev.Event, at: float) -> None:
        state, span = self._in_queue.pop(event.thread, ("", None))
        if span and state != "gating":
            span.end = max(at, span.start)
            self._story.spans.append(span)
            if state == "waiting":
                self._gate_waits.append(span)

    def known_failures(self, event: ev.KnownFailures) -> None:
        self._story.known_failures = event.count

    def attempt_failed(self, event: ev.AttemptFailed) -> None:
        row = self._row(event)
        row.attempts += 1
        row.failures.append(Failure(reason=event.reason, output=event.detail))
        self._story.red_attempts += 1

    def committed(self, event: ev.Committed) -> None:
        row = self._row(event)
        self._story.commits += 1
        if event.dependencies:
            self._add_need("dependencies", event.task, f"{event.commit:.8} adds {listing(event.dependencies, 20)}")
        if event.thread in self._tests:
            self._story.tests.append((event.time, self._tests[event.thread]))
        if row.outcome not in ("parked", "blocked"):  # a blocked task's commit only marks the plan
            commit = Commit(
                id=event.commit,
                subject=event.subject,
                proof=event.proof,
                tests=event.tests,
                only_loading=event.only_loading,
                summary=event.summary,
                dependencies=event.dependencies,
            )
            row.commits.append(commit)
            row.added += event.added
            row.removed += event.removed

    def replayed(self, event: ev.Replayed) -> None:
        for row in self._rows.values():
            for commit in row.commits:
                if commit.id == event.original:
                    commit.id = event.commit

    def task_started(self, event: ev.TaskStarted) -> None:
        self._row(event).outcome = "unfinished"

    def task_ended(self, event: ev.TaskEnded) -> None:
        row = self._row(event)
        row.outcome = event.outcome
        self._endings[row.task] = event
        # Failed attempts were counted as they happened. This adds the last attempt, if it ended in another way.
        if event.outcome not in ("parked", "failed") and event.saved is None:
            row.attempts += 1
        row.attempts = max(row.attempts, event.attempts)
        if event.outcome == "done":
            self._story.done += 1
        elif event.outcome == "answered":
            self._story.answered += 1

    def workflow_ended(self, event: ev.WorkflowEnded) -> None:
        self._story.outputs = event.outputs

    def waiting(self, event: ev.Waiting | ev.Paused) -> None:
        reason = event.reason if isinstance(event, ev.Waiting) else "paused"
        self._open_wait = Span(kind="waiting", start=event.time, end=event.time, label=reason)
        self._story.spans.append(self._open_wait)

    def recovered(self, event: ev.Recovered) -> None:
        self._story.recoveries.rounds += 1
        self._diagnoses[event.task] = event.thought

    def reviewed(self, event: ev.Reviewed) -> None:
        specs = {criterion.spec for criterion in event.criteria}
        self._story.criteria = [each for each in self._story.criteria if each.spec not in specs] + event.criteria

    def tried(self, event: ev.Tried) -> None:
        for each in event.criteria:
            failures = [result for result in each.scenarios if not result.passed]
            first = self._first_failures.get(each.id) or failures
            self._first_failures[each.id] = first
            each.mended = first if each.met else []
        latest = {(each.spec, each.criterion): each for each in (*self._story.criteria, *event.criteria)}
        self._story.criteria = list(latest.values())
        self._story.start = event.start

    def thread_ready(self, event: ev.ThreadReady) -> None:
        next_lane = len(self._lane_of_checkout) + 1
        self._lanes[event.thread] = self._lane_of_checkout.setdefault(event.worktree, next_lane)

    def pushed(self, event: ev.Pushed) -> None:
        self._last_push = event

    def notice(self, event: ev.Notice) -> None:
        if event.kind in ACTION_HEADINGS:
            self._add_need(event.kind, event.task, event.text)

    def tasks_added(self, event: ev.TasksAdded) -> None:
        for title in event.titles[:20]:
            self._add_need("added", event.task, f"added: {title}")

    def _add_need(self, kind: str, task: str, text: str) -> None:
        self._needs[kind, task, text] = ActionItem(kind=kind, task=task, text=text)

    def finish(self, last: RunRecord) -> None:
        story = self._story
        story.tasks = list(self._rows.values())
        story.waited = sum(span.end - span.start for span in story.spans if span.kind == "waiting")
        if not story.workers:  # On a cluster the bottleneck may have been the workers' slots, not `gate.jobs`.
            jobs = self._gate_jobs or most_gates_at_once(story.spans)
            story.gate_limit = gate_limit(story.spans, self._gate_waits, jobs, story.ended - story.started)
        story.recoveries.tried = len(self._diagnoses)
        story.recoveries.landed = len([task for task in self._diagnoses if self._rows[task].outcome == "done"])
        needs = [*story.needs, *self._needs.values(), *self._blocked(last), *_failing(story.criteria)]
        questions = [need for need in needs if need.kind == "question"]
        for need in questions:
            others = [other.text for other in questions if other.task == need.task]
            need.commands = {"answer": answer_command(need.task or GENERAL, need.text, others)}
        if last.ended:
            story.open = last.ended.open
            story.blocked = len(last.ended.blocked)
            story.dropped = last.ended.dropped
            needs += map(_proposal, last.ended.proposed)
        for row in story.tasks:
            if row.outcome == "waiting":
                text = self._endings[row.task].reason
                needs.append(ActionItem(kind="unanswered", task=row.task, text=text, commands={"go on": last.again}))
        if last.state == "crashed" or story.code not in (None, Exit.DONE, Exit.BLOCKED):
            text = story.reason or "vralphy was killed, or the machine went down"
            needs.append(ActionItem(kind="stopped", task="", text=text, commands={"go on": last.again}))
        if isinstance(last.latest, ev.Paused) and last.is_running:
            text = f"it is paused: {last.latest.problem}" if last.latest.problem else "it is paused"
            needs.append(ActionItem(kind="stopped", task="", text=text, commands={"go on": "vralphy resume"}))
        if self._last_push and not self._last_push.ok:
            needs.append(ActionItem(kind="push", task="", text=self._last_push.message))
        story.needs = sorted(needs, key=lambda need: list(ACTION_HEADINGS).index(need.kind))

    def _blocked(self, last: RunRecord) -> Iterator[ActionItem]:
        blocked = [row for row in self._rows.values() if row.outcome in ("blocked", "parked")]
        for row in blocked:
            yield self._blocked_item(row)
        if not last.ended:
            return
        labels = tuple(row.task for row in blocked)
        for entry in last.ended.blocked:
            if not entry.startswith(labels):
                yield ActionItem(kind="blocked", task="", text=f"still blocked in the plan: {entry}")

    def _blocked_item(self, row: TaskRow) -> ActionItem:
        ending = self._endings[row.task]
        failure = row.failures[-1] if row.failures else Failure(reason="no reason given", output="")
        commands = {}
        if ending.outcome == "blocked":
            commands["answer"] = answer_command(row.task)
        if ending.saved:
            commands["get its work"] = f"vralphy restore {ending.saved}"
        # The repair of a red gate is not a task of the plan, so `retry` is not offered for it.
        if ending.reason or ending.outcome == "blocked":
            retry = f"vralphy retry {quoted_name(row.task)}"
            if ending.saved:
                retry += " --from-saved"
            commands["try again"] = retry
            if "allow: test-changes" in ending.reason + failure.output:
                commands["let it change or remove old tests, if it should"] = f"{retry} --allow"
        reason = ending.reason.partition("; `vralphy restore")[0] or failure.reason
        if ending.outcome == "parked" and ending.attempts:
            reason = f"gave up after attempt {ending.attempts}: {reason}"
        diagnosis = self._diagnoses.get(row.task, "not stated")
        if diagnosis != "not stated":
            if reason and not reason.endswith((".", "?", "!")):
                reason += "."
            reason += f" The engine's diagnosis: {diagnosis}"
        return ActionItem(kind="blocked", task=row.task, text=reason, output=failure.output, commands=commands)


def _failing(criteria: list[ev.Criterion]) -> Iterator[ActionItem]:
    for criterion in criteria:
        if not criterion.needs_person:
            continue
        commands = {
            "see it fail": f"vralphy scenarios run {criterion.id}",
            "drop its scenarios, if they are wrong": f"vralphy scenarios drop {criterion.id}",
        }
        yield ActionItem(
            kind="criterion",
            task="",
            text=f"{criterion.criterion} ({criterion.spec}): {criterion.needs_person}",
            output=product.output(criterion),
            commands=commands if criterion.id else {"settle it": answer_command(GENERAL)},
        )


def _proposal(label: str) -> ActionItem:
    name = quoted_name(label)
    commands = {"have it built": f"vralphy retry {name}", "drop it": f'vralphy reject --drop {name} "WHY"'}
    return ActionItem(kind="proposed", task="", text=label, commands=commands)


def answer_command(task: str, question: str = "", of_the_task: Sequence[str] = ()) -> str:
    """Return the command that answers a question. If the task has several, `--question` picks this one."""
    which = ""
    if len(of_the_task) > 1:
        which = f" --question={shlex.quote(_unique_start(question, of_the_task))}"
    return f'vralphy answer {quoted_name(task)}{which} "..."'


def _unique_start(question: str, questions: Sequence[str]) -> str:
    """Return the question's first words, three or more, that occur in only one of the questions."""
    words = question.split()
    for length in range(3, 100):
        start = " ".join(words[:length])
        matches = [other for other in questions if start.lower() in other.lower()]
        if len(matches) == 1:
            return start
    return question


def quoted_name(label: str) -> str:
    """Return the task's id if it has one, or else its whole label, quoted for the shell."""
    name, colon, _ = label.partition(": ")
    # A prefix such as P0 may be a priority that several tasks share, so it does not count as an id.
    has_id = colon and re.fullmatch(r"[A-OQ-Za-z]\w*\d\w*", name)
    return shlex.quote(name if has_id else label)


_HANDLERS: dict[type, Callable[[_ReportBuilder, Any], None]] = {
    ev.Ready: _ReportBuilder.ready,
    ev.PlanRead: _ReportBuilder.plan_read,
    ev.CallEnded: _ReportBuilder.call_ended,
    ev.GateEnded: _ReportBuilder.gate_ended,
    ev.ProofRun: _ReportBuilder.proof_run,
    ev.Queued: _ReportBuilder.queued,
    ev.KnownFailures: _ReportBuilder.known_failures,
    ev.AttemptFailed: _ReportBuilder.attempt_failed,
    ev.Committed: _ReportBuilder.committed,
    ev.Replayed: _ReportBuilder.replayed,
    ev.TaskStarted: _ReportBuilder.task_started,
    ev.TaskEnded: _ReportBuilder.task_ended,
    ev.Waiting: _ReportBuilder.waiting,
    ev.Paused: _ReportBuilder.waiting,
    ev.Recovered: _ReportBuilder.recovered,
    ev.Reviewed: _ReportBuilder.reviewed,
    ev.Tried: _ReportBuilder.tried,
    ev.ThreadReady: _ReportBuilder.thread_ready,
    ev.Pushed: _ReportBuilder.pushed,
    ev.WorkflowEnded: _ReportBuilder.workflow_ended,
    ev.TasksAdded: _ReportBuilder.tasks_added,
    ev.Notice: _ReportBuilder.notice,
}
