import click

from vralphy.cli.reading import active_run, find_project, open_journal, send
from vralphy.cli.shared import Shared, pass_shared, shared_options


@click.command("resume")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Let a paused run go on, or take back a pause or a stop that is still to come.

    A run that has ended is resumed by its own command, such as `vralphy build`.

    \b
    Example:
      vralphy resume
    """
    with open_journal(find_project(shared)) as journal:
        send(shared, journal, active_run(journal), None, "goes on")
