"""Past and present runs, as the journal has them."""

from dataclasses import dataclass
from typing import Literal

import psutil

from vralphy.journal.events import RunEnded, RunStarted
from vralphy.journal.store import Journal

LOOPS = ("plan", "build")


@dataclass(frozen=True)
class RunRecord:
    id: str
    command: str
    started: float
    state: Literal["alive", "finished", "crashed"]
    ended: RunEnded | None


def is_alive(started: RunStarted) -> bool:
    """A process that was born after the run started has only inherited its number."""
    try:
        process = psutil.Process(started.pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < started.time + 2
    except psutil.Error:
        return False


def last_run(journal: Journal) -> RunRecord | None:
    for run in journal.runs():
        if (started := journal.last(run, RunStarted)) and started.command in LOOPS:
            alive, ended = is_alive(started), journal.last(run, RunEnded)
            state: Literal["alive", "finished", "crashed"]
            state = "finished" if ended else "alive" if alive else "crashed"
            return RunRecord(run, started.command, started.time, state, ended)
    return None
