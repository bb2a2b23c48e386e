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
        self._began = self._phase_began = time.time()
        self._plan = ev.PlanRead(open=0, done=0, blocked=0)
        self._task = self._phase = self._position = ""
        self._actions: deque[str] = deque(maxlen=_MAX_ACTIONS)
        self._gate: ev.GateEnded | None = None
        self._wait: ev.Waiting | None = None
        self._rows: dict[str, _ThreadRow] = {}  # by thread
        self._train: dict[str, ev.Queued] = {}  # by thread, the next to land first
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
        match event:
            case ev.Ready():
                self._max_cost = event.max_cost
                self._cost = event.inherited_cost
            case ev.PlanRead():
                self._plan = event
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
            case ev.ThreadStarted():
                self._rows[event.thread] = _ThreadRow(event.task, event.time)
            case ev.ThreadEnded():
                del self._rows[event.thread]
                self._actions.clear()
                self._train.pop(event.thread, None)
            case ev.Queued(state="left"):
                self._train.pop(event.thread, None)
            case ev.Queued() if event.position:
                self._train[event.thread] = event
            case ev.CallEnded():
                self._tokens += event.tokens
                self._is_estimated |= event.cost_estimated
                self._cost = self._cost if event.cost is None else (self._cost or 0) + event.cost
            case ev.GateStarted():
                self._phase = f"{event.name}: {event.command}"
            case ev.GateEnded() if event.name not in ("setup", "shell"):
                self._gate = event
            case ev.Waiting():
                self._wait = event
            case ev.Paused():
                self._phase = "paused: `vralphy resume` goes on"
        if row := self._rows.get(event.thread):
            row.update(event)
        self._task = event.task
        self._phase_began = self._phase_began if phase == self._phase else event.time

    def _panel(self) -> RenderableType:
        with self._lock:
            plan = self._plan
            now = time.time()
            total = plan.open + plan.done + plan.blocked
            bar = Table.grid(padding=(0, 1))
            blocked = f", {plan.blocked} blocked" if plan.blocked else ""
            done = ProgressBar(total or 1, plan.done, width=24, complete_style="green")
            bar.add_row(done, _line(f"{plan.done} of {total} done{blocked}" if total else "no plan yet"))
            head: dict[str, RenderableType] = {"At": _line(self._position)} if self._position else {}
            head |= {"Plan": bar} if total or not head else {}
            actions = [*self._actions, *[""] * _MAX_ACTIONS][:_MAX_ACTIONS]
            rows: dict[str, RenderableType] = {
                **head,
                "Task": _line(self._task or "none in hand", "bold"),
                "Now": self._now(now),
                "Engine": Group(*(_line(action, "dim") for action in actions)),
                "Gate": self._last_gate(),
                "Spent": _line(self._spent(now)),
            }
            if self._rows:
                waiting = {"Now": rows["Now"]} if self._wait else {}
                foot = {"Train": self._train_row(), "Gate": rows["Gate"], "Spent": rows["Spent"]}
                rows = {**head, **self._thread_rows(now), **waiting, **foot}
        grid = Table.grid(padding=(0, 2), expand=True)
        grid.add_column(style="dim", no_wrap=True, width=max(map(len, rows)))
        grid.add_column(ratio=1)
        for name, content in rows.items():
            grid.add_row(name, content)
        return Group(Rule(style="dim"), grid)

    def _thread_rows(self, now: float) -> dict[str, RenderableType]:
        rows: dict[str, RenderableType] = {}
        for name, row in list(self._rows.items())[: max(self._console.height - 9, 1)]:
            doing = f"{row.phase} ({show_duration(int(now - row.since))})"
            rows[name] = Text(f"{one_line(row.task, 30):<30}  {doing:<19} ", no_wrap=True, overflow="ellipsis")
            cast(Text, rows[name]).append(f"on {row.worker}  " if row.worker else "").append(
                one_line(row.action), "dim"
            )
        hidden = len(self._rows) - len(rows)
        return rows | ({"": _line(f"and {hidden} more", "dim")} if hidden else {})

    def _train_row(self) -> Text:
        row = _line("") if self._train else _line("empty", "dim")
        for number, event in enumerate(self._train.values()):
            name = one_line(event.task.partition(": ")[0], 16)
            state = event.state
            row.append((" < " if number else ""), "dim").append(f"{name} {state}", _QUEUE_STYLES.get(state, "dim"))
        return row

    def _now(self, now: float) -> Text:
        if wait := self._wait:
            left = show_duration(max(round(wait.until - now), 0))
            return _line(f"{left} to wait, until {show_time(wait.until)}: {wait.reason}", "yellow")
        return _line(f"{one_line(self._phase, 60) or 'starting'} ({show_duration(int(now - self._phase_began))})")

    def _last_gate(self) -> Text:
        if not (gate := self._gate):
            return _line("not run yet", "dim")
        tests = "" if gate.tests is None else f", {count(gate.tests, 'test')}"
        verdict = "green" if gate.green else "red"
        return _line(f"{verdict} ({gate.name}){tests}, {show_duration(gate.seconds)}", verdict)

    def _spent(self, now: float) -> str:
        parts = [show_duration(int(now - self._began))]
        parts += [count(self._tokens, "token")] if self._tokens else []
        if self._cost is not None or self._max_cost:
            limit = f" of {show_cost(self._max_cost)}" if self._max_cost else ""
            about = "about " if self._is_estimated else ""
            parts.append(about + show_cost(self._cost or 0) + limit)
        return ", ".join(parts)


def _line(text: str, style: str = "") -> Text:
    """Wrap in Text, so that rich does not read the string as markup."""
    return Text(one_line(text, 300), style, no_wrap=True, overflow="ellipsis")
