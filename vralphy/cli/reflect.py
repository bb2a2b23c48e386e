import sys
from functools import partial

import click

from vralphy.cli.loops import run_once, side_options
from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.errors import Stop
from vralphy.journal import runs
from vralphy.learning.reflection import on_demand
from vralphy.views.history import find_task
from vralphy.views.output import say, say_json


@click.command("reflect")
@click.argument("name", metavar="[RUN|TASK]", required=False)
@side_options
@shared_options
@pass_shared
def command(shared: Shared, name: str | None) -> None:
    """Look back on the tasks that had trouble, and update the playbook. Alias: `retrospective`.

    `build` does this by itself. For a task that it has covered, the earlier result is shown.

    \b
    Example:
      vralphy reflect T4
    """
    project = find_project(shared)
    label = None
    with open_journal(project) as journal:
        if not next(runs.loops(journal), None):
            reason = "there is nothing to go on: no run has been recorded"
            if shared.json:
                say_json({"code": 0, "reason": reason, "events": []})
            else:
                say(reason)
            return
        try:
            run = runs.find(journal, name)
        except Stop:
            run, label = find_task(journal, None, name or "")
    body = partial(on_demand, about=run.id, label=label)
    sys.exit(run_once(shared, project, "reflect", body, earlier=[]))
