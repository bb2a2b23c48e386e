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
    """Gives their complaint, if they have one. They run in a checkout of the gate's, since they may need its tools."""
    with gate.checkouts.lend() as clean:
        checkout = clean.checkout
        hooks = GitHooks(clean.project, gate.runner.sandbox)
        with suppress(Unfit):  # the first gate reports that
            await clean.prepare(gate.spec(tip.commit, tip.tree, ()), gate.runner)
        for _ in range(2):  # a fixer refuses once
            checkout.renew_git(head=tip.head, branch=branch)
            checkout.install_hooks()
            complaint = await hooks.run("pre-commit")
            if complaint is None or not (fixed := checkout.git.paths("ls-files", "-z", "--modified")):
                break
            checkout.git.stage({}, fixed)
        return await _try_messages(hooks, gate.config, tip, branch) if complaint is None else complaint


async def _try_messages(hooks: GitHooks, config: Config, tip: Tip, branch: str) -> str | None:
    """The complaint, if no subject in a usual style passes."""
    git = hooks.project.git
    latest = (
        git.ask("log", "-1", "--no-merges", "--no-show-signature", "--format=%s", tip.head, "--") if tip.head else ""
    )
    signer = identity(git) if config.commit.signoff else ""
    complaint = None
    for subject in filter(None, (conventional(_SUBJECT), _SUBJECT, "feat: try the hooks", latest)):
        text = message(
            config.commit, subject, branch=branch, task="T1: Try", trailers={RUN_TRAILER: "trial"}, signer=signer
        )
        if (complaint := (await hooks.check_message(text))[1]) is None:
            return None
        complaint = complaint.replace(text.partition("\n")[0], "")  # so that it can be compared with a later one
    return complaint
