from contextlib import suppress
from pathlib import Path

import anyio
import click

from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.engines import registry
from vralphy.engines.survey import check_engines
from vralphy.errors import Stop
from vralphy.project import config as configuration
from vralphy.project.layout import Project
from vralphy.views.output import say, say_json


@click.command("engines")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Show which engines are installed and logged in, and how to get the others.

    A login is only looked for, not tried, so this costs nothing.

    \b
    Example:
      vralphy engines
    """
    root = Path(shared.directory).resolve()
    with suppress(Stop):  # outside a repository
        root = Project.find(root).root
    config = configuration.load(root, shared.flags)
    states, chosen = anyio.run(check_engines, config, root), registry.chosen_name(config)
    if shared.json:
        return say_json({"default": chosen, "engines": states})
    for state in states:
        mark = "*" if state.name == chosen and state.installed else " "
        say(f"{mark} {state.name:<10} {state.describe()}")
    return None
