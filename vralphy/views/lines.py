"""A run as lines of text."""

from datetime import datetime
from typing import Any

from vralphy.errors import Exit
from vralphy.journal import events as ev
from vralphy.journal.threads import ThreadRecord, record_from_start
from vralphy.text import as_text, count, listing, one_line
from vralphy.units import show_cost, show_duration, show_time
from vralphy.views import product, threads
from vralphy.views.output import say, styled, write
from vralphy.views.report_types import RunReport

_FAILURE_LINES = 12
# The rate limit on what the engine says and does: a burst of this many lines, and then one line a second.
_BURST = 60
_SECONDS_PER_LINE = 1.0
_HARMLESS_NOTICES = ("start", "files", "told", "cluster")

_Line = tuple[str, str | None]  # text and colour


def describe(event: ev.Event) -> _Line | None:
    """One event as text and colour, or None if it is not worth a line."""
    return (
        _describe_run(event)
        or _describe_task(event)
        or _describe_gate(event)
        or _describe_commit(event)
        or _describe_review(event)
    )


def _describe_run(event: ev.Event) -> _Line | None:
    """Describe an event about the run as a whole: its start, its waits, its workflow steps and its notices."""
    match event:
        case ev.Ready():
            model = f" ({event.model})" if event.model else ""
            sandbox = "in the sandbox" if event.sandbox else "no sandbox"
            branch = f" on branch {event.branch}" if event.branch else ""
            return f"run {event.run}: {event.engine}{model}{branch}, {sandbox}", None
        case ev.Traced():
            colour = "yellow" if event.kind == "error" else None
            return f"{event.file}:{event.line}  {one_line(event.text, 140)}", colour
        case ev.Waiting():
            wait = show_duration(max(event.until - event.time, 0))
            return f"  waiting {wait}, until {show_time(event.until)}: {event.reason}", "yellow"
        case ev.Paused():
            problem = f"cannot resume: {event.problem}\n" if event.problem else ""
            return f"{problem}paused; the tree is yours until `vralphy resume`", "yellow"
        case ev.Resumed():
            return "resumed", None
        case ev.Notice(kind="question"):
            return f"  the engine asks: {event.text}", "yellow"
        case ev.Notice(kind="assumption"):
            return f"  assumed: {event.text}", None
        case ev.Notice():
            colour = None if event.kind in _HARMLESS_NOTICES else "yellow"
            return f"note: {event.text}", colour
    return None


def _describe_task(event: ev.Event) -> _Line | None:
    """Describe an event about the work on one task, from its start to its outcome."""
    match event:
        case ev.TaskStarted():
            return f"[{event.iteration}] {event.task}", "cyan"
        case ev.CallStarted():
            attempt = f", attempt {event.attempt} of {event.attempts}" if event.attempt > 1 else ""
            return f"  {event.phase}: calling {event.engine}{on_worker(event)}{attempt}", None
        case ev.CallEnded() if event.failure:
            return f"  {event.engine} ended early ({event.failure}): {event.message}", "yellow"
        case ev.AttemptFailed():
            return f"  attempt {event.attempt} failed: {event.reason}", "red"
        case ev.Recovered():
            steps = [f"thought: {event.thought}", f"action: {event.action}", f"seen: {event.observation}"]
            return _with_details(f"  recovery round {event.round}", steps), None
        case ev.ThreadStarted(type="fusion"):
            return f"  a candidate, on {event.engine}", None
        case ev.Scored():
            return _with_details(f"  scores ({event.strategy})", threads.scores(event)), None
        case ev.Saved():
            return f"  saved (`vralphy restore {event.id}`): {event.reason}", None
        case ev.TaskEnded(outcome="progress"):
            return "  not finished yet; the task will come up again", None
        case ev.TaskEnded(outcome="blocked" | "parked"):
            verb = "needs you" if event.outcome == "blocked" else "set aside"
            return f"  {verb}: {event.reason or event.task}", "yellow"
        case ev.TaskEnded(outcome="waiting"):
            return f"  it waits: {event.reason}", "yellow"
        case ev.TaskEnded(outcome="failed"):
            return f"  failed: {event.reason}", "red"
    return None


