import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.views.output import say, say_json

LONGEST = 4000


@click.command("tell")
@click.argument("text", nargs=-1, required=True)
@shared_options
@pass_shared
def command(shared: Shared, text: tuple[str, ...]) -> None:
    """Leave a message for the engine's next prompt, during a run or before one.

    It stays in the prompts until that task ends. What must hold for good belongs in the guide.

    \b
    Example:
      vralphy tell "use the existing http client"
    """
    message = " ".join(text).strip().encode(errors="replace").decode()
    if not 0 < len(message) <= LONGEST:
        raise click.UsageError(f"a message has 1 to {LONGEST:,} characters")
    with open_journal(find_project(shared)) as journal:
        journal.leave_message(message)
        waiting = list(journal.messages().values())
    say_json({"messages": waiting}) if shared.json else say("It goes into the next prompt.")
