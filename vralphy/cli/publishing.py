"""The --pr flag."""

import anyio
import click

from vralphy.cli.reading import open_journal
from vralphy.cli.shared import Shared
from vralphy.errors import Stop
from vralphy.journal import runs
from vralphy.journal.events import RunEnded
from vralphy.project.layout import Project
from vralphy.repo import pull_request
from vralphy.views.output import say, say_json


def check_pull_request(shared: Shared, project: Project, branch: str | None) -> str:
    """Before the run. Gives the branch that it will be for."""
    if shared.flags.setdefault("push", "True") != "True":
        raise click.UsageError("--pr needs to push; drop --no-push")
    branch = branch or project.git.run("branch", "--show-current")
    anyio.run(pull_request.check, project.git, branch)
    return branch


def open_pull_request(shared: Shared, project: Project, branch: str, ended: RunEnded) -> None:
    """The work is safe on its branch, so a failure here leaves the exit code alone."""
    if not branch or ended.code > 128:
        return
    from vralphy.views.report import as_pull_request, headline
    from vralphy.views.story import build_report

    with open_journal(project) as journal:
        story = build_report(journal, runs.find(journal, ended.run), project.root.name)
    url, problem = None, None
    try:
        if not story.commits:
            raise Stop("this run made no commit")
        title, body = f"{branch}: {headline(story)}", as_pull_request(story)
        url = anyio.run(pull_request.publish, project.git, branch, title, body)
    except Stop as stop:
        problem = str(stop)
    if shared.json:
        say_json({"event": "pull_request", "run": ended.run, "url": url, "problem": problem})
    else:
        say(f"Pull request: {url}" if url else f"No pull request was opened or updated: {problem}")
