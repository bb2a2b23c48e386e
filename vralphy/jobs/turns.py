"""A job's turns: its attempts, then its recovery rounds, and the record of what they tried."""

import re
from collections import deque
from typing import NamedTuple

from vralphy.attempt.types import Assignment, AttemptResult, Candidate, RecoveryRound, Wording
from vralphy.gate.types import Red
from vralphy.journal.events import AttemptFailed, Emit, Recovered
from vralphy.land.commit import MESSAGE_REFUSED
from vralphy.settings.config import Config
from vralphy.text import clip, one_line

_MAX_RECORD = 20
_MAX_SAID = 1000


class _Round(NamedTuple):
    engine: str
    is_escalation: bool


class Turns:
    """Counts a job's turns, and collects what each one passes on to the next.

    A job gets `limits.attempts` ordinary attempts, and then up to `limits.rounds` recovery rounds. The last of those
    rounds go to the engines in `escalate`.
    """

    def __init__(self, assignment: Assignment, config: Config, emit: Emit, *, taken: int, may_recover: bool) -> None:
        """`taken` counts the turns of an interrupted run, with the one that was under way."""
        self._limit = config.limits.attempts
        self._emit = emit
        self.number = min(max(taken, 1), self._limit)
        self.failure = assignment.failure
        self.has_work = taken > 0
        self.had_code = False
        self.answer = ""
        self.wording = Wording()
        self._record: deque[str] = deque(maxlen=_MAX_RECORD)
        usual = config.side.recover
        rounds = config.limits.rounds if may_recover and usual is not None else 0
        escalated = config.escalate[-rounds:] if rounds else ()
        self._rounds_taken = min(max(taken - self._limit, 0), rounds)
        usual_rounds = [_Round(engine=usual or "", is_escalation=False)] * (rounds - len(escalated))
        escalations = [_Round(engine=name, is_escalation=True) for name in escalated]
        self._rounds_left = deque([*usual_rounds, *escalations][self._rounds_taken :])
        self._engine: str | None = None  # of the recovery round under way; None in an ordinary attempt
        self._are_attempts_spent = False
        self._own_failures: list[set[str]] = []

    def advance(self) -> bool:
        """Go on to the next turn. False if there is none."""
        if not self._are_attempts_spent:
            return True
        self._engine = self._rounds_left.popleft().engine if self._rounds_left else None
        return self._engine is not None

    @property
    def taken(self) -> int:
        return min(self.number, self._limit) + self._rounds_taken

    def is_in_doubt(self, tried: AttemptResult, red: Red) -> bool:
        """Whether to check for an outage: the failure repeats or is the job's last, and has not been checked before."""
        is_same = self.failure is not None and _words_of(red) == _words_of(self.failure)
        is_last = self.number >= self._limit or tried.is_final or tried.is_blocked
        return (is_same or is_last) and _words_of(red) not in self._own_failures

    def note_own_failure(self, red: Red) -> None:
        """Remember that the work has caused this failure, since the gate is green without it."""
        self._own_failures.append(_words_of(red))

    def recovery(self, may_split: bool) -> RecoveryRound | None:
        return None if self._engine is None else RecoveryRound(engine=self._engine, may_split=may_split)

    @property
    def record(self) -> tuple[str, ...]:
        return tuple(self._record)

    def note_call(self, tried: AttemptResult) -> None:
        if self._engine is not None:
            self.number += 1
        self.has_work = True
        self.had_code = self.had_code or tried.has_code
        self.answer = "\n\n".join(filter(None, (self.answer, tried.answer)))
        self.wording = tried.wording if tried.has_code else Wording()

    def note_round(self, tried: AttemptResult, observation: str) -> None:
        """Record a recovery round and what came of it. An ordinary attempt has no such record."""
        diagnosis = tried.diagnosis
        if not diagnosis:
            return
        self._rounds_taken += 1
        thought = one_line(diagnosis.diagnosis, 1000) or "not stated"
        action = one_line(diagnosis.action, 1000) or "not stated"
        self._emit(
            Recovered(
                round=self._rounds_taken,
                engine=tried.engine,
                thought=thought,
                action=action,
                observation=observation,
                question=one_line(diagnosis.question, 500),
            )
        )
        self._record.append(f"Recovery round {self._rounds_taken}. Diagnosis: {thought} Action: {action}")
        if tried.result and not tried.changed:  # this engine is out of ideas; another may have one
            self._rounds_left = deque(entry for entry in self._rounds_left if entry.is_escalation)

    def note_failure(self, tried: AttemptResult, red: Red) -> None:
        self.note_round(tried, red.reason)
        self.failure = red
        if red.reason == MESSAGE_REFUSED:
            self.wording = Wording()
        if tried.answer and not tried.diagnosis:
            self._record.append(f"Attempt {self.number} said: {one_line(clip(tried.answer, _MAX_SAID), 2 * _MAX_SAID)}")
        text = re.sub(r"[-=_]{5,}", "", red.output)  # a test runner's separator lines would take up the room
        ending = text if len(text) <= 400 else text[-400:].partition(" ")[2]
        entry = f"Attempt {self.number} failed: {one_line(red.reason, _MAX_SAID)}"
        if red.output.strip():
            entry += f". It ended with: {one_line(ending, 400)}"
        self._record.append(entry)
        commit = tried.result.commit if isinstance(tried.result, Candidate) else ""
        self._emit(AttemptFailed(attempt=self.number, reason=red.reason, detail=red.details, commit=commit))
        # An attempt that failed through trouble with the engine does not count towards the limit.
        if tried.spends_attempt and not (tried.is_final or tried.is_blocked):
            if self.number >= self._limit:
                self._are_attempts_spent = True
            if not self._are_attempts_spent:
                self.number += 1


def _words_of(red: Red) -> set[str]:
    """The words of a failure's output, without the times, counts and addresses that differ from run to run."""
    return set(re.findall(r"\b[^\W\d]+\b", red.output))
