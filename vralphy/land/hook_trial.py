"""Trying the user's hooks on a commit with no work in it, before an engine is paid."""

from collections.abc import Mapping

from vralphy.land.message import conventional, message
from vralphy.project.config import Config
from vralphy.repo.commit import Committer
from vralphy.repo.git import Git
from vralphy.repo.history import RUN_TRAILER

_SUBJECT = "Try the hooks"


def has_hooks(git: Git) -> bool:
    return any(map(git.has_hook, ("pre-commit", "prepare-commit-msg", "commit-msg")))


async def try_messages(committer: Committer, config: Config, branch: str, index: Mapping[str, str]) -> str | None:
    """The complaint, if no subject in a usual style passes."""
    latest = committer.git.ask("log", "-1", "--no-merges", "--no-show-signature", "--format=%s", "HEAD", "--")
    complaint = None
    for subject in filter(None, (conventional(_SUBJECT), _SUBJECT, "feat: try the hooks", latest)):
        text = message(config.commit, subject, branch, "T1: Try", {RUN_TRAILER: "trial"})
        if (complaint := await committer.check_message(text, index)) is None:
            return None
        complaint = complaint.replace(text.partition("\n")[0], "")  # so that it can be compared with a later one
    return complaint
