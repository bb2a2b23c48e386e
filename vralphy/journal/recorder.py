"""Where a run's events go."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from datetime import datetime

from vralphy.journal.events import Activity, Emit, Event, Notice, TaskEnded
from vralphy.journal.store import Journal
from vralphy.process.clock import Clock

_PER_TASK = ("question", "flaky", "tests_edited")


class Recorder:
    def __init__(self, journal: Journal, listener: Emit, clock: Clock) -> None:
        self.journal = journal
        self.run = f"{datetime.fromtimestamp(clock.now()):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
        self.task = self.thread = ""
        self.for_engine: list[str] = []  # what the next prompt must say
        self.tally: Counter[object] = Counter()  # by event type, and by task outcome
        self.listeners = [listener]
        self._clock = clock
        self._said: set[str] = set()
        self._lets_through: Callable[[Event], bool] = lambda _: True
        journal.begin(self.run)

    def for_thread(self, thread: str, task: str, lets_through: Callable[[Event], bool]) -> "Recorder":
        """One that writes to the same run."""
        twin = copy(self)
        twin.thread, twin.task, twin.for_engine, twin._lets_through = thread, task, [], lets_through
        return twin

    @contextmanager
    def about(self, task: str, thread: str = "") -> Iterator[None]:
        before, (self.task, self.thread) = (self.task, self.thread), (task, thread)
        try:
            yield
        finally:
            self.task, self.thread = before

    def emit(self, event: Event) -> None:
        event.run, event.time, event.task = self.run, self._clock.now(), event.task or self.task
        event.thread = event.thread or self.thread
        if not self._lets_through(event):
            return
        self.tally[event.outcome if isinstance(event, TaskEnded) else type(event)] += 1
        for listener in self.listeners:  # first, so that the user hears even of a full disk
            listener(event)
        if not isinstance(event, Activity):
            self.journal.append(event)

    def notice(self, kind: str, text: str) -> None:
        """Tell the user, once a run."""
        key = self.task + text if kind in _PER_TASK else text
        if key not in self._said:
            self._said.add(key)
            self.emit(Notice(kind, text))

    def tell_engine(self, text: str) -> None:
        if text not in self.for_engine:
            self.for_engine.append(text)
