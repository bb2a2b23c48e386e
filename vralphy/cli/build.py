import shlex
import sys
from functools import partial

import anyio
import click

from vralphy.cli.loops import job_for, loop_options, run_loop
from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, setting, shared_options
from vralphy.errors import Stop
from vralphy.journal import runs
from vralphy.journal.events import RunEnded
from vralphy.learning.coach import Learner
from vralphy.loop.build import build
from vralphy.loop.preview import Preview, preview
from vralphy.project.layout import Project
from vralphy.repo import pull_request
from vralphy.views.output import say, say_json


@click.command("build")
@click.argument("n", type=click.IntRange(min=1), required=False)
@setting("--max-iterations", key="limits.iterations", metavar="N", help="The same as N. [100]")
@click.option("--dry-run", is_flag=True, help="Show the next task, prompt, argv and gate; run nothing.")
@click.option("--branch", metavar="NAME", help="Create this branch, and work on it.")
@click.option("--pr", is_flag=True, help="Push, then open or update a pull request with the report.")
@loop_options
@shared_options
@pass_shared
def command(shared: Shared, n: int | None, dry_run: bool, branch: str | None, pr: bool, include_dirty: bool) -> None:
    """Work through the plan, committing only on green. Stop after N steps.

    \b
    Example:
      vralphy build --until 07:00 --max-cost 20
    """
    if n and shared.flags.setdefault("limits.iterations", str(n)) != str(n):
        raise click.UsageError("N and --max-iterations disagree; give one of them")
    if pr and shared.flags.setdefault("push", "True") != "True":
        raise click.UsageError("--pr needs to push; drop --no-push")
    if dry_run:
        return (say_json if shared.json else _show)(preview(find_project(shared), shared.flags))
    job = job_for(shared, "build", include_dirty, branch or "")
    if pr:
        branch = branch or job.project.git.run("branch", "--show-current")
        pull_request.check(job.project.git, branch)
    ended = run_loop(shared, job, partial(build, coach=Learner))
    if pr and branch and ended.code < 128:
        _open_pull_request(shared, job.project, branch, ended)
    sys.exit(ended.code)


def _open_pull_request(shared: Shared, project: Project, branch: str, ended: RunEnded) -> None:
    """The work is safe on its branch, so a failure here leaves the exit code alone."""
    from vralphy.views.report import as_pull_request, headline
    from vralphy.views.story import tell

    with open_journal(project) as journal:
        story = tell(journal, runs.find(journal, ended.run), project.root.name)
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


def _show(next_step: Preview) -> None:
    idle = "none; the plan comes first" if next_step.phase else "none is open and ready"
    say(f"Task:    {next_step.task or idle}")
    say(f"Engine:  {shlex.join(next_step.argv)}")
    say(f"Sandbox: {'yes' if next_step.sandbox else 'no'}")
    for line in next_step.gate or ["none yet"]:
        say(f"Gate:    {line}")
    if next_step.prompt:
        say(f"Prompt:\n\n{next_step.prompt}")
