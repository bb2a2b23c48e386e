import sys
from functools import partial

import click

from vralphy.cli.loops import run_once
from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options, typed_text, verbosity
from vralphy.masking import secrets_in
from vralphy.run.reject import destination_of, reject
from vralphy.text import one_line

LONGEST = 4000


@click.command("reject")
@click.argument("task")
@click.argument("why", nargs=-1, required=True)
@click.option("--drop", is_flag=True, help="Do not reopen it: it is never to be built.")
@verbosity
@shared_options
@pass_shared
def command(shared: Shared, task: str, why: tuple[str, ...], drop: bool) -> None:
    """Revert a TASK in a new, gated commit, and reopen it with your reason.

    If the task was split, its parts are reverted too. If later work depends on it, nothing changes.

    \b
    Example:
      vralphy reject T4 "Use the existing clock, not time.time()"
    """
    reason = one_line(typed_text(why, "a reason", LONGEST), LONGEST)
    if secrets_in(reason.encode()):
        raise click.UsageError("the reason holds what looks like a secret, and would be committed")
    body = partial(reject, name=task, reason=reason, for_good=drop)
    project = find_project(shared)
    with open_journal(project) as journal:
        destination = destination_of(project, journal, task)
    sys.exit(run_once(shared, project, "reject", body, earlier=[], destination=destination))
