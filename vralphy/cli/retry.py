import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.commands.retry import retry
from vralphy.views.output import say, say_json


@click.command("retry")
@click.argument("task", required=False)
@click.option("--all", "every", is_flag=True, help="Reopen every blocked task.")
@click.option("--from-saved", is_flag=True, help="Start from the work that was set aside.")
@click.option("--allow", is_flag=True, help="Let it change, skip or remove old tests.")
@shared_options
@pass_shared
def command(shared: Shared, task: str | None, every: bool, from_saved: bool, allow: bool) -> None:
    """Reopen a blocked TASK for the next build, or say yes to a proposed one.

    TASK is an id, or a part of a title.

    \b
    Example:
      vralphy retry T4 --from-saved
    """
    if bool(task) == every:
        raise click.UsageError("name one task, or pass --all")
    reopened = retry(find_project(shared), task or None, from_saved, allow)
    if shared.json:
        return say_json({"reopened": [{"task": t, "saved": n} for t, n in reopened.items()]})
    for label, saved in reopened.items():
        start = f" (from saved work {saved})" if saved else " (it has no saved work)" * from_saved
        say(f"Reopened: {label}{start}")
    return say("Next: run `vralphy build`" if reopened else "No task is blocked.")
