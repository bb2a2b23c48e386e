"""The --pr flag: the checks before a run, and opening or updating the pull request during and after it."""

from functools import partial

import anyio
import click
from msgspec import structs

from vralphy.cli.reading import open_journal
from vralphy.cli.shared import Shared
from vralphy.context.run import Invocation, Run
from vralphy.errors import Exit, Stop
from vralphy.journal import runs
from vralphy.journal.events import Ready, RunEnded
from vralphy.journal.store import Journal
from vralphy.repo import pull_request
from vralphy.repo.pull_request import Description, NotOurs, Route
from vralphy.run.lifecycle import Body
from vralphy.team import finishing
from vralphy.views.output import say, say_json
from vralphy.views.pull_request import describe
from vralphy.views.report_builder import build_report


def check_pull_request(shared: Shared, invocation: Invocation) -> None:
    """Turn pushing on, and stop before the run if no pull request could be opened."""
    if shared.flags.setdefault("push", "True") != "True":
        raise click.UsageError("--pr needs to push; drop --no-push")
    anyio.run(pull_request.check, invocation.project.git, invocation.destination.branch)


def with_pull_request(invocation: Invocation, body: Body, *, watch: bool) -> Body:
    async def publish_now(run: Run) -> None:
        await _publish(invocation, run.recorder.journal, run.recorder.run)

    return partial(finishing.with_pull_request, work=body, watch=watch, publish=publish_now)


def open_pull_request(shared: Shared, invocation: Invocation, ended: RunEnded) -> int:
    """Open or update the pull request after the run, and return the exit code. If that fails, 0 becomes 4."""
    if ended.code > 128:  # A signal ended the run.
        return ended.code
    url = None
    problem = None
    code = ended.code
    try:
        with open_journal(invocation.project) as journal:
            if not journal.last(ended.run, Ready):  # The branch may then be a person's own.
                raise Stop("the run has not started")
            url = anyio.run(_publish, invocation, journal, ended.run)
        if not url:
            problem = "the branch has no commit of its own"
    except NotOurs as stop:
        problem = str(stop)
    except Stop as stop:
        problem = str(stop)
        code = code or Exit.BLOCKED
    if shared.json:
        say_json({"event": "pull_request", "run": ended.run, "url": url, "problem": problem})
    elif url:
        say(f"Pull request: {url}")
    else:
        say(f"No pull request was opened or updated: {problem}")
    return code


async def _publish(invocation: Invocation, journal: Journal, run: str) -> str | None:
    """Open or update the pull request. Return its URL, or None if there is nothing to put in one."""
    project = invocation.project
    destination = invocation.destination
    git = project.git
    head = git.resolve(f"refs/heads/{destination.branch}")
    if not head:
        return None
    route = await Route.find(git, destination.branch)
    pulls = await route.open_pulls()
    base_branch = route.base_branch(pulls, started_from="" if destination.delivers else destination.target)
    prefixes = f"refs/remotes/{route.base_remote}", "refs/heads"
    refs = (f"{prefix}/{name}" for name in (base_branch, route.base.default_branch) for prefix in prefixes)
    base = next(filter(None, map(git.resolve, refs)), "")  # the commit of the first of these refs that exists
    story = build_report(journal, runs.find(journal, run), project.root.name)
    description = describe(project, journal, story, head=head, base=base)
    if not description:
        return None
    key = f"pull_request:{project.key}:{destination.branch}"
    if pulls:
        url = await pull_request.update(route, pulls, description, last=journal.get(key, Description))
    else:
        url = await pull_request.create(route, description, base_branch=base_branch)
    journal.put(key, structs.replace(description, text=""))
    return url
