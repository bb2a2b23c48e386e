import click

from vralphy.cli.reading import active_run, find_project, open_journal, send
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.errors import Stop


@click.command("pause")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Pause the build after its current task. You can edit files while it is paused.

    \b
    Example:
      vralphy pause && vralphy status
    """
    with open_journal(find_project(shared)) as journal:
        run = active_run(journal)
        if run.command not in ("build", "run"):
            raise Stop("only `build` and `run` can pause; use `vralphy stop`")
        send(shared, journal, run, "pause", "will pause after its current task")
