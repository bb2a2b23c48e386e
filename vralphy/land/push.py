"""Pushing what has landed. A failure never stops the run."""

import anyio

from vralphy.journal.events import Committed, Pushed
from vralphy.journal.recorder import Recorder
from vralphy.project.config import Config
from vralphy.repo.commit import Committer, push_remote
from vralphy.repo.git import Git
from vralphy.workspace.tip import RunTip


class Pusher:
    def __init__(self, git: Git, tip: RunTip, config: Config, recorder: Recorder) -> None:
        self._git, self._tip, self._config, self._recorder = git, tip, config, recorder
        self._pushing = anyio.Lock()
        self._pushed: str | None = None

    async def push(self) -> None:
        """If the user wants that. Commits that wait for delivery stay here, since they may yet be replayed."""
        destination, recorder = self._tip.destination, self._recorder
        if not (self._config.push and (recorder.tally[Committed] or self._tip.has_delivered)):
            return
        async with self._pushing:
            commit = self._tip.tip.head
            if not commit or commit == self._pushed or (destination.delivers and self._tip.is_ahead):
                return
            self._pushed = commit
            if not (remote := push_remote(self._git, destination.branch)):
                recorder.notice("push", "nothing is pushed: the repository has no remote to push to")
                return
            problem = await Committer(self._git, self._config.limits.git).push(remote, destination.branch, commit)
            recorder.emit(Pushed(remote=remote, ok=problem is None, message=problem or ""))
