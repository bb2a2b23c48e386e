import sys
from functools import partial

import click

from vralphy.cli.loops import run_once
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, setting, shared_options
from vralphy.commands.baseline import baseline


@click.command("baseline")
@setting("--sandbox/--no-sandbox", key="sandbox", help="Use the sandbox or not, as `build` would.")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Run the gate, and list the tests that fail in .vralphy/known-failures.txt. Calls no model.

    From then on, green means that no other test fails. Exits 1 if the gate is red for another reason.

    \b
    Example:
      vralphy baseline && vralphy build
    """
    project = find_project(shared)
    result: dict[str, object] = {}
    body = partial(baseline, result=result)
    sys.exit(run_once(shared, project, "baseline", body, earlier=[], result=result))
