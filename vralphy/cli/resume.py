import time

import click

from vralphy.cli.reading import active_run, find_project, open_journal, send
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.errors import Stop
from vralphy.journal import runs
from vralphy.journal.events import Paused, Resumed, RunEnded
from vralphy.journal.store import Journal

_WAKE_TIMEOUT_SECONDS = 10.0


@click.command("resume")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Let a paused run go on, or cancel a pause or stop that has not happened yet.

    A run that has ended is resumed by its own command, such as `vralphy build`.

    \b
    Example:
      vralphy resume
    """
    with open_journal(find_project(shared)) as journal:
        run = active_run(journal)
        if run.state == "paused":
            _wake(journal, run)
        send(shared, journal, run, None, "goes on")


def _wake(journal: Journal, run: runs.RunRecord) -> None:
    """Withdraw the pause, and wait for the run to react. Raise Stop if it finds a problem and pauses again."""
    runs.ask(journal, run.id, None)
    deadline = time.monotonic() + _WAKE_TIMEOUT_SECONDS
    while True:
        answer = journal.last(run.id, Paused, Resumed, RunEnded)
        if answer != run.latest or time.monotonic() >= deadline:
            break
        time.sleep(0.05)
    if isinstance(answer, Paused) and answer != run.latest:
        raise Stop(f"the run stays paused: {answer.problem}")
