import click

from vralphy.cli.reading import active_run, find_project, open_journal, send
from vralphy.cli.shared import Shared, pass_shared, shared_options


@click.command("stop")
@click.option("--now", is_flag=True, help="End the current call too; its work is kept.")
@shared_options
@pass_shared
def command(shared: Shared, now: bool) -> None:
    """Stop the run after its current task. One that is waiting or paused stops at once.

    \b
    Example:
      vralphy stop --now
    """
    with open_journal(find_project(shared)) as journal:
        run = active_run(journal)
        when = "now" if now or run.state != "alive" else "after its current task"
        send(shared, journal, run, "stop_now" if now else "stop", f"will stop {when}")