def _describe_gate(event: ev.Event) -> _Line | None:
    """Describe an event about running the tests, or about waiting for a turn to run them."""
    match event:
        case ev.GateStarted():
            return f"  {event.name}{on_worker(event)}: {one_line(event.command)}", None
        case ev.GateEnded():
            tests = f", {count(event.tests, 'test')}" if event.tests is not None else ""
            took = show_duration(event.seconds)
            if event.green:
                return f"    green{tests}, {took}", "green"
            return f"    red ({event.status}){tests}, {took}{_quoted(event.output)}", "red"
        case ev.Queued(state="gating") if event.ahead:
            ahead = [one_line(task, 40) for task in event.ahead]
            return f"  gating on top of {listing(ahead, 3)}", None
        case ev.Queued(state="held"):
            return "  queued behind a task that must land first", None
        case ev.ProofRun():
            return f"  {event.what}: {event.result}, {show_duration(event.seconds)}", None
        case ev.Flaky():
            return f"  flaky: {listing(event.tests)} failed, and then passed on the same code", "yellow"
        case ev.KnownFailures():
            fixed = f"; fixed: {listing(event.fixed)}" if event.fixed else ""
            return f"  {count(event.count, 'known failure')}{fixed}", None
    return None


def _describe_commit(event: ev.Event) -> _Line | None:
    """Describe an event about committing or pushing."""
    match event:
        case ev.Replayed():
            return f"  replayed {event.original:.8} as {event.commit:.8}", None
        case ev.Committed():
            size = f" (+{event.added} -{event.removed})" if event.files else ""
            details = []
            if event.proof not in ("", "none"):
                details.append(proof_text(event.proof, event.tests, event.only_loading))
            if event.dependencies:
                details.append(f"new dependencies: {listing(event.dependencies)}")
            return _with_details(f"  committed {event.commit[:8]} {event.subject}{size}", details), "green"
        case ev.Pushed() if event.ok:
            return f"  pushed to {event.remote}", None
        case ev.Pushed():
            return f"  push to {event.remote} failed, going on: {event.message}", "yellow"
    return None


def _describe_review(event: ev.Event) -> _Line | None:
    """Describe an event about judging finished work: reviews, scenarios, retrospectives and the tasks they add."""
    match event:
        case ev.Reviewed():
            gaps = [criterion for criterion in event.criteria if criterion.verdict == "not met"]
            return f"  the review finds {count(len(gaps), 'gap')} in {len(event.criteria)} criteria", None
        case ev.TasksAdded():
            return f"  added to the plan: {'; '.join(event.titles[:8])}", None
        case ev.ScenarioEnded():
            return _scenario(event)
        case ev.Tried():
            return f"  the product: {product.tally(event.criteria)}", None
        case ev.Reflected():
            details = [f"cause ({cause.category}): {cause.cause} [{cause.evidence}]" for cause in event.causes]
            details += [f"playbook: {change}" for change in event.changes]
            return _with_details(f"  looking back on {event.task}: {event.summary}", details), None
    return None


def _with_details(headline: str, details: list[str]) -> str:
    return "\n    ".join([headline, *details])


def _scenario(event: ev.ScenarioEnded) -> tuple[str, str]:
    result = event.result
    about = f"{show_duration(result.seconds)}: {one_line(event.criterion, 100)}"
    if result.passed:
        return f"  scenario {one_line(result.name)} passes, {about}", "green"
    return f"  scenario {one_line(result.name)} fails ({result.status}), {about}{_quoted(result.output)}", "red"


def _quoted(output: str) -> str:
    lines = [line for line in output.split("\n") if line.strip()][-_FAILURE_LINES:]
    return "".join(f"\n    | {line[:160]}" for line in lines)


def on_worker(event: ev.CallStarted | ev.CallEnded | ev.GateStarted | ev.GateEnded) -> str:
    return f" on {event.worker}" if event.worker else ""


def outputs(values: dict[str, Any]) -> dict[str, str]:
    """A workflow's non-empty outputs, as text."""
    return {name: as_text(value) for name, value in values.items() if value}


def proof_text(proof: str, tests: list[str], only_loading: bool) -> str:
    """Say what shows that a commit does its job: new tests, the task's own check, or a review."""
    if proof == "tests":
        outcome = "did not load" if only_loading else "failed"
        return f"proof: tests that {outcome} before: {listing(tests, 3)}"
    if proof == "check":
        return "proof: its check failed before"
    if proof == "review":
        return "proof: a review's yes"
    return "proof: none"


def spending(totals: ev.RunEnded | RunReport) -> str:
    used = count(totals.tokens, "token") if totals.tokens else "no tokens reported"
    if totals.cost is None:
        return f"{used}, no cost reported"
    label = "estimated cost" if totals.cost_estimated else "cost"
    if not totals.cost_complete:
        label += " at least"
    return f"{used}, {label} {show_cost(totals.cost)}"


