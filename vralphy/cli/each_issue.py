"""`build --issues LABEL --pr --each`: a branch and a pull request for each issue, under one budget."""

import re
import time
from dataclasses import replace
from functools import partial

import anyio

from vralphy.cli.loops import invocation_for, run_loop
from vralphy.cli.publishing import check_pull_request, open_pull_request, with_pull_request
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared
from vralphy.context.run import Run
from vralphy.errors import Exit
from vralphy.importing import imported
from vralphy.journal.events import Event, Ready, RunEnded
from vralphy.repo import issues
from vralphy.repo.issues import Issue
from vralphy.run import preflight
from vralphy.run.one_job import do
from vralphy.settings import loading
from vralphy.text import closing_nothing, listing
from vralphy.views.output import say


class _SharedBudget:
    """Each issue is a run of its own, which gets what the earlier ones have left."""

    def __init__(self, flags: dict[str, str], *, tokens: int | None) -> None:
        self._flags = flags
        self._tokens = tokens
        self._cost: float | None = None
        self._deadline: float | None = None

    def listen(self, event: Event) -> None:
        if isinstance(event, Ready) and self._deadline is None:
            self._deadline = event.deadline
            self._cost = event.max_cost
        if isinstance(event, RunEnded) and self._cost is not None:
            self._cost -= event.cost or 0
        if isinstance(event, RunEnded) and self._tokens is not None:
            self._tokens -= event.tokens

    def pass_on(self) -> bool:
        """Set the next run's limits. False if nothing is left."""
        seconds = None if self._deadline is None else int(self._deadline - time.time())
        cost = None if self._cost is None else round(self._cost, 4)
        left = {"limits.time": (seconds, "s"), "limits.cost": (cost, ""), "limits.tokens": (self._tokens, "")}
        self._flags.update({key: f"{amount}{unit}" for key, (amount, unit) in left.items() if amount is not None})
        return all(amount is None or amount > 0 for amount, _ in left.values())


def one_pull_request_each(shared: Shared, label: str, *, watch: bool) -> int:
    project = find_project(shared)
    limits = loading.load(project.root, shared.flags).limits
    found = anyio.run(issues.with_label, project.git, label)
    budget = _SharedBudget(shared.flags, tokens=limits.tokens)
    tell = partial(say, error=shared.json)
    code = int(Exit.DONE)
    if not found:
        tell(f"There is nothing to do: no open issue has the label {label}")
    for number, issue in enumerate(found):
        if issue.waits_for:  # its branch would lack their work
            tell(f"Issue #{issue.number} waits for {listing(issue.waits_for)}", fg="yellow")
            code = Exit.BLOCKED
            continue
        if number >= limits.iterations or not budget.pass_on():
            tell(f"Stopped: a limit is reached before issue #{issue.number}", fg="yellow")
            return Exit.LIMIT
        invocation = invocation_for(shared, "do", branch=f"issue-{issue.number}", worktree=True)
        invocation = replace(invocation, listener=budget.listen)
        check_pull_request(shared, invocation)
        body = with_pull_request(invocation, partial(_do_issue, issue=issue), watch=watch)
        ended = open_pull_request(shared, invocation, run_loop(shared, invocation, body))
        if ended not in (Exit.DONE, Exit.BLOCKED):
            return ended
        code = code or ended
    return code


async def _do_issue(run: Run, issue: Issue) -> str:
    await preflight.start(run)  # the remote may have this branch already, from another clone
    span = f"{run.tip.target_commit}..{run.tip.tip.head}"
    if re.search(rf"(?m)^Closes #{issue.number}$", run.project.git.run("log", "--format=%B", span, "--")):
        return f"the branch has the work for issue #{issue.number} already"
    item = imported.from_issue(issue)
    title = closing_nothing(item.title)
    return await do(run, imported.quoted(title, item.text), (), False, title=title, closes=issue.number)
