"""Threads: jobs that run side by side, each in a worktree from the run's pool."""

import glob
import itertools
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

import anyio

from vralphy.calls.ask import ask
from vralphy.calls.caller import Request
from vralphy.errors import Stop
from vralphy.journal.events import ThreadEnded, ThreadReady, ThreadStarted
from vralphy.journal.threads import short_id
from vralphy.project.layout import Project
from vralphy.repo import worktree
from vralphy.repo.git import Difference, paths_of
from vralphy.repo.status import scan
from vralphy.run.context import Run
from vralphy.run.place import SET_ASIDE, Place
from vralphy.run.scheduler import TaskResult
from vralphy.workspace import provision, python_env, resume
from vralphy.workspace.opening import Dirty, open_workspace
from vralphy.workspace.python_env import PythonImports
from vralphy.workspace.workspace import Workspace

T = TypeVar("T")
State = Literal["completed", "failed", "killed"]
KILLED = "killed on request"


async def provide(run: Run, project: Project, source: Project, inputs: list[str]) -> list[str]:
    """Give a new worktree all that an engine needs in it. Gives the folders that Python had to be pointed at."""
    threads, git = run.config.threads, project.git
    traits = [slot.traits for slot in run.caller.pool.slots]
    folders = [name for own in traits for name in (*own.agents_dirs, *own.skills_dirs) if not name.startswith("~")]
    if git.hooks.is_relative_to(git.top):  # husky, for one, keeps them in an ignored folder
        inputs = [*inputs, str(git.hooks.relative_to(git.top))]
    patterns = *threads.copy, *(f"{glob.escape(name)}/*" for name in folders), *provision.patterns_for(project, inputs)
    await provision.copy_into(project, source, patterns, run.config.gate.timeout)
    if threads.setup:
        before = scan(git).changes
        with provision.keeping_hooks(git):
            await run.gate.runner.run(project, "setup", threads.setup)
        # An installer may rewrite its lock file.
        git.check_out({path: c.head for path, c in scan(git).changes.items() if c.head and path not in before})
    return await PythonImports(project, run.gate.commands.values()).isolate(has_setup=bool(threads.setup))


async def warn_if_installed_at_home(run: Run, project: Project) -> None:
    """Before a worktree goes: without the sandbox, an engine may have installed it into the user's environment."""
    if await PythonImports(project, run.gate.commands.values()).home_is_redirected():
        run.recorder.notice("user_files", f"an engine has {python_env.REDIRECTED}")


class WorktreePool:
    """Worktrees are reused from one thread to the next. The run removes them at its end."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._idle: list[Place] = []
        self._numbers = itertools.count(1)
        self._warming, self._is_warm = anyio.Lock(), False

    async def __aenter__(self) -> "WorktreePool":
        return self

    async def __aexit__(self, *_: object) -> None:
        for place in self._idle:
            resume.close(place.workspace)
        if self._idle:
            await warn_if_installed_at_home(self.run, self._idle[0].workspace.project)

    def new_id(self) -> str:
        return f"{short_id(self.run.recorder.run)}-{next(self._numbers)}"

    async def reserve(self) -> Place:
        if reason := self.run.gate.unclean_reason:
            raise Stop(f"threads need a gate that passes in a worktree: {reason}")
        place = self._idle.pop() if self._idle else await self._create()
        await place.follow_tip()
        return place

    def release(self, place: Place) -> None:
        self._idle.append(place)

    async def ask(self, request: Request, shape: type[T]) -> T | None:
        """A side call in a worktree, so that work goes on landing in the user's checkout."""
        place = await self.reserve()
        try:
            return await ask(self.run.caller, place.workspace, request, shape)
        finally:
            self.release(place)

    async def _create(self) -> Place:
        run, tip, timeout = self.run, self.run.workspace.tip(), self.run.config.gate.timeout
        project = run.worktrees.add_for_thread(tip.commit)
        python_env.redirect_variables(project, run.project)
        await worktree.fill(project.git, timeout)
        project.root.mkdir(parents=True, exist_ok=True)
        if run.needs_thread_environments:  # whatever an engine installs, a gate in place must test the run's own tree
            python_env.prefer(run.project, await provide(run, project, run.project, [*tip.inputs]))
        else:
            await provision.copy_into(project, run.project, provision.patterns_for(project, tip.inputs), timeout)
        async with self._warming:
            for slot in () if self._is_warm or run.cluster else run.caller.pool.slots:
                if not slot.out:
                    await slot.engine.warm_up(project.git.user_env | {**slot.engine.settings.env})
            self._is_warm = True
        workspace = Workspace(project, run.recorder, is_resumable=True)
        open_workspace(workspace, run.config.gate, Dirty.LEAVE)
        workspace.idle_complaint = run.workspace.idle_complaint
        workspace.ownership.protects_specs = workspace.plan.is_copy = True
        return Place(run, workspace)


class Thread:
    def __init__(self, pool: WorktreePool, kind: str, label: str, engine: str = "") -> None:
        self.id, self._label, self._pool, self._run, self._kind = pool.new_id(), label, pool, pool.run, kind
        self.engine = pool.run.caller.pool_for(engine).slots[0].name
        self.result: TaskResult | None = None  # for the work to set
        self.saved: int | None = None  # the save that holds what did not land
        self._scope = anyio.CancelScope()
        self._fate: tuple[State, str] | None = None

    def end(self, state: State = "killed", reason: str = KILLED) -> None:
        self._fate = self._fate or (state, reason)
        self._scope.cancel()

    async def do(self, work: Callable[[Place], Awaitable[T]]) -> T | None:
        """Do the work in a worktree. None if the thread was ended first."""
        run, place = self._run, None
        fate: tuple[State, str] = "killed", "the work around it ended"
        with run.recorder.about(self._label, self.id):
            run.recorder.emit(ThreadStarted(self._kind, self.engine))
            run.threads[self.id] = self.end
            try:
                with self._scope:
                    place = await self._pool.reserve()
                    place.changes = {}
                    run.recorder.emit(ThreadReady(str(place.workspace.git.top)))
                    value = await work(place)
                    gave_up = self.result and self.result.outcome in ("blocked", "parked", "failed")
                    self._fate = "failed" if gave_up else "completed", self.result.reason if self.result else ""
                    return value
                return None
            except Stop as stop:
                fate = "failed", str(stop)
                raise
            finally:
                del run.threads[self.id]
                changes = self._leave(place) if place else {}
                run.recorder.emit(ThreadEnded(*(self._fate or fate), self.saved, *paths_of(changes)))

    def _leave(self, place: Place) -> dict[str, Difference]:
        """Save what has not landed and clear the worktree. If this fails, its checkpoint stays, as after a crash."""
        workspace, attempt = place.workspace, place.workspace.checkpoint.attempt
        self.saved = self.result.saved if self.result else None
        if workspace.task:
            reason = f"{SET_ASIDE}: {self._fate[1]}" if self._fate else "unfinished work"
            self.saved = resume.abandon(workspace, reason) or self.saved
            changes = workspace.files.changes()
            workspace.files.put_back(changes, changes.work, "a thread's changes to the plan or the guide")
            if self.saved and not (self._fate or self.result):
                self._run.unfinished.add(self._label, self.saved, attempt)
        self._pool.release(place)
        return workspace.save.saves.changes(self.saved) if self.saved else place.changes
