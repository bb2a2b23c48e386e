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
    """List the blocked tasks, each with its diagnosis, question and saved work.

    With a TASK, also show every attempt and the last output.

    \b
    Example:
      vralphy blocked T4
    """
    project = find_project(shared)
    with open_journal(project) as journal:
        tasks = sides.blocked(sides.plans(project, journal))
    if task:
        labels = matching(task, [blocked.label for blocked in tasks])
        tasks = [blocked for blocked in tasks if blocked.label in labels]
        if not tasks:
            raise Stop(f"no blocked task is like {task}; `vralphy blocked` lists them")
    with open_journal(project) as journal:
        found = blocked_tasks(journal, tasks)
    if shared.json:
        say_json({"blocked": found})
        return
    texts = [as_text(blocked, in_full=len(found) == 1) for blocked in found]
    write("\n\n".join(texts) or "No task is blocked.")
