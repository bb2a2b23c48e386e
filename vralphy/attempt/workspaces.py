"""The run's pool of checkouts for engines. Each serves one job at a time, and is reset to the tip for the next."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio

from vralphy.calls.caller import Caller
from vralphy.calls.machine import ThisMachine
from vralphy.checkouts import provision, python_env
from vralphy.checkouts.checkout import is_within
from vralphy.checkouts.python_env import PythonImports
from vralphy.checkouts.store import CheckoutStore
from vralphy.errors import Stop
from vralphy.files import delete
from vralphy.gate.environment import Environment
from vralphy.gate.gate import Gate
from vralphy.repo import kinds
from vralphy.repo.git import remove
from vralphy.tip.state import Patch, Tip
from vralphy.tip.tip import RunTip
from vralphy.workspace.unfinished import UNFINISHED_WORK, UnfinishedWork, in_hand_folder
from vralphy.workspace.workspace import Workspace


@dataclass(kw_only=True)
class _State:
    environment: Environment
    is_used: bool = False  # a job of this run has worked here, so the files outside git are worth saving
    is_spoiled: bool = True  # it may hold files or packages of work that has not landed
    settings: frozenset[str] = frozenset()  # the engines' local settings that were copied in


class Workspaces:
    def __init__(
        self,
        store: CheckoutStore,
        *,
        tip: RunTip,
        gate: Gate,
        caller: Caller,
        unfinished: UnfinishedWork,
        needs_environment: bool,
    ) -> None:
        """`needs_environment` is false if none of the project's commands will run here, so nothing is installed."""
        self._store = store
        self._tip = tip
        self._gate = gate
        self._caller = caller
        self._unfinished = unfinished
        self._recorder = caller.recorder
        self._states: dict[Workspace, _State] = {}
        self._idle: list[Workspace] = []
        self._warming = anyio.Lock()
        self._is_warm = False
        self._needs_environment = needs_environment
        self._user_files: list[str] = []

    def show_user_files(self, paths: Iterable[str]) -> None:
        """Copy these untracked files of the user's into each checkout. Only commands that commit nothing do this."""
        self._user_files = list(paths)

    @asynccontextmanager
    async def lend(self, start: Tip | None = None) -> AsyncIterator[Workspace]:
        """Lend a checkout of `start`, or of the tip. Work left in it is saved, so that its job can resume later."""
        workspace = self._idle.pop() if self._idle else self._create()
        await self.move(workspace, start or self._tip.tip)
        await self._warm_up(workspace)
        try:
            yield workspace
        finally:
            self.save_work(workspace, UNFINISHED_WORK, may_resume=True)
            self._idle.append(workspace)  # if saving fails, the next run finds the work as after a crash

    @asynccontextmanager
    async def lend_throwaway(self) -> AsyncIterator[Workspace]:
        """A checkout with the tip's files and environment alone. Nothing that is done in it is kept or saved."""
        workspace = self._idle.pop() if self._idle else self._create()
        self.spoil(workspace)
        await self.move(workspace, self._tip.tip)
        workspace.forget()
        workspace.is_throwaway = True
        try:
            yield workspace
        finally:
            workspace.is_throwaway = False
            self.spoil(workspace)
            self._states[workspace].is_used = False
            self._idle.append(workspace)

    def _create(self) -> Workspace:
        checkout = self._store.take("work" if self._needs_environment else "bare")
        destination = self._tip.destination
        workspace = Workspace(
            checkout,
            self._recorder,
            config=self._gate.config.gate,
            branch=destination.branch,
            records=in_hand_folder(checkout.home, destination),
        )
        self._states[workspace] = _State(environment=Environment(checkout))
        return workspace

    def save_work(self, workspace: Workspace, reason: str, *, may_resume: bool) -> int | None:
        """Save the work of the job in this checkout, and end that job. Returns the id of the save, if there is one."""
        job = workspace.in_hand
        if job.task and not job.outcome:
            self.spoil(workspace)
        handed_in = workspace.handed_in
        saved = workspace.save_work(reason)
        if saved and job.key and may_resume:
            self._unfinished.add(job.key, saved=saved, attempt=job.attempt, handed_in=handed_in)
        return saved

    def spoil(self, workspace: Workspace) -> None:
        """Mark a checkout for cleaning, so that the next job finds nothing built for work that did not land."""
        self._states[workspace].is_spoiled = True

    async def move(self, workspace: Workspace, tip: Tip, *, keeps_job: bool = False) -> None:
        """Check out `tip`. Ignored files stay unless the checkout is spoiled, since builds and workflows need them."""
        state = self._states[workspace]
        checkout = workspace.checkout
        job = workspace.in_hand if keeps_job else None
        if job:
            workspace.store(staged=workspace.files.staged.tree)
        for path in state.settings:
            remove(checkout.top, path)
        checkout.copied -= state.settings
        await self._prepare(workspace, tip)
        self._remove_strays(workspace)
        state.settings = frozenset(provision.engine_settings(checkout, self._agent_folders()))
        checkout.copy_in(state.settings)
        workspace.start_at(tip, job)
        workspace.files.gate_output = self._gate.output
        state.is_used = True
        state.is_spoiled = False

    async def _prepare(self, workspace: Workspace, tip: Tip) -> None:
        state = self._states[workspace]
        config = self._gate.config
        save_outside = workspace.save.outside_git if state.is_used else lambda: None
        if not self._needs_environment:
            await state.environment.move(tip.tree, setup="")
            if state.is_spoiled:
                save_outside()
                for path in workspace.checkout.outside_git():
                    delete(workspace.git.top / path)
            return
        setup = await state.environment.prepare(
            tree=tip.tree,
            commit=tip.commit,
            config=config,
            runner=self._gate.runner,
            user_files=self._gate.user_files,
            has_landed=not state.is_spoiled,
            keeps_ignored=not state.is_spoiled,
            before_sweep=save_outside,
        )
        if setup:  # an installer may rewrite its lock file
            workspace.checkout.move(tip.tree)
        if state.environment.is_new or not state.is_used:
            with suppress(Stop):  # the gate's own checkout runs into the same error, and reports it
                imports = PythonImports(workspace.project, self._gate.commands.values(), self._caller.sandbox)
                await imports.isolate(has_setup=False)

    def _remove_strays(self, workspace: Workspace) -> None:
        """Delete the last job's untracked files, which would otherwise count as the next job's work."""
        git = workspace.git
        checkout = workspace.checkout
        status = checkout.scan()
        untracked = [path for path, change in status.changes.items() if change.untracked]
        ignored_inputs = [path for path in workspace.project.inputs_on_disk() if is_within(path, set(status.ignored))]
        for path in (*untracked, *ignored_inputs):
            if not (path.endswith("/") or checkout.is_provided(path) or kinds.is_by_product(git.top, path)):
                delete(git.top / path)
        checkout.copy_in(self._user_files)

    def _agent_folders(self) -> Iterable[str]:
        traits = [slot.traits for slot in self._caller.pool.slots]
        return [name for own in traits for name in (*own.agents_dirs, *own.skills_dirs) if not name.startswith("~")]

    async def put_on(self, workspace: Workspace, tip: Tip, patch: Patch, *, tree: str, plan: str) -> None:
        """Rebase a job's work onto `tip`. `tree` and `plan` are the result of applying `patch` there."""
        is_on_tip = workspace.tip.tree == tip.tree and workspace.tip.plan == tip.plan
        if is_on_tip and workspace.files.staged.tree == tree:
            return
        await self.move(workspace, tip, keeps_job=True)
        workspace.put_work(patch, tree=tree, plan=plan)
        if self._states[workspace].environment.is_new:
            await self.install_for_work(workspace)

    async def install_for_work(self, workspace: Workspace) -> None:
        """After work was restored: install the dependencies it has added, and undo the installer's edits to files."""
        files = workspace.files
        if self._needs_environment and provision.dependency_files(files.staged.changes):
            workspace.store(staged=files.staged.tree)
            environment = self._states[workspace].environment
            await environment.install_for_work(
                commit=workspace.tip.commit, config=self._gate.config, runner=self._gate.runner
            )
            changes = files.changes(files.staged)
            files.revert(changes, changes.work)

    async def _warm_up(self, workspace: Workspace) -> None:
        """Some engines fail if several copies start for the first time at once."""
        caller = self._caller
        async with self._warming:
            if self._recorder.thread and not self._is_warm and isinstance(caller.machines, ThisMachine):
                for slot in (slot for slot in caller.pool.slots if not slot.out):
                    await slot.engine.warm_up(workspace.git.user_env | {**slot.engine.settings.env})
                self._is_warm = True

    async def warn_if_installed_at_home(self) -> None:
        """Without the sandbox, an engine may have installed its checkout into the user's Python environment."""
        if not self._idle or self._caller.sandbox.kind:
            return
        imports = PythonImports(self._idle[0].project, self._gate.commands.values(), self._caller.sandbox)
        if await imports.home_is_redirected():
            self._recorder.notice("user_files", f"an engine has {python_env.REDIRECTED}")

    def close(self) -> None:
        while self._idle:
            workspace = self._idle.pop()
            if self._states[workspace].is_used:
                workspace.save.outside_git()
            workspace.forget()
