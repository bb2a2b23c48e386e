"""Each worker's login to an engine. While another login can work, one's trouble is not the engine's."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from vralphy.calls.policy import MAX_BACKOFF
from vralphy.calls.pool import EngineSlot
from vralphy.cluster.worker import Worker
from vralphy.engines.protocol import Failure, FailureKind

_LEAST_REST = 60.0  # or two logins could pass a call back and forth with no backoff
_FOR_GOOD = FailureKind.AUTH, FailureKind.CREDIT
_FOR_NOW = FailureKind.RATE_LIMIT, FailureKind.SERVER, FailureKind.START


@dataclass
class _Login:
    failure: Failure | None = None
    rests_until: float = 0.0  # for ever, if it is out


class Logins:
    def __init__(self) -> None:
        self._logins: dict[tuple[str, str, str | None], _Login] = defaultdict(_Login)

    def _of(self, worker: Worker, slot: EngineSlot) -> _Login:
        return self._logins[worker.id, slot.name, slot.model]

    def usable(self, workers: Iterable[Worker], slot: EngineSlot) -> list[Worker]:
        """Those that have the engine, resting or not."""
        having = (w for w in workers if slot.name in {s.name for s in w.survey.engines} - w.survey.troubles.keys())
        return [worker for worker in having if self._of(worker, slot).rests_until < math.inf]

    def to_try(self, workers: Iterable[Worker], slot: EngineSlot, now: float) -> list[Worker]:
        """If all rest, the run has waited for them as for one engine, so those that are back first are tried."""
        logins = {worker: self._of(worker, slot) for worker in self.usable(workers, slot)}
        if all(login.rests_until > now for login in logins.values()):
            first = min(logins.values(), key=lambda login: login.rests_until, default=None)
            for login in logins.values():
                if login is first or not (login.failure and login.failure.retry_at):
                    login.rests_until = 0
        return [worker for worker, login in logins.items() if login.rests_until <= now]

    def rest(
        self, worker: Worker, workers: Iterable[Worker], slot: EngineSlot, failure: Failure, now: float
    ) -> Failure | None:
        """Note a call's failure. Gives the failure of the engine as a whole, or None if another login steps in."""
        if failure.kind not in (*_FOR_GOOD, *_FOR_NOW):
            return failure
        login = self._of(worker, slot)
        login.failure = failure
        login.rests_until = (
            math.inf if failure.kind in _FOR_GOOD else max(failure.retry_at or now + MAX_BACKOFF, now + _LEAST_REST)
        )
        logins = [self._of(other, slot) for other in self.usable(workers, slot)]
        if any(other.rests_until <= now for other in logins):
            return None
        failures = [other.failure for other in logins if other.failure] or [failure]
        return min(failures, key=lambda other: other.retry_at or 0)

    def trouble(self, worker: Worker, slot: EngineSlot) -> str:
        failure = self._of(worker, slot).failure
        return (
            slot.describe(failure) if failure else f"{slot.name}: {worker.survey.troubles.get(slot.name, 'not there')}"
        )