def summary(ended: ev.RunEnded) -> str:
    tasks = f"{count(ended.done, 'task')} done, {ended.open} open, {len(ended.blocked)} blocked"
    spent = spending(ended)
    return f"{tasks}; {count(ended.commits, 'commit')}; {spent}; {show_duration(ended.seconds)}"


class LineView:
    """Prints each event as it comes, with the time."""

    def __init__(self, verbose: bool = False, quiet: bool = False) -> None:
        self._verbose = verbose
        self._quiet = quiet
        self._command = ""
        self._did_work = False
        self._outputs: dict[str, Any] = {}
        self._threads: dict[str, ThreadRecord] = {}
        self._allowance = float(_BURST)  # how many lines of engine activity the rate limit allows right now
        self._last_activity = 0.0

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.CallEnded | ev.PlanRead):
            self._did_work = True
        if isinstance(event, ev.ThreadStarted):
            self._threads[event.thread] = record_from_start(event)
        if thread := self._threads.get(event.thread):
            thread.add(event)
        if isinstance(event, ev.RunStarted):
            self._command = event.command
        elif isinstance(event, ev.RunEnded):
            self._end(event)
        elif isinstance(event, ev.WorkflowEnded):
            self._outputs = event.outputs
        elif not self._shows(event):
            return
        elif isinstance(event, ev.Activity):
            self._activity(event)
        elif isinstance(event, ev.ThreadEnded) and thread:
            record = self._threads.pop(thread.id)
            self._print(event, f"  {threads.in_one_line(record)}")
        elif described := describe(event):
            text, colour = described
            self._print(event, text, fg=colour)

    def _shows(self, event: ev.Event) -> bool:
        return not self._quiet

    def close(self) -> None:
        """Restore the terminal, if the view has taken it over."""

    def _write(self, line: str) -> None:
        write(line)

    def _print(self, event: ev.Event, text: str, **style: object) -> None:
        first, *rest = text.split("\n")
        stamp = styled(f"{datetime.fromtimestamp(event.time):%H:%M:%S} {event.thread}".rstrip(), dim=True)
        following = (styled(f"{'':8} {line}", dim=True) for line in rest)
        self._write("\n".join([f"{stamp} {styled(first, **style)}", *following]))

    def _activity(self, event: ev.Activity) -> None:
        text = f"{event.tool}: {event.text}" if event.tool else event.text.strip()
        if self._verbose:
            self._print(event, "    " + text.replace("\n", "\n    "), dim=True)
            return
        earned = (event.time - self._last_activity) / _SECONDS_PER_LINE
        self._allowance = min(self._allowance + earned, _BURST)
        self._last_activity = event.time
        lines = [text] if event.tool else text.split("\n", 3)[:3]
        for line in lines:
            if self._allowance < 1:
                break
            if shown := one_line(line, 110):
                self._allowance -= 1
                self._print(event, f"    {shown}", dim=True)

    def _end(self, ended: ev.RunEnded) -> None:
        for name, text in outputs(self._outputs).items():
            say(f"\n{name}:", bold=True)
            say(text)
        if self._did_work and self._command in ("run", "do"):
            spent = spending(ended)
            say(f"\n{count(ended.commits, 'commit')}; {spent}; {show_duration(ended.seconds)}", bold=True)
        elif self._did_work and self._command in ("build", "fuse"):
            say(f"\n{summary(ended)}", bold=True)
            for task in ended.blocked[:20]:
                say(f"  blocked: {task}", fg="yellow")
            for task in ended.proposed[:20]:
                say(f"  proposed, and waiting for your yes: {task}", fg="yellow")
            if ended.dropped:
                say(f"  dropped, and so not built: {listing(ended.dropped, 50)}")
        elif self._did_work and ended.tokens:
            say(f"\n{spending(ended)}")
        if ended.code == Exit.DONE and self._command == "init":
            say(f"\n{ended.reason[:1].upper()}{ended.reason[1:]}", bold=True)
        elif ended.code == Exit.DONE:
            say(f"Done: {ended.reason}", fg="green")
        elif ended.code in (Exit.ERROR, Exit.NO_ENGINE):
            say(f"vralphy: {ended.reason}", error=True, fg="red")
        else:
            say(f"Stopped: {ended.reason}", fg="yellow")
