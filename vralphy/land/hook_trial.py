"""Trying the user's hooks on a commit with no work in it, before an engine is paid."""

from contextlib import suppress

from vralphy.gate.clean import Unfit
from vralphy.gate.gate import Gate
from vralphy.land.message import conventional, message
from vralphy.repo.commit import identity
from vralphy.repo.git import Git
from vralphy.repo.history import RUN_TRAILER
from vralphy.sandbox.git_hooks import GitHooks
from vralphy.settings.config import Config
from vralphy.tip.state import Tip

_SUBJECT = "Try the hooks"


def has_hooks(git: Git) -> bool:
    return any(map(git.has_hook, ("pre-commit", "prepare-commit-msg", "commit-msg")))


async def try_hooks(gate: Gate, tip: Tip, *, branch: str) -> str | None:
    """Returns what a hook printed if it refuses. Hooks run in a gate checkout, since they may need its tools."""
    with gate.checkouts.lend() as clean:
        checkout = clean.checkout
        hooks = GitHooks(clean.project, gate.runner.sandbox)
        with suppress(Unfit):  # the first gate runs into the same error, and reports it
            await clean.prepare(gate.spec(tip.commit, tip.tree, ()), gate.runner)
        for _ in range(2):  # a formatter refuses the commit in which it has changed files, and passes the next
            checkout.renew_git(head=tip.head, branch=branch)
            checkout.install_hooks()
            complaint = await hooks.run("pre-commit")
            if complaint is None:
                break
            fixed = checkout.git.paths("ls-files", "-z", "--modified")
            if not fixed:
                break
            checkout.git.stage({}, fixed)
        if complaint is not None:
            return complaint
        return await _try_messages(hooks, gate.config, tip, branch)


async def _try_messages(hooks: GitHooks, config: Config, tip: Tip, branch: str) -> str | None:
    """Try subjects in the usual styles on the message hooks. Returns the last complaint if none of them passes."""
    git = hooks.project.git
    latest: str | None = ""
    if tip.head:
        latest = git.ask("log", "-1", "--no-merges", "--no-show-signature", "--format=%s", tip.head, "--")
    signer = identity(git) if config.commit.signoff else ""
    complaint = None
    for subject in filter(None, (conventional(_SUBJECT), _SUBJECT, "feat: try the hooks", latest)):
        text = message(
            config.commit, subject, branch=branch, task="T1: Try", trailers={RUN_TRAILER: "trial"}, signer=signer
        )
        _, complaint = await hooks.check_message(text)
        if complaint is None:
            return None
        # Remove the subject from the complaint, so that it can be compared with the one about a real commit.
        complaint = complaint.replace(text.partition("\n")[0], "")
    return complaint
