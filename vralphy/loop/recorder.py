"""Where a run's events go."""

import os
from collections import Counter
from datetime import datetime

from vralphy.journal.events import Activity, Emit, Event, Notice, TaskEnded
from vralphy.journal.store import Journal
from vralphy.loop.clock import Clock

_PER_TASK = ("question", "flaky", "tests_edited")


class Recorder:
    def __init__(self, journal: Journal, listener: Emit, clock: Clock) -> None:
        self.journal = journal
        self.run = f"{datetime.fromtimestamp(clock.now()):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
        self.task = ""
        self.for_engine: list[str] = []  # what the next prompt must say
        self.tally: Counter[object] = Counter()  # by event type, and by task outcome
        self.listeners = [listener]
        self._clock = clock
        self._said: set[str] = set()
        journal.begin(self.run)

    def emit(self, event: Event) -> None:
        event.run, event.time, event.task = self.run, self._clock.now(), event.task or self.task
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
