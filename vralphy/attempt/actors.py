"""The step, for a request that is in no plan: a workflow's session, or the prompt of `fuse`."""

from collections.abc import Callable
from functools import partial

from vralphy.attempt.attempt import Assignment, Outcome, Step
from vralphy.attempt.types import Red
from vralphy.calls.caller import Reply, Request
from vralphy.calls.pool import EngineSlot
from vralphy.land.commit import land_notes
from vralphy.project.reconcile import Reconciled
from vralphy.run.context import Run
from vralphy.text import one_line


class PromptActor(Step):
    """It gets fix attempts, but no recovery rounds: those work through the plan."""

    def __init__(self, run: Run, assignment: Assignment, *, must_change: bool = True) -> None:
        super().__init__(run, assignment)
        self._must_change = self._is_build = must_change
        self._hopeless = False
        self.answer = ""
        self.error: str | None = None  # why it failed, once it has
        self.on_work: Callable[[], None] = lambda: None  # called before a commit may be made

    def _request(self, attempt: int) -> Request:
        phase = "fix" if self._red else "build" if self._is_build else "session"
        prompt = partial(self._prompt, template="session.md")
        agent = self._assignment.agent
        return Request(phase, prompt, self._task.title, attempt, agent=agent, owns_errors=not self._must_change)

    def _prompt(self, slot: EngineSlot, template: str, **values: object) -> str:
        run, request = self._run, self._assignment.source + self._assignment.advice
        return run.prompts.general(template, slot, run.gate.commands.values(), request=request, failure=self._red)

    async def _judge(self, reply: Reply) -> Outcome | Red:
        self.answer = "\n\n".join(filter(None, (self.answer, reply.text.strip())))
        trouble = f"the call failed: {one_line(reply.failure.message, 400)}" if reply.failure else ""
        if self._look.work:
            self.on_work()
        if self._look.code or self._workspace.branch.fault or not isinstance(self._edits, Reconciled):
            self._must_change |= bool(self._look.code)  # taking red work back is no success
            return await super()._judge(reply)
        if self._must_change:
            return Red(trouble or "the attempt changed nothing")
        if trouble:
            self._hopeless = True  # a workflow says itself how often to try
            return Red(trouble)
        if self._look.work:
            await land_notes(self._run, one_line(self._task.title, 72))
        return "done" if self._look.work else "answered"

    async def _conclude(self, result: Outcome | Red, attempt: int) -> Outcome | None:
        outcome = await super()._conclude(result, attempt)
        return await self._recover(attempt) if self._hopeless and not outcome else outcome

    async def _recover(self, attempt: int) -> Outcome:
        outcome = await self._park("parked", attempt)
        if self._workspace.look().work:  # what it wrote in plan and guide
            await land_notes(self._run, one_line(f"Set aside: {self._task.title}", 72))
        return outcome

    def _finish(self, outcome: Outcome, attempts: int, saved: int | None = None, reason: str = "") -> Outcome:
        if outcome == "parked" and self._red:
            where = f"; `vralphy restore {saved}` brings its work back" if saved else ""
            self.error = "\n".join(filter(None, (self.error, self._red.reason + where, self._red.output)))
        if self.error and not (self._is_build or saved or outcome == "done"):
            outcome, reason = "failed", one_line(self.error.partition("\n")[0], 400)
        return super()._finish(outcome, attempts, saved, reason)
