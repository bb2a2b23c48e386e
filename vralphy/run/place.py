"""Where a job's attempts run: the user's checkout or a worktree. It keeps their files from turn to turn."""

from collections.abc import Iterable

from vralphy.attempt import left_out, staging
from vralphy.attempt.attempt import attempt
from vralphy.attempt.types import Assignment, AttemptResult, AttemptSpec, Candidate
from vralphy.calls.caller import UNFINISHED
from vralphy.errors import Stop
from vralphy.gate.in_place import run_setup
from vralphy.gate.types import Red
from vralphy.land.combine import combine
from vralphy.repo.git import Difference
from vralphy.repo.restore import restore
from vralphy.run.context import Run
from vralphy.text import listing, one_line
from vralphy.workspace.provision import changes_environment, dependency_files, setup_command
from vralphy.workspace.state import Patch
from vralphy.workspace.workspace import Workspace

SET_ASIDE = "set aside"
_MAX_LANDED = 20
_REBASED = "Other work has landed, and yours now sits on top of it: see `git log` and `git diff HEAD`."


class Place:
    def __init__(self, run: Run, workspace: Workspace) -> None:
        self._run, self.workspace = run, workspace
        self.is_worktree = workspace is not run.workspace
        self.changes: dict[str, Difference] = {}  # of the job's last candidate, for the thread's report
        self._has_environment = not self.is_worktree or run.needs_thread_environments
        self._is_environment_old = False

    async def begin(self, assignment: Assignment) -> int:
        """Take up a job, with what an interrupted run left of it. Gives the number of turns that that run took."""
        run, workspace, label = self._run, self.workspace, assignment.task.label
        unfinished = None if assignment.kind == "shell" else run.unfinished.all().get(label)  # a command starts over
        workspace.begin_task(label, assignment.task if assignment.kind == "task" else None)
        self.changes = {}
        if not unfinished:
            return 0
        workspace.checkpoint.attempt = unfinished.attempt
        workspace.expect_changes()
        for save in (save for save in workspace.save.saves.all() if save.id == unfinished.saved):
            try:
                restored = restore(workspace.save.saves, save)
            except Stop as error:
                run.recorder.notice("resume", f"saved work {save.id} stays saved: {error}")
                continue
            if restored.backup:
                workspace.save.announce(restored.backup, "files that the resumed work replaced")
            run.recorder.notice("resume", f"resuming the unfinished work saved as {save.id}")
            run.recorder.tell_engine(UNFINISHED)
            if restored.conflicts:
                run.recorder.tell_engine(f"Resolve the conflicts in {listing(restored.conflicts)}.")
        run.unfinished.drop({label})
        changes = workspace.collect()
        setup = dependency_files(changes.code) and setup_command(workspace.project, run.config.threads)
        if setup and self._has_environment and not staging.stage(workspace, run.config.gate, changes, None):
            await run_setup(workspace, setup, run.gate.runner)
        return unfinished.attempt

    async def attempt(self, spec: AttemptSpec, turns_taken: int) -> AttemptResult:
        self.workspace.checkpoint.attempt = turns_taken
        result = await attempt(spec, self.workspace, self._run.caller)
        self.changes = self.workspace.files.staged.changes or self.changes
        return result

    async def take_back(self, candidate: Candidate, red: Red, gate: tuple[str, ...]) -> Red:
        """After a candidate was refused: explain the failure, and put a worktree's work on the newest tip."""
        red = left_out.explain(self.workspace, red, (*gate, *candidate.checks)) if red.clean else red
        tip = self._run.workspace.tip()
        if not self.is_worktree or (tip.tree, tip.plan) == (candidate.patch.base, candidate.patch.plan_before):
            return red
        combined, landed = combine(self._run.project, candidate.patch, tip), self._landed_since()
        await self.follow_tip(combined.tree, combined.plan)
        self._run.recorder.tell_engine(_REBASED + landed)
        return Red(f"on top of what landed meanwhile, {red.reason}", red.output, red.clean)

    def _landed_since(self) -> str:
        """The commits that the engine has not seen, each with its files."""
        run, since = self._run, self.workspace.state.base
        if not run.workspace.state.base:
            return ""
        options = "--no-show-signature", "--format=%H %s", f"-{_MAX_LANDED}", f"{since}..{run.workspace.state.base}"
        lines = []
        for commit, _, subject in (
            row.partition(" ") for row in run.project.git.run("log", *options).split("\n") if row
        ):
            files = run.project.git.paths("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-only", commit)
            names = listing((path for path in files if not run.project.is_note(path)), 8)
            lines.append(f"\n  - {commit:.8} {one_line(subject, 100)}" + f" ({names})" * bool(names))
        return " The failure may come from how it fits with these commits:" * bool(lines) + "".join(lines)

    async def follow_tip(self, tree: str = "", plan: str | None = None) -> None:
        """Move a worktree to the tip, and bring its environment up to date if a manifest has changed there."""
        self._move_to_tip(tree, plan)
        if self._is_environment_old and self._has_environment and (setup := self._run.config.threads.setup):
            await run_setup(self.workspace, setup, self._run.gate.runner)
        self._is_environment_old = False

    def _move_to_tip(self, tree: str = "", plan: str | None = None) -> None:
        workspace, tip = self.workspace, self._run.workspace.tip()
        self._is_environment_old |= changes_environment(workspace.git.diff(workspace.files.start.tree, tip.tree))
        workspace.move_to(tip, tree, plan)

    async def set_aside(self, reason: str) -> int | None:
        """Save the code and take it out, with what was installed for it. Specs, plan and guide stay."""
        run, workspace = self._run, self.workspace
        files, changes = workspace.files, workspace.collect()
        problems = staging.file_problems(workspace, run.config.gate, changes)
        paths = {*changes.code, *staging.hidden(workspace, changes)[0], *problems}
        # A manifest that was changed and changed back may have left packages too.
        manifests = [path for path in dependency_files(workspace.git.paths("ls-files", "-z")) if workspace.is_new(path)]
        stranded = set(left_out.uncommittable_code(workspace, changes)) - paths
        saved = files.put_back(changes, paths, reason)
        if stranded:
            workspace.save.files(stranded, f"left in place, and in no commit: {listing(stranded)}", stranded)
        # What a reverted ignore rule uncovers is no later task's work.
        changes = files.changes()
        strays = (path for path in changes.code if changes.work[path].untracked)
        workspace.state.user_files.add_leftovers(workspace.git.top, strays)
        workspace.plan.salvage()
        run.recorder.for_engine.clear()
        files.stage(workspace.collect())
        await self.restore_environment({*paths, *manifests})
        return saved

    async def restore_environment(self, paths: Iterable[str]) -> None:
        """After these files were taken out: install what the manifests now name."""
        if not (self._has_environment and (manifests := dependency_files(paths))):
            return
        run = self._run
        if setup := setup_command(self.workspace.project, run.config.threads):
            await run_setup(self.workspace, setup, run.gate.runner)
        elif not self.is_worktree:
            text = f"a change to {listing(manifests)} was taken back, but packages installed for it may remain"
            run.recorder.notice("user_files", f"{text}; [threads] setup would put them back")

    def notes(self, plan: str) -> Patch:
        """The changes to the guide and the other notes, with this plan."""
        workspace = self.workspace
        workspace.plan.write(plan)
        workspace.files.stage(workspace.collect())
        return workspace.patch(plan)

    def drop_notes(self) -> None:
        workspace, changes = self.workspace, self.workspace.collect()
        assert workspace.plan.accepted
        workspace.files.put_back(changes, changes.work, "changes to the plan or the guide that fail the gate")
        workspace.plan.write(workspace.plan.accepted.text)

    def end(self) -> None:
        """All of the job's work has landed, or is carried in the user's checkout."""
        workspace = self.workspace
        if self.is_worktree:
            if lost := workspace.git.filtered_out({path: c.new for path, c in workspace.files.staged.changes.items()}):
                saved = workspace.save.files(
                    lost, reason := f"a filter keeps part of these out of git: {listing(lost)}"
                )
                self._run.recorder.notice("left_out", f"{reason}; `vralphy restore {saved}` brings it here")
            self._move_to_tip()
        workspace.end_task()
