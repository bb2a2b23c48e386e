"""Gating where a clean checkout will not do: in the run's own work tree, or in a full copy of the user's."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vralphy.errors import Stop
from vralphy.gate.judge import Unfit
from vralphy.gate.runner import Runner
from vralphy.gate.types import JudgeSpec
from vralphy.project.layout import Project
from vralphy.repo.git import GitError, files_under
from vralphy.repo.status import Change
from vralphy.text import listing
from vralphy.workspace import provision
from vralphy.workspace.python_env import PythonImports, redirect_variables
from vralphy.workspace.user_files import Signature, signature
from vralphy.workspace.workspace import Workspace
from vralphy.workspace.worktrees import Worktrees

MAX_COPY = 5_000_000_000


class InPlace:
    is_clean = False

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.project = workspace, workspace.project
        self._by_engine: dict[str, Signature] = {}

    @property
    def tree(self) -> str:
        return self._workspace.files.staged.tree

    @asynccontextmanager
    async def at(self, spec: JudgeSpec, runner: Runner) -> AsyncIterator[None]:
        workspace, setup = self._workspace, spec.settings.threads.setup
        async with workspace.lock:
            before, base = workspace.files.staged.tree, workspace.state.base
            needs_setup = setup and provision.dependency_files(workspace.git.diff(before, spec.tree))
            workspace.check_out(spec.tree)
            try:
                if needs_setup:
                    await run_setup(workspace, setup, runner)
                self._by_engine = workspace.state.user_files.rewritten_leftovers(workspace.git.top)
                yield
                _undo_writes(workspace, "changed while the gate ran")
            finally:
                if workspace.state.base == base or not workspace.task:
                    workspace.check_out(before if workspace.state.base == base else workspace.files.start.tree)
            if needs_setup:
                await run_setup(workspace, setup, runner)

    def written(self, *, green: bool) -> dict[str, Change]:
        files, top = self._workspace.files, self.project.git.top
        user_files, changes = files.state.user_files, files.changes(files.staged)
        # A leftover that the engine wrote to, and the gate did not, is the engine's work.
        claimed = {path for path, known in self._by_engine.items() if signature(top / path) == known}
        leftovers = {p: Change(is_wanted=p in claimed) for p in user_files.rewritten_leftovers(top)}
        return leftovers | changes.work


async def run_setup(workspace: Workspace, command: str, runner: Runner) -> None:
    """Bring the environment of a work tree in line with its files. If that fails, the gate decides if it matters."""
    await runner.run(workspace.project, "setup", command)
    _undo_writes(workspace, "changed by the set-up")


def _undo_writes(workspace: Workspace, reason: str) -> None:
    """Put tracked files back as they were staged. New files stay, and are never staged."""
    files, ownership, user_files = workspace.files, workspace.ownership, workspace.state.user_files
    changes = files.changes(files.staged)
    new = {path for path in changes.code if changes.work[path].untracked}
    user_files.add_leftovers(workspace.git.top, {*new, *user_files.leftovers})
    user_files.known_ignored.update(changes.ignored)
    ownership.restore_config()
    ownership.restore_user_files(by_engine=False)
    tracked = [path for path, change in changes.touched.items() if not change.untracked]
    paths = [p for p in tracked if not (workspace.project.is_input(p) or ownership.is_foreign(p, tracked=True))]
    files.put_back(changes, paths, f"{reason}: {listing(paths)}", files.staged)
    workspace.store(workspace.checkpoint.work)


class FullCopy:
    """Stands for the user's checkout where the gate is only tried, so that a fixer cannot change their files."""

    is_clean = False

    def __init__(self, source: Project, worktrees: Worktrees, holds: str = "") -> None:
        """If the source's files are known to be the tree `holds`, the copy gets the judged commit's in their place."""
        self.project, self._source, self._worktrees, self._holds = source, source, worktrees, holds

    @asynccontextmanager
    async def at(self, spec: JudgeSpec, runner: Runner) -> AsyncIterator[None]:
        top, timeout = self._source.git.top, spec.settings.gate.timeout
        names = [name for name in os.listdir(top) if name != ".git"]
        try:
            self.project = project = self._worktrees.add_for_gate(spec.commit)
        except (OSError, GitError) as error:
            raise Unfit(f"no copy could be made: {error}") from None
        try:
            await self._fill(names, [command for _, command in spec.commands], timeout)
            if self._holds:
                project.git.run("read-tree", self._holds)
                project.git.run("reset", "--quiet", "--hard")
            yield
        finally:
            self._worktrees.remove(project.git.top)

    async def _fill(self, names: list[str], commands: list[str], timeout: float) -> None:
        project, top = self.project, self._source.git.top
        room = min(MAX_COPY, shutil.disk_usage(project.git.top).free // 2)
        for path in (path for name in names for path in files_under(top, name)):
            if (room := room - os.lstat(top / path).st_size) < 0:
                raise Unfit("your checkout is too large to copy")
        redirect_variables(project, self._source)
        project.git.run("reset", "--quiet")
        for sibling in top.parent.iterdir():  # for dependencies such as ../library
            if sibling.name not in (top.name, project.git.top.name):
                (project.git.top.parent / sibling.name).symlink_to(sibling)
        try:
            PythonImports(project, commands).check_commands()
            await provision.copy_into(project, self._source, provision.patterns_for(project, names), timeout)
        except Stop as problem:
            raise Unfit(str(problem)) from None

    def written(self, *, green: bool) -> dict[str, Change]:
        return {}
