import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.journal import threads
from vralphy.views.output import say, say_json


@click.command("trust")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Show how many recent tasks were green at the first attempt, and whether that earns --auto-merge.

    \b
    Example:
      vralphy trust
    """
    with open_journal(find_project(shared)) as journal:
        trust = threads.trust(journal)
    say_json(trust) if shared.json else say(f"{'Earned' if trust.earned else 'Not earned'}: {trust}.")
