import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.errors import Stop
from vralphy.text import matching
from vralphy.tip import side as sides
from vralphy.views.blocked import as_text, blocked_tasks
from vralphy.views.output import say_json, write


@click.command("blocked")
@click.argument("task", required=False)
@shared_options
@pass_shared
def command(shared: Shared, task: str | None) -> None:
    """List the blocked tasks with diagnosis, question and saved work. For one TASK, all it tried.

    \b
    Example:
      vralphy blocked T4
    """
    project = find_project(shared)
    with open_journal(project) as journal:
        tasks = sides.blocked(sides.plans(project, journal))
    if task:
        labels = matching(task, [blocked.label for blocked in tasks])
        if not (tasks := [blocked for blocked in tasks if blocked.label in labels]):
            raise Stop(f"no blocked task is like {task}; `vralphy blocked` lists them")
    with open_journal(project) as journal:
        found = blocked_tasks(journal, tasks)
    if shared.json:
        return say_json({"blocked": found})
    return write("\n\n".join(as_text(letter, len(found) == 1) for letter in found) or "No task is blocked.")
