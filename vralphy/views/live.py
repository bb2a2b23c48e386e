"""The live view: a few lines that are redrawn, under a scrolling list of what has happened."""

import os
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from vralphy.journal import events as ev
from vralphy.text import count, one_line
from vralphy.units import show_cost, show_duration, show_time
from vralphy.views.lines import LineView, on_worker

_MAX_ACTIONS = 4
# The redrawn panel shows these events, so they get no scrolling line unless the user passes --verbose.
_PANEL_EVENTS = ev.Activity, ev.CallStarted, ev.GateStarted, ev.Queued
_QUEUE_PHASES = {
    "waiting": "queued",
    "held": "queued",
    "gating": "gating",
    "green": "green, to land",
    "red": "red, to return",
    "left": "checking",
}
_QUEUE_STYLES = {"gating": "cyan", "green": "green", "red": "red"}


class _SafeStdout:
    """Standard output that ignores write errors, so that a closed terminal does not end the run."""

    encoding = sys.stdout.encoding

    def write(self, text: str) -> None:
        with suppress(OSError):
            os.write(1, text.encode(self.encoding, "replace"))

    def flush(self) -> None:
        pass


@dataclass
class _ThreadRow:
    task: str
    since: float
    phase: str = "setting up"
    action: str = ""
    worker: str = ""

    def update(self, event: ev.Event) -> None:
        phase = self.phase
        match event:
            case ev.CallStarted():
                self.phase = f"{event.phase} {event.attempt}/{event.attempts}" if event.attempt else event.phase
            case ev.GateStarted():
                self.phase = event.name
            case ev.CallEnded() | ev.GateEnded():
                self.phase = "checking"
            case ev.Queued():
                self.phase = _QUEUE_PHASES[event.state]
            case ev.Activity():
                self.action = _action(event)
        if phase != self.phase:
            self.since = event.time
            self.action = ""
            self.worker = ""
        if isinstance(event, ev.CallStarted | ev.GateStarted):
            self.worker = event.worker


def _is_workflow_step(event: ev.Event) -> bool:
    return isinstance(event, ev.Traced) and event.kind == "step"


def _action(event: ev.Activity) -> str:
    return f"{event.tool}: {event.text}" if event.tool else event.text.strip().rpartition("\n")[2]


