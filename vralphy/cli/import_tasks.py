from pathlib import Path

import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, label, pass_shared, shared_options
from vralphy.commands.import_tasks import from_file, from_issues
from vralphy.views.output import say, say_json

_MAX_SHOWN = 30


@click.command("import")
@click.argument("file", required=False)
@click.option("--issues", metavar="LABEL", callback=label, help="Take the open GitHub issues with this label.")
@click.option("--tag", metavar="NAME", help="Which of Task Master's lists to take.")
@shared_options
@pass_shared
def command(shared: Shared, file: str | None, issues: str | None, tag: str | None) -> None:
    """Add the tasks of a prd.json, a Task Master tasks.json or GitHub issues to the plan.

    Importing again skips the tasks that the plan already has.

    \b
    Examples:
      vralphy import .taskmaster/tasks/tasks.json
      vralphy import --issues ready
    """
    if bool(file) == bool(issues) or (issues and tag):
        raise click.UsageError("give either a FILE, with --tag if it needs one, or --issues LABEL")
    project = find_project(shared)
    if issues:
        result = from_issues(project, issues)
    else:
        path = Path(shared.directory, file or "")
        result = from_file(project, path, tag)
    if shared.json:
        say_json(result)
        return
    for task in result.added[:_MAX_SHOWN]:
        say(f"  {task}")
    for note in result.notes:
        say(f"note: {note}", fg="yellow")
    say(f"{project.plan}: {result.summary}")
    if result.added:
        say("Next: read it, then run `vralphy build`")
