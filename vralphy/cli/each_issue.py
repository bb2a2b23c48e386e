"""`build --issues LABEL --pr --each`: a branch and a pull request for each issue, under one budget."""

import re
import time
from dataclasses import replace
from functools import partial

import anyio

from vralphy.cli.loops import invocation_for, run_loop
from vralphy.cli.publishing import check_pull_request, open_pull_request, with_pull_request
from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared
from vralphy.errors import Exit, Stop
from vralphy.journal.events import Event, Ready, RunEnded, TaskStarted
from vralphy.journal.threads import side_branches
from vralphy.project.layout import Project
from vralphy.repo import history, issues
from vralphy.repo.issues import Issue
from vralphy.repo.pull_request import Route
from vralphy.settings import loading
from vralphy.team.issue_job import do_issue
from vralphy.text import listing
from vralphy.views.output import say


class _SharedBudget:
    """The time, cost and token limits of all issues together. Each issue's run gets what earlier runs have left."""

    def __init__(self, flags: dict[str, str], *, tokens: int | None) -> None:
        self._flags = flags
        self._tokens = tokens
        self._cost: float | None = None
        self._deadline: float | None = None
        self.busy_runs: set[str] = set()  # the runs that have had a job to do

    def listen(self, event: Event) -> None:
        if isinstance(event, TaskStarted):
            self.busy_runs.add(event.run)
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
    current = history.current_branch(project.git)
    if re.fullmatch(r"issue-\d+", current):
        raise Stop(f"each issue's branch would start from {current}; switch to the branch that they are for")
    limits = loading.load(project.root, shared.flags).limits
    found = anyio.run(issues.with_label, project.git, label)
    budget = _SharedBudget(shared.flags, tokens=limits.tokens)
    tell = partial(say, error=shared.json)
    code = int(Exit.DONE)
    if not found:
        tell(f"There is nothing to do: no open issue has the label {label}")
    for issue in found:
        invocation = invocation_for(shared, "do", branch=f"issue-{issue.number}", worktree=True)
        destination = replace(invocation.destination, carries_inputs=False)
        invocation = replace(invocation, destination=destination, listener=budget.listen)
        check_pull_request(shared, invocation)
        route = anyio.run(Route.find, project.git, destination.branch)
        if skipped := _why_skipped(project, issue, route):
            tell(f"Issue #{issue.number} {skipped}", fg="yellow")
            code = code or skipped.code
            continue
        if len(budget.busy_runs) >= limits.iterations or not budget.pass_on():
            tell(f"Stopped: a limit is reached before issue #{issue.number}", fg="yellow")
            return Exit.LIMIT
        body = with_pull_request(invocation, partial(do_issue, issue=issue, base_remote=route.base_remote), watch=watch)
        ended = run_loop(shared, invocation, body)
        issue_code = open_pull_request(shared, invocation, ended)
        if issue_code not in (Exit.DONE, Exit.BLOCKED):
            return issue_code
        code = code or issue_code
    return code


def _why_skipped(project: Project, issue: Issue, route: Route) -> Stop | None:
    """Why an issue gets no run, with the exit code that this calls for."""
    if issue.waits_for:  # Its branch would lack the work of the issues that it depends on.
        return Stop(f"waits for {listing(issue.waits_for)}", Exit.BLOCKED)
    if closed := anyio.run(route.closed_pull):
        if closed.merged_at:
            return Stop(f"is still open, but {closed.html_url} is merged", Exit.DONE)
        return Stop(f"is left alone, since {closed.html_url} was closed; reopen that to go on", Exit.BLOCKED)
    with open_journal(project) as journal:
        is_ours = any(side.branch == route.branch for side in side_branches(journal, merged_too=True))
    if project.git.resolve(f"refs/heads/{route.branch}") and not is_ours:
        return Stop(f"is left alone, since you have a branch {route.branch} of your own", Exit.BLOCKED)
    return None
