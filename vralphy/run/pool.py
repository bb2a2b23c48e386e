"""What a run's threads share: the worktrees, and the turn at the run's own tree."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from vralphy.engines.base import CliEngine
from vralphy.errors import Stop
from vralphy.gate.gate import WORKTREE_CURE, why_not
from vralphy.gate.suite import compare_counts
from vralphy.journal.threads import short_id
from vralphy.land import combine as merge
from vralphy.land.commit import gate_as_it_stands
from vralphy.project.layout import PLAN, Project
from vralphy.repo import worktree
from vralphy.repo.git import drop_bytecode
from vralphy.repo.saves import scratch_commit
from vralphy.run.context import Run
from vralphy.text import clip
from vralphy.workspace import provision
from vralphy.workspace import python_env as imports
from vralphy.workspace.worktrees import Worktrees, branch_of


@dataclass
class Worktree:
    """A worktree, used by one thread after another."""

    project: Project
    holds: str | None = None  # the tree that it was last set up for

    @property
    def branch(self) -> str:
        return branch_of(self.project.git.top)


class Pool:
    """Leaving its `async with` removes the worktrees."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.lock = anyio.Lock()  # first come, first served: this is the merge queue
        self.mend: Callable[[], Awaitable[object]] = lambda: gate_as_it_stands(run)
        self._worktrees = Worktrees(run.project, run.checkpoints, run.recorder)
        self._idle: list[Worktree] = []
        self._threads, self._berths = itertools.count(1), itertools.count(1)
        self._trial = anyio.Lock()
        self._roots: list[str] | None = None  # where Python is pointed, once that has been tried
        self._floor = self._commit = ""

    async def __aenter__(self) -> "Pool":
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._idle:
                await provision.mind_home(self.run, self._idle[0].project)
        finally:
            self._worktrees.clear()

    def new_id(self) -> str:
        return f"{short_id(self.run.recorder.run)}-{next(self._threads)}"

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self.lock:
            await self.make_ready()
            yield

    async def make_ready(self) -> None:
        """For whoever holds the lock: follow what a person has done to the run's own tree."""
        merge.tidy(self.run)
        await self.mend()

    def tip(self) -> str:
        """A commit that holds the run's floor, uncommitted inputs and all."""
        state = self.run.workspace.state
        if state.base and not state.riders:
            return state.base
        if state.floor != self._floor:
            self._floor = state.floor
            self._commit = scratch_commit(self.run.project.git, state.base, state.floor, "The uncommitted inputs\n")
        return self._commit

    def take(self) -> Worktree:
        if self._idle:
            return self._idle.pop()
        name = f"{short_id(self.run.recorder.run)}-tree{next(self._berths)}"
        berth = Worktree(self._worktrees.add(name, self.tip()))
        imports.redirect_variables(berth.project, self.run.project)
        return berth

    def give_back(self, berth: Worktree) -> None:
        self._idle.append(berth)

    def reset(self, berth: Worktree, tree: str = "") -> str:
        """Put a worktree on the tip, with the files of `tree` if one is given. The caller has saved its work."""
        git, run, commit = berth.project.git, self.run, self.tip()
        stale = git.paths("diff-index", "--cached", "--name-only", "-z", tree or commit, "--", "*.py")
        git.run("read-tree", "--reset", "-u", tree or commit)
        git.run("update-ref", "-m", "vralphy: follow the tip", f"refs/heads/{berth.branch}", commit)
        git.run("symbolic-ref", "HEAD", f"refs/heads/{berth.branch}")
        drop_bytecode(git.top, stale)
        ignored = [p for p in run.workspace.state.belongings.copies if run.project.is_input(p)]
        provision.copy_files(run.project, berth.project, set(ignored) - {run.project.prefix + PLAN})
        return commit

    async def furnish(self, berth: Worktree, twin: Run) -> None:
        """Make a worktree fit for the gate. Only the first time, or when dependencies change, is that any work."""
        if not berth.holds:
            await worktree.fill(berth.project.git, self.run.config.gate.timeout)
            commit = self.reset(berth)
            await provision.provide(twin, self.run.project)
            await self._try_out(twin)
            imports.prefer(berth.project, self._roots or ())
            berth.holds = commit
        await self.refresh(berth, twin)

    async def refresh(self, berth: Worktree, twin: Run, tree: str = "") -> None:
        git, commit = berth.project.git, self.tip()
        if self.run.config.threads.setup and provision.changes_dependencies(git.diff(berth.holds, commit)):
            if not tree:
                self.reset(berth)
            await provision.set_up(twin)
        berth.holds = commit

    async def _try_out(self, twin: Run) -> None:
        """Before any engine is paid: the gate must say the same in a worktree as at home."""
        run = self.run
        async with self._trial:
            if self._roots is not None:
                return
            roots = await provision.isolate(twin)
            imports.prefer(run.project, roots)  # whatever an engine installs, the merge tests this tree
            if run.gate.is_green(run.workspace.state.code):
                verdict = await twin.gate.judge("trial")
                if red := verdict.red:
                    detail = "" if red.obstacle else f"\n{clip(red.output, 1500)}"
                    raise Stop(f"in a new worktree, {why_not(red)}; {WORKTREE_CURE}{detail}")
                if problem := compare_counts(run.gate.baseline, verdict.counts):
                    raise Stop(f"in a new worktree, {problem}; {WORKTREE_CURE}")
            for slot in run.pool.slots:
                if isinstance(slot.engine, CliEngine) and not slot.out:
                    await slot.engine.warm_up(twin.project.git.user_env)
            self._roots = roots
