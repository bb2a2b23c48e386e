import sys
from functools import partial

import click

from vralphy.cli.loops import run_once
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, setting, shared_options
from vralphy.commands.baseline import baseline


@click.command("baseline")
@setting("--sandbox/--no-sandbox", key="sandbox", help="As for build.")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Run the gate, and list the tests that fail in .vralphy/known-failures.txt. Calls no model.

    From then on, green means that no other test fails. Exits 1 if the gate is red for another cause.

    \b
    Example:
      vralphy baseline && vralphy build
    """
    result = dict[str, object]()
    sys.exit(run_once(shared, find_project(shared), "baseline", partial(baseline, result=result), [], result))
