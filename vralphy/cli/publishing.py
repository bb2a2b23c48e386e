"""The --pr flag."""

from functools import partial

import anyio
import click
from msgspec import structs

from vralphy.cli.reading import open_journal
from vralphy.cli.shared import Shared
from vralphy.context.run import Invocation, Run
from vralphy.errors import Exit, Stop
from vralphy.journal import runs
from vralphy.journal.events import RunEnded
from vralphy.journal.store import Journal
from vralphy.repo import pull_request
from vralphy.repo.pull_request import Description, NotOurs, Route
from vralphy.run.lifecycle import Body
from vralphy.team import finishing
from vralphy.views.output import say, say_json
from vralphy.views.pull_request import describe
from vralphy.views.story import build_report


def check_pull_request(shared: Shared, invocation: Invocation) -> None:
    """Before the run."""
    if shared.flags.setdefault("push", "True") != "True":
        raise click.UsageError("--pr needs to push; drop --no-push")
    anyio.run(pull_request.check, invocation.project.git, invocation.destination.branch)


def with_pull_request(invocation: Invocation, body: Body, *, watch: bool) -> Body:
    async def publish_now(run: Run) -> None:
        await _publish(invocation, run.recorder.journal, run.recorder.run)

    return partial(finishing.with_pull_request, work=body, watch=watch, publish=publish_now)


def open_pull_request(shared: Shared, invocation: Invocation, ended: RunEnded) -> int:
    """After the run. Gives the exit code: work that the user wanted in a pull request, and is in none, is not done."""
    if ended.code > 128:
        return ended.code
    url = None
    problem = None
    code = ended.code
    try:
        with open_journal(invocation.project) as journal:
            url = anyio.run(_publish, invocation, journal, ended.run)
        problem = None if url else "the branch has no commit of its own"
    except NotOurs as stop:
        problem = str(stop)
    except Stop as stop:
        problem = str(stop)
        code = code or Exit.BLOCKED
    if shared.json:
        say_json({"event": "pull_request", "run": ended.run, "url": url, "problem": problem})
    else:
        say(f"Pull request: {url}" if url else f"No pull request was opened or updated: {problem}")
    return code


async def _publish(invocation: Invocation, journal: Journal, run: str) -> str | None:
    """Gives the pull request's address, or None if there is nothing to put in one."""
    project = invocation.project
    destination = invocation.destination
    git = project.git
    if not (head := git.resolve(f"refs/heads/{destination.branch}")):
        return None
    route = await Route.find(git, destination.branch)
    pulls = await route.open_pulls()
    base_branch = route.base_branch(pulls, started_from="" if destination.delivers else destination.target)
    places = f"refs/remotes/{route.base_remote}", "refs/heads"
    names = (f"{place}/{name}" for name in (base_branch, route.base.default_branch) for place in places)
    base = next(filter(None, map(git.resolve, names)), "")
    story = build_report(journal, runs.find(journal, run), project.root.name)
    if not (description := describe(project, journal, story, head=head, base=base)):
        return None
    key = f"pull_request:{project.key}:{destination.branch}"
    if pulls:
        url = await pull_request.update(route, pulls, description, last=journal.get(key, Description))
    else:
        url = await pull_request.create(route, description, base_branch=base_branch)
    journal.put(key, structs.replace(description, text=""))
    return url
