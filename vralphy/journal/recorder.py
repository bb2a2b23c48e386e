"""Sending a run's events to the journal and the views."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from msgspec import Struct

from vralphy.journal.events import Activity, Emit, Event, Notice, TaskEnded
from vralphy.journal.store import Journal
from vralphy.masking import mask
from vralphy.process.clock import Clock

# Notices of these kinds are shown once for each task, and all others once for each run.
_PER_TASK = ("question", "flaky", "tests_edited", "task_hook", "denied")
# The task and thread that events belong to. Each async task has its own, so threads share one recorder.
_SUBJECT: ContextVar[tuple[str, str]] = ContextVar("subject", default=("", ""))


class Recorder:
    """Stamps a run's events, masks their secrets, and passes them to the listeners and the journal."""

    def __init__(self, journal: Journal, listener: Emit, clock: Clock) -> None:
        self.journal = journal
        self.clock = clock
        self.run = f"{datetime.fromtimestamp(clock.now()):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
        self.tally: Counter[object] = Counter()  # by event type, and by task outcome
        self.listeners = [listener]
        self._said: set[str] = set()
        self._for_engine: dict[str, list[str]] = defaultdict(list)  # by thread
        journal.begin(self.run)

    @property
    def task(self) -> str:
        return _SUBJECT.get()[0]

    @property
    def thread(self) -> str:
        return _SUBJECT.get()[1]

    @contextmanager
    def about(self, task: str, thread: str = "") -> Iterator[None]:
        """Attribute the events inside this block to a task and a thread."""
        before = _SUBJECT.set((task, thread))
        try:
            yield
        finally:
            _SUBJECT.reset(before)

    def emit(self, event: Event) -> None:
        event.run = self.run
        event.time = self.clock.now()
        event.task = event.task or self.task
        event.thread = event.thread or self.thread
        _mask_fields(event)
        counted_as = event.outcome if isinstance(event, TaskEnded) else type(event)
        self.tally[counted_as] += 1
        for listener in self.listeners:  # before the journal, so that the user sees it even if the disk is full
            listener(event)
        if not isinstance(event, Activity):
            self.journal.append(event)

    def notice(self, kind: str, text: str) -> None:
        """Tell the user, unless this run has already said the same."""
        key = self.task + text if kind in _PER_TASK else text
        if key not in self._said:
            self._said.add(key)
            self.emit(Notice(kind, text))

    @property
    def for_engine(self) -> list[str]:
        """The notes that this thread's next prompt must carry."""
        return self._for_engine[self.thread]

    def tell_engine(self, text: str) -> None:
        if text not in self.for_engine:
            self.for_engine.append(text)


def _mask_fields(record: Struct) -> None:
    for name in record.__struct_fields__:
        setattr(record, name, _masked(getattr(record, name)))


def _masked(value: Any) -> Any:
    match value:
        case str():
            return mask(value)
        case list():
            return [_masked(item) for item in value]
        case dict():
            return {key: _masked(item) for key, item in value.items()}
        case Struct():
            _mask_fields(value)
    return value
