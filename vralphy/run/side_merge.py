"""`threads merge`: bringing a worktree run's branch onto the user's, one green commit at a time."""

import re

from msgspec import structs

from vralphy.attempt.types import Candidate
from vralphy.errors import Stop
from vralphy.files import read_raw
from vralphy.gate.types import Red
from vralphy.journal.events import Committed
from vralphy.journal.store import Journal
from vralphy.journal.threads import SideBranch, store_side_branch
from vralphy.land.combine import combine
from vralphy.project.layout import CONFIG, Project
from vralphy.repo.commit import check_identity
from vralphy.repo.git import remove
from vralphy.run import side_branch
from vralphy.run.context import Run
from vralphy.text import clip, count
from vralphy.workspace import resume
from vralphy.workspace.opening import open_workspace
from vralphy.workspace.state import Patch


class SideMerge:
    def __init__(self, project: Project, journal: Journal, side: SideBranch) -> None:
        """Checks what can be checked, and takes over the specs and settings that the branch has changed."""
        self._project, self._git, self._journal, self._side = project, project.git, journal, side
        self._plan_path = project.plan_path
        git = self._git
        if side.has_worktree:
            raise Stop(f"the last run on {side.branch} was cut short; finish it with `vralphy build --worktree`")
        if git.run("branch", "--show-current") != side.target and git.resolve(f"refs/heads/{side.target}"):
            raise Stop(f"{side.branch} is meant for {side.target}; run `git switch {side.target}` first")
        self._head = git.run("rev-parse", "HEAD")
        self._tip = git.resolve(f"refs/heads/{side.branch}") or side.tip
        shared = git.ask("merge-base", "HEAD", self._tip)
        # After an amend or a rebase of the target, the merge base is older than the branch.
        is_older = git.contains(self._tip, side.origin) and git.contains(side.origin, shared)
        self._fork = side.merged or (shared if shared and not is_older else side.origin)
        self._commits = git.run("rev-list", "--reverse", f"{self._fork}..{self._tip}").split()
        changes = git.diff(self._fork, self._tip)
        settings = [p for p, c in changes.items() if c.new and (project.is_frozen(p) or p == project.prefix + CONFIG)]
        self._taken = self._take_over({path: self._text(self._tip, path) or "" for path in settings})

    def roll_back(self) -> None:
        """Restore the specs and settings that were taken over, unless a commit holds them."""
        for path, text in self._taken.items() if self._git.resolve("HEAD") == self._head else ():
            if read_raw(self._git.top / path) == text and path in self._side.start:
                side_branch.write_inputs(self._project, {path: self._side.start[path]})
            elif read_raw(self._git.top / path) == text:
                remove(self._git.top, path)

    def _text(self, commit: str, path: str) -> str | None:
        shown = self._git.raw("cat-file", "blob", f"{commit}:{path}", allow=(128,))
        return None if shown.returncode else shown.stdout.decode(errors="surrogateescape")

    def _take_over(self, texts: dict[str, str]) -> dict[str, str]:
        """Where the user has changed a file since, their version stands."""
        mine = {path: read_raw(self._git.top / path) for path in texts}
        wanted = {path: text for path, text in texts.items() if text != mine[path] == self._side.start.get(path)}
        side_branch.write_inputs(self._project, wanted)
        return wanted

    def _candidate(self, old: str, new: str, subject: str, engine: str = "") -> Candidate:
        """The branch's changes between two commits. Each of those has passed the suite guard."""
        side, path = self._side, self._plan_path
        at_start = side.start.get(path, "")
        before = at_start if old == side.origin else self._text(old, path) or at_start
        after = self._text(new, path) if self._commits else None
        after = side.inputs.get(path, after) if new == self._tip else after
        patch = Patch(self._git.tree_of(old), self._git.tree_of(new), before, after or at_start)
        return Candidate("", patch, subject, engine=engine, may_change_tests=True)

    async def merge(self, run: Run) -> str:
        side, workspace = self._side, run.workspace
        check_identity(self._git)
        open_workspace(workspace, run.config.gate, run.invocation.dirty)
        workspace.plan.refresh()
        whole = self._candidate(self._fork, self._tip, f"Merge {side.branch}")
        if self._commits:
            await self._land(run, whole)
        else:
            plan = combine(run.project, whole.patch, workspace.tip()).plan
            workspace.plan.write(plan)
            workspace.plan.accept(workspace.plan.read())
        resume.close(workspace)
        self._taken = {}
        self._take_over({path: text for path, text in side.inputs.items() if path != self._plan_path})
        side_branch.forget(self._project, self._journal, side)
        return f"{side.branch} is merged into {workspace.state.branch}: {count(len(self._commits), 'commit')}"

    async def _land(self, run: Run, whole: Candidate) -> None:
        await run.train.tip_report()  # the first gate shows where the gate can run
        tip = run.workspace.tip()
        if run.workspace.state.base == self._fork and (combine(run.project, whole.patch, tip).tree == whole.patch.tree):
            self._check(await run.train.land(whole, existing=self._tip))
        else:
            await self._replay(run, whole)
        self._check(await run.train.finish())

    async def _replay(self, run: Run, whole: Candidate) -> None:
        git, side = self._git, self._side
        messages = {
            commit: git.run("log", "-1", "--no-show-signature", "--format=%B", commit) for commit in self._commits
        }
        made = {event.commit: event for event in self._journal.every(Committed)}
        if not messages.keys() <= made.keys():
            raise Stop(f"{side.branch} holds a person's commit, which vralphy never rewrites; use `git merge`")
        if len(messages) > 1 and isinstance(verdict := await run.train.verify(whole), Red):
            self._check(verdict)
        since, red = self._fork, None
        for commit, message in messages.items():  # one that is red on its own joins the next
            trailers = dict(re.findall(r"(?m)^Vralphy-(\w+): (.*)", message))
            candidate = self._candidate(since, commit, message.partition("\n")[0], trailers.get("Engine", ""))
            closes = next(map(int, re.findall(r"(?m)^Closes #(\d+)$", message)), None)
            candidate = structs.replace(candidate, summary=made[commit].summary, closes=closes)
            with run.recorder.about(made[commit].task):
                red = await run.train.land(candidate)
            if not red:
                since = side.merged = commit
                store_side_branch(self._journal, side.branch, side)
        self._check(red)

    def _check(self, red: Red | None) -> None:
        if red:
            branch, target = self._side.branch, self._side.target
            cure = f"The branch stays: `git merge {branch}` takes it by hand, and `git branch -D {branch}` drops it"
            lines = f"{branch} does not fit {target}: {red.for_user}", clip(red.output, 1500), cure
            raise Stop("\n".join(filter(None, lines)))
