"""The rounds that a task gets once its attempts are spent: whose turn it is, and what was tried."""

from collections import deque
from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from vralphy.calls.caller import Progress, Reply, Request
from vralphy.calls.pool import EngineSlot
from vralphy.errors import Exit, Stop
from vralphy.journal.events import Recovered
from vralphy.project.plan import Task
from vralphy.repo.kinds import secrets_in
from vralphy.run.context import Run
from vralphy.text import one_line

# What a model may put into a plan or a playbook: one short line of printable text.
Line = Annotated[str, Meta(max_length=300, pattern=r"^[^\x00-\x1f\x7f]*\w[^\x00-\x1f\x7f]*\Z")]


def refuse_secrets(*texts: str) -> None:
    if secrets_in(" ".join(texts).encode()):
        raise ValueError("this would put a secret into a committed file")


class Idea(Struct):
    diagnosis: str
    action: str
    decision: Literal["fix", "split", "prerequisite", "person"] = "fix"
    tasks: Annotated[list[Line], Meta(max_length=6)] = []
    question: str = ""

    def __post_init__(self) -> None:
        refuse_secrets(self.diagnosis, self.question, *self.tasks)


class Recovery:
    def __init__(self, run: Run, task: Task) -> None:
        self._run, self._task = run, task
        self.record: list[str] = []
        self.played = 0
        usual, rounds = run.config.side.recover, run.config.limits.rounds
        rounds = 0 if usual is None else rounds
        self._escalated = deque(run.config.escalate[-rounds:] if rounds else ())
        self._usual = deque([usual or ""] * (rounds - len(self._escalated)))

    @property
    def has_rounds(self) -> bool:
        return bool(self._usual or self._escalated)

    @property
    def may_split(self) -> bool:
        """Once only, or a hopeless task would breed."""
        in_plan = self._run.plans.own is not None
        return in_plan and not {self._task.id, self._task.label} & self._run.split_off

    def skip(self, rounds: int) -> None:
        """An interrupted run has played these."""
        while self.played < rounds and self.has_rounds:
            (self._usual or self._escalated).popleft()
            self.played += 1

    async def call(self, prompt: Callable[[EngineSlot], str], settle: Callable[[], Progress]) -> Reply | None:
        """Play the next round. None if the engine named for it cannot be had."""
        run, engine = self._run, (self._usual or self._escalated).popleft()
        request = Request("recover", prompt, self._task.title, pool=run.other(engine) if engine else None)
        try:
            return await run.caller.call(request, settle)
        except Stop as stop:
            if not engine or stop.code != Exit.NO_ENGINE:
                raise
            run.recorder.notice("side", f"no recovery round on {engine}: {stop}")
            return None

    def observe(self, reply: Reply, idea: Idea, observation: str, changed: bool = True) -> None:
        self.played += 1
        thought, action = (one_line(text, 1000) or "not stated" for text in (idea.diagnosis, idea.action))
        question = one_line(idea.question, 500)
        self._run.recorder.emit(Recovered(self.played, reply.engine, thought, action, observation, question))
        self.record.append(f"Recovery round {self.played}. Diagnosis: {thought} Action: {action}")
        if not changed:  # it is out of ideas; another engine may have one
            self._usual.clear()