class LiveView(LineView):
    def __init__(self, verbose: bool) -> None:
        super().__init__(verbose)
        self._console = Console(file=cast(IO[str], _SafeStdout()), force_terminal=True)
        self._lock = threading.Lock()  # rich redraws from a thread of its own
        self._began = time.time()
        self._phase_began = self._began
        self._plan = ev.PlanRead(open=0, done=0, blocked=0)
        self._task = ""
        self._phase = ""
        self._position = ""  # the file and line that a workflow has reached
        self._actions: deque[str] = deque(maxlen=_MAX_ACTIONS)
        self._gate: ev.GateEnded | None = None
        self._wait: ev.Waiting | None = None
        self._rows: dict[str, _ThreadRow] = {}  # by thread
        self._train: dict[str, ev.Queued] = {}  # the queue of work to be gated and committed, in order, by thread
        self._tokens = 0
        self._cost: float | None = None
        self._is_estimated = False
        self._max_cost: float | None = None
        self._live = Live(
            console=self._console,
            get_renderable=self._panel,
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __call__(self, event: ev.Event) -> None:
        with self._lock:
            self._update(event)
        if isinstance(event, ev.Ready):
            self._live.start()
        elif isinstance(event, ev.RunEnded):
            self.close()
        super().__call__(event)

    def _shows(self, event: ev.Event) -> bool:
        passed = isinstance(event, ev.GateEnded) and event.green
        return self._verbose or not (passed or isinstance(event, _PANEL_EVENTS) or _is_workflow_step(event))

    def close(self) -> None:
        self._live.stop()

    def _write(self, line: str) -> None:
        self._console.print(Text.from_ansi(line))

    def _update(self, event: ev.Event) -> None:
        phase = self._phase
        self._update_totals(event)
        self._update_activity(event)
        self._update_threads(event)
        self._task = event.task
        if self._phase != phase:
            self._phase_began = event.time

    def _update_totals(self, event: ev.Event) -> None:
        """Track the plan's counts, the tokens and the cost."""
        match event:
            case ev.Ready():
                self._max_cost = event.max_cost
                self._cost = event.inherited_cost
            case ev.PlanRead():
                self._plan = event
            case ev.CallEnded():
                self._tokens += event.tokens
                if event.cost_estimated:
                    self._is_estimated = True
                if event.cost is not None:
                    self._cost = (self._cost or 0) + event.cost

    def _update_activity(self, event: ev.Event) -> None:
        """Track what the run is doing now, and the result of the last gate."""
        match event:
            case ev.Traced():
                self._position = f"{event.file}:{event.line}"
            case ev.TaskStarted():
                self._actions.clear()
            case ev.CallStarted():
                attempt = f"attempt {event.attempt} of {event.attempts}, " if event.attempt else ""
                self._phase = f"{attempt}{event.phase}: {event.engine} is working{on_worker(event)}"
                self._wait = None
            case ev.Activity():
                self._actions.append(_action(event))
            case ev.GateStarted():
                self._phase = f"{event.name}: {event.command}"
            case ev.GateEnded() if event.name not in ("setup", "shell"):
                self._gate = event
            case ev.Waiting():
                self._wait = event
            case ev.Paused():
                self._phase = "paused: `vralphy resume` goes on"

    def _update_threads(self, event: ev.Event) -> None:
        """Track each thread's row, and its place in the queue."""
        match event:
            case ev.ThreadStarted():
                self._rows[event.thread] = _ThreadRow(task=event.task, since=event.time)
            case ev.ThreadEnded():
                del self._rows[event.thread]
                self._actions.clear()
                self._train.pop(event.thread, None)
            case ev.Queued(state="left"):
                self._train.pop(event.thread, None)
            case ev.Queued() if event.position:
                self._train[event.thread] = event
        if row := self._rows.get(event.thread):
            row.update(event)

    def _panel(self) -> RenderableType:
        with self._lock:
            now = time.time()
            rows = self._progress_rows()
            if self._rows:
                rows |= self._thread_rows(now)
                if self._wait:
                    rows["Now"] = self._now(now)
                rows["Train"] = self._train_row()
            else:
                rows["Task"] = _line(self._task or "none in hand", "bold")
                rows["Now"] = self._now(now)
                rows["Engine"] = self._latest_actions()
            rows["Gate"] = self._last_gate()
            rows["Spent"] = _line(self._spent(now))
        grid = Table.grid(padding=(0, 2), expand=True)
        grid.add_column(style="dim", no_wrap=True, width=max(map(len, rows)))
        grid.add_column(ratio=1)
        for name, content in rows.items():
            grid.add_row(name, content)
        return Group(Rule(style="dim"), grid)

    def _progress_rows(self) -> dict[str, RenderableType]:
        rows: dict[str, RenderableType] = {}
        plan = self._plan
        total = plan.open + plan.done + plan.blocked
        if self._position:
            rows["At"] = _line(self._position)
        if total or not self._position:
            blocked = f", {plan.blocked} blocked" if plan.blocked else ""
            caption = f"{plan.done} of {total} done{blocked}" if total else "no plan yet"
            bar = Table.grid(padding=(0, 1))
            bar.add_row(ProgressBar(total or 1, plan.done, width=24, complete_style="green"), _line(caption))
            rows["Plan"] = bar
        return rows

    def _latest_actions(self) -> Group:
        """Show the engine's latest actions, padded with empty lines so that the panel keeps its height."""
        padding = [""] * (_MAX_ACTIONS - len(self._actions))
        return Group(*(_line(action, "dim") for action in (*self._actions, *padding)))

    def _thread_rows(self, now: float) -> dict[str, RenderableType]:
        rows: dict[str, RenderableType] = {}
        room = max(self._console.height - 9, 1)  # The rest of the panel has to fit on the screen too.
        for name, row in list(self._rows.items())[:room]:
            doing = f"{row.phase} ({show_duration(int(now - row.since))})"
            text = Text(f"{one_line(row.task, 30):<30}  {doing:<19} ", no_wrap=True, overflow="ellipsis")
            if row.worker:
                text.append(f"on {row.worker}  ")
            text.append(one_line(row.action), "dim")
            rows[name] = text
        if hidden := len(self._rows) - len(rows):
            rows[""] = _line(f"and {hidden} more", "dim")
        return rows

    def _train_row(self) -> Text:
        row = _line("") if self._train else _line("empty", "dim")
        for number, event in enumerate(self._train.values()):
            name = one_line(event.task.partition(": ")[0], 16)
            if number:
                row.append(" < ", "dim")
            row.append(f"{name} {event.state}", _QUEUE_STYLES.get(event.state, "dim"))
        return row

    def _now(self, now: float) -> Text:
        if wait := self._wait:
            left = show_duration(max(round(wait.until - now), 0))
            return _line(f"{left} to wait, until {show_time(wait.until)}: {wait.reason}", "yellow")
        phase = one_line(self._phase, 60) or "starting"
        elapsed = show_duration(int(now - self._phase_began))
        return _line(f"{phase} ({elapsed})")

    def _last_gate(self) -> Text:
        if not (gate := self._gate):
            return _line("not run yet", "dim")
        tests = "" if gate.tests is None else f", {count(gate.tests, 'test')}"
        verdict = "green" if gate.green else "red"
        return _line(f"{verdict} ({gate.name}){tests}, {show_duration(gate.seconds)}", verdict)

    def _spent(self, now: float) -> str:
        parts = [show_duration(int(now - self._began))]
        if self._tokens:
            parts.append(count(self._tokens, "token"))
        if self._cost is not None or self._max_cost:
            limit = f" of {show_cost(self._max_cost)}" if self._max_cost else ""
            about = "about " if self._is_estimated else ""
            parts.append(about + show_cost(self._cost or 0) + limit)
        return ", ".join(parts)


def _line(text: str, style: str = "") -> Text:
    """Wrap in Text, so that rich does not read the string as markup."""
    return Text(one_line(text, 300), style, no_wrap=True, overflow="ellipsis")
