"""Waiting out a failure that no task has caused, such as a stopped database: the tip was green, and is now red."""

import time

import anyio

from vralphy.errors import Stop
from vralphy.gate.gate import Gate
from vralphy.gate.types import CommandResult
from vralphy.journal.events import ProofRun, Waiting
from vralphy.journal.recorder import Recorder
from vralphy.text import one_line
from vralphy.tip.tip import RunTip

_WAITS = 6  # each wait is three times as long as the last: twelve minutes in all, with the default backoff


class Outages:
    def __init__(self, gate: Gate, tip: RunTip, recorder: Recorder) -> None:
        self._gate = gate
        self._tip = tip
        self._recorder = recorder
        self.ended = 0  # how many outages have ended so far
        self.waiting = 0  # how many jobs wait for an outage to end
        self._looking = anyio.Lock()
        self._stop: Stop | None = None

    async def wait_out(self) -> None:
        """Gate the tip, and while it is red wait and gate it again. Raises Stop if it stays red."""
        async with self._looking:
            if self._stop:
                raise self._stop
            clock = self._recorder.clock
            waits = 0
            while failure := await self._failure():
                cause = f"{failure.summary}: {one_line(failure.output[-300:], 300)}".removesuffix(": ")
                cause = f"the last commit was green, but now fails by itself. {cause}"
                if waits == _WAITS:
                    self._stop = Stop(f"{cause}\nNo task is to blame; see to that, and run again")
                    raise self._stop
                until = clock.now() + self._gate.config.limits.backoff * 3**waits
                self._recorder.emit(Waiting(until, cause))
                self.waiting += 1
                try:
                    await clock.sleep_until(until)
                finally:
                    self.waiting -= 1
                waits += 1
            if waits:
                self.ended += 1
                self._gate.forget()

    async def _failure(self) -> CommandResult | None:
        gate = self._gate
        tip = self._tip.tip
        started = time.monotonic()
        report = await gate.try_again(tip.commit, tip.tree)
        setup_failure = None if gate.lacks_setup else report.failed_setup
        failure = setup_failure or report.red
        seconds = round(time.monotonic() - started, 3)
        self._recorder.emit(
            ProofRun(what="the gate without the change", result="red" if failure else "green", seconds=seconds)
        )
        if report.failed_setup:
            gate.start_afresh()
        return failure
