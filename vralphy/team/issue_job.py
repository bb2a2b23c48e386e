"""One GitHub issue as one job, on a branch of its own."""

import re

from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.importing import imported
from vralphy.repo.issues import Issue
from vralphy.run import preflight, remote
from vralphy.run.one_job import do
from vralphy.text import closing_nothing


async def do_issue(run: Run, *, issue: Issue, base_remote: str) -> str:
    report = await preflight.start(run)  # The remote may have this branch already, pushed from another clone.
    span = f"{run.tip.delivery.target_commit}..{run.tip.tip.head}"
    messages = run.project.git.run("log", "--format=%B", span, "--")
    if re.search(rf"(?m)^Closes #{issue.number}$", messages):
        reason = f"the branch has the work for issue #{issue.number} already"
        if report.red:
            raise Stop(f"{reason}, but the gate is red on it: {report.red.summary}", Exit.BLOCKED)
        return reason
    await _pull_base(run, base_remote)
    item = imported.from_issue(issue)
    title = closing_nothing(item.title)
    text = imported.quoted(title, item.text)
    return await do(run, text, checks=(), may_change_tests=False, title=title, closes=issue.number)


async def _pull_base(run: Run, base_remote: str) -> None:
    """Start from what has been merged on GitHub, which may be the work that this issue has waited for."""
    base = run.tip.destination.target
    name = f"{base_remote}/{base}"
    commit = await remote.fetch(run, base_remote, base)
    if not commit or run.project.git.contains(run.tip.tip.head, commit):
        return
    if problem := await remote.pull(run, commit, name=name):
        raise Stop(f"{name} could not be merged: {problem}", Exit.BLOCKED)
    run.read_inputs()
