"""Reading runs from the journal, and sending stop or pause requests to a live one."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Literal

import psutil

from vralphy.errors import Exit, Stop
from vralphy.journal import events as ev
from vralphy.journal.store import Journal

LOOPS = ("plan", "build", "fuse", "run", "do")
State = Literal["alive", "waiting", "paused", "finished", "crashed"]
Request = Literal["stop", "stop_now", "pause"]
_STATE_EVENTS = ev.TaskStarted, ev.CallStarted, ev.GateStarted, ev.Waiting, ev.Paused, ev.Resumed


@dataclass(frozen=True)
class RunRecord:
    id: str
    command: str
    started: float
    state: State
    ended: ev.RunEnded | None
    latest: ev.Event | None  # what the run is doing, or was doing when it crashed
    again: str  # the command line that resumes the run

    @property
    def is_running(self) -> bool:
        return self.state not in ("finished", "crashed")


def _is_alive(started: ev.RunStarted) -> bool:
    """Whether the run's process still exists. A different start time means that the pid was reused."""
    try:
        process = psutil.Process(started.pid)
        return process.status() != psutil.STATUS_ZOMBIE and abs(start_time(process) - started.born) < 3
    except psutil.Error:
        return False


def start_time(process: psutil.Process) -> int:
    """A process's start time in seconds after boot, which setting the clock does not change."""
    return int(round(process.create_time() - psutil.boot_time(), 2))


def record(journal: Journal, run: str) -> RunRecord | None:
    if not (started := journal.last(run, ev.RunStarted)):
        return None
    alive = _is_alive(started)
    ended = journal.last(run, ev.RunEnded)
    latest: ev.Event | None = None if ended else journal.last(run, *_STATE_EVENTS)
    state: State
    if ended:
        state = "finished"
    elif not alive:
        state = "crashed"
    elif isinstance(latest, ev.Waiting):
        state = "waiting"
    elif isinstance(latest, ev.Paused):
        state = "paused"
    else:
        state = "alive"
    again = shlex.join(["vralphy", *(started.arguments or [started.command])])
    return RunRecord(
        id=run, command=started.command, started=started.time, state=state, ended=ended, latest=latest, again=again
    )


def loops(journal: Journal) -> Iterator[RunRecord]:
    """The runs of the commands in LOOPS, newest first."""
    found = (record(journal, run) for run in journal.runs())
    return (run for run in found if run and run.command in LOOPS)


def calls_under_way(journal: Journal, run: str) -> list[ev.CallStarted]:
    """The engine calls of a live run that have begun and not ended."""
    open_calls: list[ev.CallStarted] = []
    for event in journal.events(run, without=(ev.GateStarted, ev.GateEnded, ev.Traced))[0]:
        if isinstance(event, ev.CallStarted):
            open_calls.append(event)
        elif isinstance(event, ev.CallEnded):
            same = (call for call in open_calls if (call.task, call.thread) == (event.task, event.thread))
            if call := next(same, None):
                open_calls.remove(call)
    return open_calls


def crashes_before(journal: Journal, run: str) -> Iterator[RunRecord]:
    """The crashed runs that this one picks up after, newest first."""
    older_ids = (other for other in dropwhile(run.__ne__, journal.runs()) if other != run)
    for older_id in older_ids:
        other = record(journal, older_id)
        if not other or other.command not in LOOPS:
            continue
        if other.state == "crashed":
            yield other
        elif journal.last(other.id, ev.Ready) or (other.ended and other.ended.code == Exit.LIMIT):
            return  # this one ran, and so ends the chain; one that refused to start is skipped


def running(journal: Journal) -> RunRecord | None:
    """The newest run of any command that is still going."""
    found = (record(journal, run) for run in journal.runs())
    return next((run for run in found if run and run.is_running), None)


def find(journal: Journal, name: str | None, *, refusals: bool = False) -> RunRecord:
    """The run whose id starts or ends like `name`.

    With no name, the latest run; one that refused to start counts only with `refusals`.
    """
    if name is None:
        real = (r for r in loops(journal) if refusals or r.is_running or journal.last(r.id, ev.Ready))
        if run := next(real, None) or next(loops(journal), None):
            return run
        raise Stop("there is no run yet; start one with `vralphy build`")
    matches = [run for run in journal.runs() if run.startswith(name) or run.endswith(name)]
    if len(matches) == 1 and (run := record(journal, matches[0])):
        return run
    problem = "several runs match" if matches else "there is no run"
    raise Stop(f"{problem} {name}; see `vralphy runs`")


def ask(journal: Journal, run: str, request: Request | None) -> None:
    """Leave a request for a live run, which reads it with `asked`. None withdraws the request."""
    journal.put(f"request:{run}", request)


def asked(journal: Journal, run: str) -> str | None:
    return journal.get(f"request:{run}", str)
