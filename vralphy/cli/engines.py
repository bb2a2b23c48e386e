from contextlib import suppress
from pathlib import Path

import anyio
import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.engines import registry
from vralphy.engines.survey import check_engines
from vralphy.errors import Stop
from vralphy.project import approval
from vralphy.settings import loading
from vralphy.text import listing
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
    project = None
    with suppress(Stop):  # This command also works outside a repository.
        project = find_project(shared)
        root = project.root
    unapproved = approval.pending(project, shared.flags) if project else {}
    config = loading.load(project.root if project else None, shared.flags, without=unapproved)
    if left_out := [key for key in unapproved if key.startswith("engines.")]:
        say(f"Left out until you approve them, as `vralphy doctor` offers: {listing(left_out)}", error=True)
    states = anyio.run(check_engines, config, root)
    chosen = registry.chosen_name(config)
    if shared.json:
        say_json({"default": chosen, "engines": states})
        return
    for state in states:
        mark = "*" if state.name == chosen and state.installed else " "
        say(f"{mark} {state.name:<10} {state.describe()}")
