"""`threads merge`: delivering the commits of a side branch to the user's."""

from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.gate.types import Red
from vralphy.journal.lock import exclusive
from vralphy.land.replay import replay
from vralphy.text import clip, count
from vralphy.workspace.unfinished import UnfinishedWork


async def merge(run: Run) -> str:
    """`vralphy threads merge`. The run opens on the side branch, and delivers it once the gate has passed."""
    tip = run.tip
    git = run.project.git
    branch = tip.destination.side
    target = tip.destination.target
    with exclusive(git.tree_state / "lock", "`vralphy threads merge`", "in this tree"):
        await run.open(needs_engine=False)
        number = len(tip.delivery.own_commits())
        if red := await _rebase_and_gate(run):
            cure = f"The branch stays: `git merge {branch}` takes it by hand, and `git branch -D {branch}` drops it"
            lines = f"{branch} does not fit {target}: {red.for_user}", clip(red.output, 1500), cure
            raise Stop("\n".join(filter(None, lines)))
        tip.start_delivering()
        await run.deliver()
        if not tip.delivery.obstacle:
            for job, work in run.unfinished.all().items():
                UnfinishedWork(run.recorder.journal, run.project).add(job, saved=work.saved, attempt=work.attempt)
                run.unfinished.drop({job})
    return f"{branch} is merged into {target}: {count(number, 'commit')}"


async def _rebase_and_gate(run: Run) -> Red | None:
    """Replay the side branch's commits if the user's branch has moved; otherwise only gate the last of them."""
    if run.tip.delivery.has_diverged:
        return await replay(run.tip, run.gate, run.recorder)
    if not run.tip.delivery.is_ahead:
        return None
    report = await run.train.tip_report()
    if red := report.red:
        return Red(red.summary, red.output)
    return None
