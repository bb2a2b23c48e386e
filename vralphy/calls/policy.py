"""What to do after an engine call: one pure function."""

from dataclasses import dataclass
from enum import Enum, auto

from vralphy.engines.protocol import Failure, FailureKind

MAX_BACKOFF = 900.0
_FREE_RETRIES = 2  # stalls or context overflows that cost no attempt; after that the task is the likely cause
_START_RETRIES = 2
_SERVER_RETRIES = 9  # about an hour with the default backoff
_SERVER_RETRIES_WITH_FALLBACK = 2
_FRUITLESS_ERRORS = 5  # an engine is dropped after this many errors that changed no file


class Move(Enum):
    GATE = auto()  # stop calling, and judge the files as they are
    RETRY = auto()  # call the same engine again, at `until`
    SWITCH = auto()  # use another engine until `until`
    DROP = auto()  # this engine is out for the run
    HALT = auto()  # a budget is spent


@dataclass(frozen=True)
class Action:
    move: Move
    until: float = 0.0
    spends_attempt: bool = False


@dataclass(frozen=True)
class Situation:
    failure: Failure | None
    streak: int  # failures of this kind since the engine last worked, this one included
    changed: bool  # the call changed files
    has_fallback: bool
    now: float
    backoff: float  # the first wait, in seconds; each further failure triples it
    jitter: float  # from 0 to 1


def decide(situation: Situation) -> Action:
    failure = situation.failure
    streak = situation.streak
    now = situation.now
    wait = min(situation.backoff * 3 ** min(streak - 1, 30), MAX_BACKOFF)
    soon = now + wait * (1 + situation.jitter / 4)
    gate = Action(Move.GATE, spends_attempt=True)
    if failure is None:
        return gate
    match failure.kind:
        case FailureKind.BUDGET:
            return Action(Move.HALT)
        case FailureKind.AUTH | FailureKind.CREDIT | FailureKind.MODEL:
            return Action(Move.DROP)
        case FailureKind.RATE_LIMIT:
            until = max(soon, (failure.retry_at or 0) + situation.backoff * situation.jitter)
            if not situation.has_fallback:
                return Action(Move.RETRY, until)
            return Action(Move.SWITCH, until if failure.retry_at else now + MAX_BACKOFF)
        case FailureKind.SERVER:
            if streak > _SERVER_RETRIES:
                return Action(Move.DROP)
            if situation.has_fallback and streak > _SERVER_RETRIES_WITH_FALLBACK:
                return Action(Move.SWITCH, now + MAX_BACKOFF)
            return Action(Move.RETRY, soon)
        case FailureKind.STALLED:
            return gate if streak > _FREE_RETRIES else Action(Move.GATE)
        case FailureKind.CONTEXT:
            return gate if streak > _FREE_RETRIES else Action(Move.RETRY)
        case FailureKind.START if not situation.changed:
            retry = Action(Move.RETRY, now + situation.backoff / 2)
            return Action(Move.DROP) if streak > _START_RETRIES else retry
        case _:
            fruitless = not situation.changed and streak >= _FRUITLESS_ERRORS
            return Action(Move.DROP) if fruitless else gate
