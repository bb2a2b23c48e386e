"""How many test runs may go on at once on this machine."""

import os
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from vralphy.gate.types import GateReport
from vralphy.sandbox.sandbox import Sandbox

_MOST_JOBS = 8  # each needs a checkout with the project's packages
_SHARE_OF_MEMORY = 0.5  # of what is available; the rest is for the engines and the user
_TOLERANCE = 0.1  # a suite that keeps one core busy measures a little over one


@dataclass(eq=False, kw_only=True)
class Job:
    """One test run."""

    wants_machine: bool  # no other may run beside it
    had_company: bool = False  # another has run beside it


class Jobs:
    """Lets test runs start in the order in which they ask."""

    def __init__(self, setting: int | None, sandbox: Sandbox, *, on_wait: Callable[[], None]) -> None:
        """`setting` is `gate.jobs`, with None for "auto"."""
        self._setting = setting
        self._sandbox = sandbox
        self._on_wait = on_wait
        self.that_fit = 1  # how many gate runs the machine's cores and memory can take at once
        self.have_clashed = False  # a gate was red beside others, and green alone
        self._running: set[Job] = set()
        self._waiting: deque[Job] = deque()
        self._changed = anyio.Event()

    @property
    def is_automatic(self) -> bool:
        return self._setting is None

    @property
    def are_isolated(self) -> bool:
        """Whether a gate can run beside other test runs. It needs its own network, so that ports cannot clash."""
        has_own_network = self._sandbox.is_full and not self._sandbox.network.is_any_shared
        return has_own_network and self._setting != 1 and not self.have_clashed

    @property
    def limit(self) -> int:
        if self._setting:
            return self._setting
        return self.that_fit if self.are_isolated else 1

    def measure(self, report: GateReport) -> None:
        """Work out how many gate runs fit on the machine at once, from a green one that ran alone."""
        import psutil  # slow to import

        cpu_seconds = sum(result.cpu_seconds for result in report.results)
        if not (report.seconds and cpu_seconds):
            return
        busy_cores = cpu_seconds / report.seconds
        # Only the largest process is measured, and a suite may start one of that size for each busy core.
        memory = max(result.peak_memory for result in report.results) * max(busy_cores, 1)
        by_cores = _cores() / busy_cores + _TOLERANCE
        by_memory = psutil.virtual_memory().available * _SHARE_OF_MEMORY / max(memory, 1)
        self.that_fit = max(int(min(by_cores, by_memory, _MOST_JOBS)), 1)

    @asynccontextmanager
    async def take(self, *, alone: bool = False) -> AsyncIterator[Job]:
        job = Job(wants_machine=alone)
        self._waiting.append(job)
        try:
            if not self._may_start(job):
                self._on_wait()
            while not self._may_start(job):
                await self._changed.wait()
        finally:
            self._waiting.remove(job)
            self._wake()
        self._running.add(job)
        if len(self._running) > 1:
            for other in self._running:
                other.had_company = True
        try:
            yield job
        finally:
            self._running.remove(job)
            self._wake()

    def _may_start(self, job: Job) -> bool:
        needs_machine = any(other.wants_machine for other in (job, *self._running))
        limit = 1 if needs_machine else self.limit
        return self._waiting[0] is job and len(self._running) < limit

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
