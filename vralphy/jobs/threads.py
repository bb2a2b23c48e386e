"""Threads: jobs that run side by side, each in a checkout from the run's pool."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

import anyio

from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.jobs.endings import TaskResult
from vralphy.jobs.pipeline import Stage
from vralphy.jobs.place import SET_ASIDE, Place
from vralphy.journal.events import ThreadEnded, ThreadReady, ThreadStarted
from vralphy.journal.threads import short_id
from vralphy.repo.git import Difference, paths_of
from vralphy.workspace.unfinished import UNFINISHED_WORK

T = TypeVar("T")
State = Literal["completed", "failed", "killed"]
KILLED = "killed on request"


class Thread:
    """A job that the user can follow and kill by its id. It is an async task, and no thread of the operating system."""

    def __init__(self, run: Run, kind: str, label: str, engine: str = "") -> None:
        self.id = f"{short_id(run.recorder.run)}-{next(run.thread_numbers)}"
        self._label = label
        self._run = run
        self._kind = kind
        self.engine = run.caller.pool_for(engine).slots[0].name
        self.result: TaskResult | None = None  # set by the `work` that is passed to `do`
        self.saved: int | None = None  # the save that holds what did not land
        self._scope = anyio.CancelScope()
        self._changes: dict[str, Difference] = {}
        self._fate: tuple[State, str] | None = None

    def end(self, state: State = "killed", reason: str = KILLED) -> None:
        self._fate = self._fate or (state, reason)
        self._scope.cancel()

    async def do(self, work: Callable[[Place], Awaitable[T]], *, stage: Stage | None = None) -> T | None:
        """Do the work in a checkout of its own. None if the thread was ended first."""
        run = self._run
        fate: tuple[State, str] = "killed", "the work around it ended"
        with run.recorder.about(self._label, self.id):
            run.recorder.emit(ThreadStarted(type=self._kind, engine=self.engine))
            run.threads[self.id] = self.end
            try:
                with self._scope:
                    async with run.workspaces.lend(stage.start if stage else None) as workspace:
                        place = Place(run, workspace, ticket=stage.ticket if stage else None)
                        return await self._work_in(place, work)
                return None
            except Stop as stop:
                fate = "failed", str(stop)
                raise
            finally:
                del run.threads[self.id]
                state, reason = self._fate or fate
                created, changed = paths_of(self._changes)
                run.recorder.emit(
                    ThreadEnded(state=state, reason=reason, saved=self.saved, created=created, changed=changed)
                )

    async def _work_in(self, place: Place, work: Callable[[Place], Awaitable[T]]) -> T:
        run = self._run
        workspace = place.workspace
        run.recorder.emit(ThreadReady(worktree=str(workspace.git.top)))
        try:
            value = await work(place)
            gave_up = self.result and self.result.outcome in ("blocked", "parked", "failed", "waiting")
            state: State = "failed" if gave_up else "completed"
            self._fate = (state, self.result.reason if self.result else "")
            return value
        finally:
            reason = f"{SET_ASIDE}: {self._fate[1]}" if self._fate else UNFINISHED_WORK
            saved = run.workspaces.save_work(workspace, reason, may_resume=not (self._fate or self.result))
            self.saved = saved or (self.result.saved if self.result else None)
            self._changes = workspace.save.saves.changes(self.saved) if self.saved else place.changes
