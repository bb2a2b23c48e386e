"""Keeping the branch in step with its remote: a colleague's commits are merged, and pushed ones never rewritten."""

from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.repo import history
from vralphy.repo.commit import Committer
from vralphy.run.merging import merge_commit

_MAX_ROUNDS = 3  # of merging, while others keep pushing


async def fetch(run: Run, remote: str, branch: str) -> str | None:
    """The commit of the remote's branch. None if that cannot be fetched; a push then shows whether it matters."""
    try:
        return await Committer(run.project.git, run.config.limits.git).fetch(remote, branch)
    except Stop as problem:
        run.recorder.notice("remote", f"{remote}/{branch} could not be fetched: {problem}")
        return None


async def take_colleagues_commits(run: Run) -> bool:
    """If pushing is on, fetch the remote's branch and merge its new commits. True if the tip has gained any."""
    git = run.project.git
    branch = run.tip.destination.branch
    remote = run.pusher.remote
    if not (run.config.push and run.invocation.commits and remote):
        return False
    async with run.pusher.merging:
        theirs = await fetch(run, remote, branch)
        head = run.tip.tip.head
        name = f"{remote}/{branch}"
        if theirs and history.was_rewritten(git, name, head=head):
            run.pusher.objection = f"a forced push has taken commits off {name}, and a push would bring them back"
            return False
        if not theirs or git.contains(head, theirs) or theirs in run.pusher.unmergeable:
            return False
        if history.was_on_branch(git, branch, theirs):
            problem: str | None = "you have taken its commits off your branch, so only you can decide what to push"
        else:
            problem = await pull(run, theirs, name=name)
        if problem:
            run.pusher.unmergeable.add(theirs)
            run.recorder.notice("push", f"{name} was not merged: {problem}")
            return False
    run.recorder.notice("start", f"took the new commits of {name}")
    return True


async def pull(run: Run, commit: str, *, name: str) -> str | None:
    """Bring a fetched commit into the tip, by fast-forward or by a gated merge. Returns the reason if that fails."""
    if run.project.git.contains(commit, run.tip.tip.head) and not run.tip.carried_code:
        run.tip.take_commit(commit)
        return None
    return await merge_commit(run, commit, name=name)


async def push(run: Run, *, again: bool = False) -> None:
    """Push the tip. If that fails, merge what is new on the remote, and push the result."""
    await run.pusher.push(again=again)
    for _ in range(_MAX_ROUNDS):
        if not (run.pusher.problem and run.gate.commands):
            return
        if not await take_colleagues_commits(run):
            return
        await run.pusher.push()


async def push_at_end(run: Run) -> None:
    """Raises Stop if work has not reached the remote."""
    if run.tip.is_open and run.invocation.commits:
        await push(run, again=True)
        if run.pusher.problem:
            raise Stop(f"the work has not reached the remote: {run.pusher.problem}", Exit.BLOCKED)
