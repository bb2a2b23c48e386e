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
    """The time, cost and token limits of all issues together. Each issue's run gets what earlier runs have left."""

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
        """Write what is left into the flags of the next run. Return False if a limit is used up."""
        seconds = None if self._deadline is None else int(self._deadline - time.time())
        cost = None if self._cost is None else round(self._cost, 4)
        if seconds is not None:
            self._flags["limits.time"] = f"{seconds}s"
        if cost is not None:
            self._flags["limits.cost"] = str(cost)
        if self._tokens is not None:
            self._flags["limits.tokens"] = str(self._tokens)
        return all(amount is None or amount > 0 for amount in (seconds, cost, self._tokens))


def one_pull_request_each(shared: Shared, label: str, *, watch: bool) -> int:
    project = find_project(shared)
    limits = loading.load(project.root, shared.flags).limits
    found = anyio.run(issues.with_label, project.git, label)
    budget = _SharedBudget(shared.flags, tokens=limits.tokens)
    tell = partial(say, error=shared.json)
    code = int(Exit.DONE)
    if not found:
        tell(f"There is nothing to do: no open issue has the label {label}")
    started = 0
    for issue in found:
        if issue.waits_for:  # This issue's branch would lack the work of the issues that it depends on.
            tell(f"Issue #{issue.number} waits for {listing(issue.waits_for)}", fg="yellow")
            code = Exit.BLOCKED
            continue
        if started >= limits.iterations or not budget.pass_on():
            tell(f"Stopped: a limit is reached before issue #{issue.number}", fg="yellow")
            return Exit.LIMIT
        started += 1
        invocation = invocation_for(shared, "do", branch=f"issue-{issue.number}", worktree=True)
        invocation = replace(invocation, listener=budget.listen)
        check_pull_request(shared, invocation)
        body = with_pull_request(invocation, partial(_do_issue, issue=issue), watch=watch)
        ended = run_loop(shared, invocation, body)
        issue_code = open_pull_request(shared, invocation, ended)
        if issue_code not in (Exit.DONE, Exit.BLOCKED):
            return issue_code
        code = code or issue_code
    return code


async def _do_issue(run: Run, issue: Issue) -> str:
    await preflight.start(run)  # The remote may have this branch already, pushed from another clone.
    span = f"{run.tip.delivery.target_commit}..{run.tip.tip.head}"
    messages = run.project.git.run("log", "--format=%B", span, "--")
    if re.search(rf"(?m)^Closes #{issue.number}$", messages):
        return f"the branch has the work for issue #{issue.number} already"
    item = imported.from_issue(issue)
    title = closing_nothing(item.title)
    text = imported.quoted(title, item.text)
    return await do(run, text, checks=(), may_change_tests=False, title=title, closes=issue.number)
