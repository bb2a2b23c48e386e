"""Tracking each worker's login to each engine. An engine counts as failed only when no worker's login can be used."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from vralphy.calls.policy import MAX_BACKOFF
from vralphy.calls.pool import EngineSlot
from vralphy.cluster.worker import Worker
from vralphy.engines.protocol import Failure, FailureKind

_LEAST_REST = 60.0  # seconds; without it, two logins could pass a call back and forth with no backoff
_PERMANENT = FailureKind.AUTH, FailureKind.CREDIT
_TEMPORARY = FailureKind.RATE_LIMIT, FailureKind.SERVER, FailureKind.START


@dataclass
class _Login:
    failure: Failure | None = None
    rests_until: float = 0.0  # the login is not used before this time, which is infinite after a permanent failure


def _has_engine(worker: Worker, name: str) -> bool:
    survey = worker.survey
    return any(engine.name == name for engine in survey.engines) and name not in survey.troubles


class Logins:
    def __init__(self) -> None:
        self._logins: dict[tuple[str, str, str | None], _Login] = defaultdict(_Login)

    def _of(self, worker: Worker, slot: EngineSlot) -> _Login:
        return self._logins[worker.id, slot.name, slot.model]

    def usable(self, workers: Iterable[Worker], slot: EngineSlot) -> list[Worker]:
        """Return the workers that have the engine and whose login has not failed for good, even if it is resting."""
        having = (worker for worker in workers if _has_engine(worker, slot.name))
        return [worker for worker in having if self._of(worker, slot).rests_until < math.inf]

    def to_try(self, workers: Iterable[Worker], slot: EngineSlot, now: float) -> list[Worker]:
        """Return the workers whose login may be used now.

        If every login is resting, the run has already waited, as it does for a single engine. So this wakes the login
        that is due first, and those whose failure named no time to retry.
        """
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
        """Rest a worker's login after a failure. Return None if another can take over, else the engine's failure."""
        if failure.kind not in (*_PERMANENT, *_TEMPORARY):
            return failure
        login = self._of(worker, slot)
        login.failure = failure
        if failure.kind in _PERMANENT:
            login.rests_until = math.inf
        else:
            retry_at = failure.retry_at or now + MAX_BACKOFF
            login.rests_until = max(retry_at, now + _LEAST_REST)
        logins = [self._of(other, slot) for other in self.usable(workers, slot)]
        if any(other.rests_until <= now for other in logins):
            return None
        failures = [other.failure for other in logins if other.failure] or [failure]
        return min(failures, key=lambda other: other.retry_at or 0)

    def trouble(self, worker: Worker, slot: EngineSlot) -> str:
        failure = self._of(worker, slot).failure
        if failure:
            return slot.describe(failure)
        reason = worker.survey.troubles.get(slot.name, "not there")
        return f"{slot.name}: {reason}"
