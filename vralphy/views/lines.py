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
_BURST = 60
_SECONDS_PER_LINE = 1.0  # rate limit on the lines of engine activity


def describe(event: ev.Event) -> tuple[str, str | None] | None:
    """One event as text and colour, or None if it is not worth a line."""
    match event:
        case ev.Ready():
            model = f" ({event.model})" if event.model else ""
            sandbox = "in the sandbox" if event.sandbox else "no sandbox"
            branch = f" on branch {event.branch}" if event.branch else ""
            return f"run {event.run}: {event.engine}{model}{branch}, {sandbox}", None
        case ev.TaskStarted():
            return f"[{event.iteration}] {event.task}", "cyan"
        case ev.CallStarted():
            attempt = f", attempt {event.attempt} of {event.attempts}" if event.attempt > 1 else ""
            return f"  {event.phase}: calling {event.engine}{on_worker(event)}{attempt}", None
        case ev.CallEnded() if event.failure:
            return f"  {event.engine} ended early ({event.failure}): {event.message}", "yellow"
        case ev.GateStarted():
            return f"  {event.name}{on_worker(event)}: {one_line(event.command)}", None
        case ev.GateEnded():
            tests = f", {count(event.tests, 'test')}" if event.tests is not None else ""
            took = show_duration(event.seconds)
            if event.green:
                return f"    green{tests}, {took}", "green"
            return f"    red ({event.status}){tests}, {took}{_quoted(event.output)}", "red"
        case ev.AttemptFailed():
            return f"  attempt {event.attempt} failed: {event.reason}", "red"
        case ev.Replayed():
            return f"  replayed {event.original:.8} as {event.commit:.8}", None
        case ev.Committed():
            size = f" (+{event.added} -{event.removed})" if event.files else ""
            proof = (
                f"\n    {proof_text(event.proof, event.tests, event.only_loading)}"
                if event.proof not in ("", "none")
                else ""
            )
            packages = f"\n    new dependencies: {listing(event.dependencies)}" if event.dependencies else ""
            return f"  committed {event.commit[:8]} {event.subject}{size}{proof}{packages}", "green"
        case ev.TasksAdded():
            return f"  added to the plan: {'; '.join(event.titles[:8])}", None
        case ev.Queued(state="gating") if event.ahead:
            return f"  gating on top of {listing((one_line(task, 40) for task in event.ahead), 3)}", None
        case ev.Queued(state="held"):
            return "  queued behind a task that must land first", None
        case ev.ProofRun():
            return f"  {event.what}: {event.result}, {show_duration(event.seconds)}", None
        case ev.Flaky():
            return f"  flaky: {listing(event.tests)} failed, and then passed on the same code", "yellow"
        case ev.KnownFailures():
            fixed = f"; fixed: {listing(event.fixed)}" if event.fixed else ""
            return f"  {count(event.count, 'known failure')}{fixed}", None
        case ev.Pushed() if event.ok:
            return f"  pushed to {event.remote}", None
        case ev.Pushed():
            return f"  push to {event.remote} failed, going on: {event.message}", "yellow"
        case ev.TaskEnded(outcome="progress"):
            return "  not finished yet; the task will come up again", None
        case ev.TaskEnded(outcome="blocked" | "parked"):
            verb = "needs you" if event.outcome == "blocked" else "set aside"
            return f"  {verb}: {event.reason or event.task}", "yellow"
        case ev.TaskEnded(outcome="waiting"):
            return f"  it waits: {event.reason}", "yellow"
        case ev.TaskEnded(outcome="failed"):
            return f"  failed: {event.reason}", "red"
        case ev.Traced():
            return (
                f"{event.file}:{event.line}  {one_line(event.text, 140)}",
                "yellow" if event.kind == "error" else None,
            )
        case ev.Saved():
            return f"  saved (`vralphy restore {event.id}`): {event.reason}", None
        case ev.Waiting():
            wait = show_duration(max(event.until - event.time, 0))
            return f"  waiting {wait}, until {show_time(event.until)}: {event.reason}", "yellow"
        case ev.Recovered():
            steps = (f"thought: {event.thought}", f"action: {event.action}", f"seen: {event.observation}")
            return f"  recovery round {event.round}" + "".join(f"\n    {s}" for s in steps), None
        case ev.Reviewed():
            gaps = sum(criterion.verdict == "not met" for criterion in event.criteria)
            return f"  the review finds {count(gaps, 'gap')} in {len(event.criteria)} criteria", None
        case ev.ScenarioEnded():
            return _scenario(event)
        case ev.Tried():
            return f"  the product: {product.tally(event.criteria)}", None
        case ev.Reflected():
            causes = [f"cause ({c.category}): {c.cause} [{c.evidence}]" for c in event.causes]
            details = [*causes, *(f"playbook: {change}" for change in event.changes)]
            return f"  looking back on {event.task}: {event.summary}" + "".join(f"\n    {d}" for d in details), None
        case ev.ThreadStarted(type="fusion"):
            return f"  a candidate, on {event.engine}", None
        case ev.Scored():
            return f"  scores ({event.strategy})" + "".join(f"\n    {line}" for line in threads.scores(event)), None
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
            return f"note: {event.text}", None if event.kind in ("start", "files", "told", "cluster") else "yellow"
    return None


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
    if proof == "tests":
        return f"proof: tests that {'did not load' if only_loading else 'failed'} before: {listing(tests, 3)}"
    return {"check": "proof: its check failed before", "review": "proof: a review's yes"}.get(proof, "proof: none")


def spending(totals: ev.RunEnded | RunReport) -> str:
    used = count(totals.tokens, "token") if totals.tokens else "no tokens reported"
    if totals.cost is None:
        return f"{used}, no cost reported"
    label = "estimated cost" if totals.cost_estimated else "cost"
    return f"{used}, {label} {'' if totals.cost_complete else 'at least '}{show_cost(totals.cost)}"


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
        self._allowance = float(_BURST)
        self._last_activity = 0.0

    def __call__(self, event: ev.Event) -> None:
        self._did_work |= isinstance(event, ev.CallEnded | ev.PlanRead)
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
            self._print(event, f"  {threads.in_one_line(self._threads.pop(thread.id))}")
        elif described := describe(event):
            self._print(event, described[0], fg=described[1])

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
            return self._print(event, "    " + text.replace("\n", "\n    "), dim=True)
        self._allowance = min(self._allowance + (event.time - self._last_activity) / _SECONDS_PER_LINE, _BURST)
        self._last_activity = event.time
        for line in [text] if event.tool else text.split("\n", 3)[:3]:
            if self._allowance >= 1 and (shown := one_line(line, 110)):
                self._allowance -= 1
                self._print(event, f"    {shown}", dim=True)
        return None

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
