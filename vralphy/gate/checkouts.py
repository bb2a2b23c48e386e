"""A pool of clean checkouts. Each serves one run at a time."""

from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager

from vralphy.gate.clean import CleanCheckout
from vralphy.gate.judge import Unfit, judge, not_run
from vralphy.gate.runner import Runner
from vralphy.gate.types import GateReport, JudgeSpec
from vralphy.journal.events import Emit, Notice
from vralphy.project.layout import Project
from vralphy.repo import worktree
from vralphy.repo.git import GitError
from vralphy.repo.status import scan
from vralphy.workspace.worktrees import Worktrees


class AnyTree:
    def __contains__(self, _: object) -> bool:
        return True


class Checkouts:
    def __init__(self, project: Project, worktrees: Worktrees, landed: Container[str], emit: Emit) -> None:
        """What a run leaves in the environment may stay only if its tree is in `landed`."""
        self._project, self._worktrees, self._landed, self._emit = project, worktrees, landed, emit
        self._all: list[CleanCheckout] = []
        self._idle: list[CleanCheckout] = []

    async def judge(self, spec: JudgeSpec, runner: Runner) -> GateReport:
        try:
            async with self.lend(spec) as checkout:
                return await judge(spec, checkout, runner)
        except Unfit as problem:
            return not_run(spec, True, str(problem))

    @asynccontextmanager
    async def lend(self, spec: JudgeSpec) -> AsyncIterator[CleanCheckout]:
        self._idle.sort(key=lambda checkout: checkout.tree in self._landed)  # that one keeps its caches
        try:
            checkout = self._idle.pop() if self._idle else await self._create(spec)
        except (OSError, GitError) as error:
            raise Unfit(f"no checkout could be made: {error}") from None
        try:
            yield checkout
        finally:
            self._idle += [checkout] if checkout.is_intact else []

    async def _create(self, spec: JudgeSpec) -> CleanCheckout:
        project, ignored = self._project, scan(self._project.git).ignored
        inputs = [p for p in project.inputs_on_disk() if p.startswith(tuple(ignored)) and p != project.plan_path]
        if project.git.ask("config", "--type=bool", "core.sparseCheckout") == "true":
            self._emit(Notice("ungated", "your checkout is sparse, so the gate sees no file outside it either"))
        checkout = CleanCheckout(self._worktrees.add_for_gate(spec.commit), project, inputs, self._landed)
        self._all.append(checkout)
        await worktree.fill(checkout.project.git, spec.settings.gate.timeout)
        return checkout

    @property
    def had_leftovers(self) -> bool:
        return any(checkout.had_leftovers for checkout in self._all)

    def remove(self) -> None:
        while self._all:
            self._worktrees.remove(self._all.pop().project.git.top)
        self._idle = []
