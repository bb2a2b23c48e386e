"""Pushing what has landed. A failure does not stop the run."""

import anyio

from vralphy.errors import Stop
from vralphy.gate.gate import Gate
from vralphy.journal.events import Committed, Pushed
from vralphy.journal.recorder import Recorder
from vralphy.journal.threads import commit_tasks
from vralphy.project.secrets import without_logins
from vralphy.repo.commit import Committer, push_remote
from vralphy.sandbox.git_hooks import GitHooks
from vralphy.text import one_line
from vralphy.tip.tip import RunTip


class Pusher:
    def __init__(self, gate: Gate, tip: RunTip, recorder: Recorder) -> None:
        self._gate = gate
        self._tip = tip
        self._recorder = recorder
        self._git = gate.project.git
        self._config = gate.config
        self._pushing = anyio.Lock()
        self._pushed: str | None = None
        self.merging = anyio.Lock()  # held while a colleague's commits are merged
        self.unmergeable: set[str] = set()  # the remote's commits that could not be merged
        self.objection = ""  # why nothing may be pushed
        self.problem = ""  # why the last push failed

    @property
    def remote(self) -> str | None:
        return push_remote(self._git, self._tip.destination.branch)

    def _has_work(self, head: str) -> bool:
        """Whether this run has made commits, or the remote lacks some of an earlier run."""
        if self._recorder.tally[Committed] or self._tip.delivery.has_delivered:
            return True
        unpushed = self._git.run("rev-list", "--max-count=1000", head, "--not", f"--remotes={self.remote}", "--")
        return not commit_tasks(self._recorder.journal).keys().isdisjoint(unpushed.split())

    async def push(self, *, again: bool = False) -> None:
        """Push the tip's commit. A failure sets `problem`, and the same commit is tried once more only with `again`.

        Commits that have not reached the user's branch yet are not pushed, since they may still be rebased.
        """
        destination = self._tip.destination
        recorder = self._recorder
        if not (self._config.push and self._tip.tip.head and self._has_work(self._tip.tip.head)):
            return
        async with self._pushing:
            commit = self._tip.tip.head
            is_tried = commit == self._pushed and not (again and self.problem)
            if not commit or is_tried or (destination.delivers and self._tip.delivery.is_ahead):
                return
            self._pushed = commit
            remote = None if self.objection else self.remote
            if not remote:
                self.problem = self.objection or "the repository has no remote to push to"
                recorder.notice("push", f"nothing is pushed: {self.problem}")
                return
            committer = Committer(self._git, self._config.limits.git)
            problem = await self._run_hook(remote, commit)
            if not problem:
                problem = await committer.push(remote, destination.branch, commit)
            self.problem = problem or ""
            recorder.emit(Pushed(remote=remote, ok=problem is None, message=self.problem))

    async def _run_hook(self, remote: str, commit: str) -> str | None:
        """Returns why the pre-push hook refuses, if it does. It often runs tests, so it runs in a gate checkout."""
        git = self._git
        gate = self._gate
        branch = self._tip.destination.branch
        if not git.has_hook("pre-push"):
            return None
        before = git.resolve(f"refs/remotes/{remote}/{branch}") or "0" * len(commit)
        try:
            with gate.checkouts.lend() as clean:
                await clean.prepare(gate.spec(commit, git.tree_of(commit), ()), gate.runner.silent)
                clean.checkout.renew_git(head=commit, branch=branch)
                clean.checkout.install_hooks()
                complaint = await GitHooks(clean.project, gate.runner.sandbox).check_push(
                    remote=remote,
                    address=without_logins(git.run("remote", "get-url", "--push", "--", remote)),
                    update=f"refs/heads/{branch} {commit} refs/heads/{branch} {before}",
                )
        except Stop as problem:
            return str(problem)
        if complaint is None:
            return None
        return one_line(f"the pre-push hook refused it: {complaint[-300:]}", 400)
