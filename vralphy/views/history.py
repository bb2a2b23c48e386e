"""`vralphy log`: past events, and the prompts and output behind them."""

import time
from collections.abc import Iterator
from pathlib import Path

from vralphy.errors import Stop
from vralphy.journal import events as ev
from vralphy.journal import runs
from vralphy.journal.runs import RunRecord
from vralphy.journal.store import Journal
from vralphy.text import listing, matching

_POLL_SECONDS = 0.2


def find_task(journal: Journal, run: str | None, name: str) -> tuple[RunRecord, str]:
    """The latest run that worked on a task, and the task's label."""
    records = [runs.find(journal, run)] if run else runs.loops(journal)
    for record in records:
        events, _ = journal.events(record.id)
        labels = matching(name, (event.task for event in events if event.task))
        if len(labels) > 1:
            raise Stop(f"{name} matches several tasks: {listing(labels)}")
        if labels:
            return record, labels[0]
    raise Stop(f"no run has worked on a task like {name}")


def replay(journal: Journal, run: str, follow: bool) -> Iterator[ev.Event]:
    position = 0
    while True:
        # Read the run's state first. In the other order, a run that ends in between would lose its last events.
        record = runs.record(journal, run)
        events, position = journal.events(run, position)
        yield from events
        if not (follow and record and record.is_running):
            return
        time.sleep(_POLL_SECONDS)


class Attachments:
    """The prompts and transcripts that events refer to. A command's output is returned once it has ended."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "transcripts"
        self._open_transcripts: dict[tuple[str, str], str] = {}  # by thread and task, since calls may overlap

    def of(self, event: ev.Event) -> dict[str, str]:
        match event:
            case ev.CallStarted():
                self._open_transcripts[event.thread, event.task] = event.transcript
                return {"prompt": self._read(event.transcript.removesuffix(".log") + ".prompt.md")}
            case ev.CallEnded():
                name = self._open_transcripts.pop((event.thread, event.task), "")
                return {"engine_output": self._read(name)} if name else {}
            case ev.GateEnded():
                return {"gate_output": self._read(event.transcript)}
        return {}

    def unfinished(self) -> dict[str, str]:
        """Return the output of the engine calls that have not ended."""
        outputs = [self._read(name) for name in self._open_transcripts.values()]
        self._open_transcripts.clear()
        return {"engine_output": "\n".join(outputs)} if outputs else {}

    def _read(self, name: str) -> str:
        file = self._folder / name
        return file.read_text("utf-8", errors="replace") if file.is_file() else "(pruned)"
