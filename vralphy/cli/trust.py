import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.journal import threads
from vralphy.views.output import say, say_json


@click.command("trust")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Show whether enough recent tasks were green at the first attempt to allow --auto-merge.

    \b
    Example:
      vralphy trust
    """
    with open_journal(find_project(shared)) as journal:
        trust = threads.trust(journal)
    verdict = "Earned" if trust.earned else "Not earned"
    if shared.json:
        say_json(trust)
    else:
        say(f"{verdict}: {trust}.")
