from itertools import islice

import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.errors import Exit
from vralphy.journal import runs
from vralphy.text import one_line
from vralphy.views.lines import summary
from vralphy.views.output import say, say_json


@click.command("runs")
@click.option("-n", "most", type=click.IntRange(min=1), default=20, help="How many to list. [20]")
@shared_options
@pass_shared
def command(shared: Shared, most: int) -> None:
    """List past runs, newest first. `report` and `log` take an id, or its start or end.

    \b
    Example:
      vralphy runs -n 5
    """
    with open_journal(find_project(shared)) as journal:
        found = list(islice(runs.loops(journal), most))
    if shared.json:
        say_json({"runs": found})
        return
    for run in found:
        state = f"exit {run.ended.code}" if run.ended else run.state
        if not run.ended:
            detail = ""
        elif run.ended.code == Exit.ERROR:
            detail = one_line(run.ended.reason, 80)
        else:
            detail = summary(run.ended)
        say(f"{run.id}  {run.command:<5}  {state:<8}  {detail}".rstrip())
    if not found:
        say("No runs yet.")
