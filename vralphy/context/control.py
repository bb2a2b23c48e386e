"""Stopping and pausing a run from another terminal. The requests come through the journal."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from vralphy.errors import Exit, Stop
from vralphy.journal import runs
from vralphy.journal.events import Paused
from vralphy.journal.recorder import Recorder


class Control:
    POLL = 0.2
    GRACE_PERIOD = 300.0

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._journal = recorder.journal
        self._grace_periods: set[anyio.CancelScope] = set()
        self._is_urgent = False

    @contextmanager
    def grace_period(self) -> Iterator[None]:
        """Shield clean-up code from a cancellation that is under way, for at most GRACE_PERIOD seconds."""
        deadline = anyio.current_time() + (0 if self._is_urgent else self.GRACE_PERIOD)
        with anyio.CancelScope(deadline=deadline, shield=True) as scope:
            self._grace_periods.add(scope)
            try:
                yield
            finally:
                self._grace_periods.remove(scope)

    def end_grace_periods(self) -> None:
        """Cancel all clean-up, now and later. This is what a second Ctrl-C does."""
        self._is_urgent = True
        for scope in self._grace_periods:
            scope.cancel()

    @property
    def request(self) -> str | None:
        return runs.asked(self._journal, self._recorder.run)

    def check(self, *, at_rest: bool) -> None:
        """Raise Stop if the user has asked for it. A plain `stop` counts only `at_rest`: between tasks or in a wait."""
        request = self.request
        if request == "stop_now" or (request == "stop" and at_rest):
            raise Stop("stopped on request", Exit.LIMIT)

    async def pause(self, problem: str) -> None:
        """Wait until the user resumes or stops the run. `problem` is why the last resume failed, if it did."""
        if problem and not self.request:
            runs.ask(self._journal, self._recorder.run, "pause")
        self._recorder.emit(Paused(problem))
        while self.request == "pause":
            await anyio.sleep(self.POLL)
        self.check(at_rest=True)
