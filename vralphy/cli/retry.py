import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.commands.retry import retry
from vralphy.views.output import say, say_json


@click.command("retry")
@click.argument("task", required=False)
@click.option("--all", "every", is_flag=True, help="Reopen every blocked task.")
@click.option("--from-saved", is_flag=True, help="Start from the work that was set aside.")
@click.option("--allow", is_flag=True, help="Let the engine change, skip or remove existing tests.")
@shared_options
@pass_shared
def command(shared: Shared, task: str | None, every: bool, from_saved: bool, allow: bool) -> None:
    """Reopen a blocked TASK for the next build, or approve a proposed one.

    TASK is an id, or a part of a title.

    \b
    Example:
      vralphy retry T4 --from-saved
    """
    if bool(task) == every:
        raise click.UsageError("name one task, or pass --all")
    reopened = retry(find_project(shared), task or None, from_saved, allow)
    if shared.json:
        say_json({"reopened": [{"task": label, "saved": saved} for label, saved in reopened.items()]})
        return
    for label, saved in reopened.items():
        if saved:
            say(f"Reopened: {label} (from saved work {saved})")
        elif from_saved:
            say(f"Reopened: {label} (it has no saved work)")
        else:
            say(f"Reopened: {label}")
    say("Next: run `vralphy build`" if reopened else "No task is blocked.")
