import sys
from pathlib import Path

import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.commands.cleanup import Removal
from vralphy.errors import Exit, Stop
from vralphy.text import count
from vralphy.views.output import say, say_json


@click.command("cleanup")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@click.option("--specs", is_flag=True, help="Remove the specs too.")
@click.option("--plan", is_flag=True, help="Remove the plan too.")
@click.option("--saved", is_flag=True, help="Remove the saved work and the scenarios too, for good.")
@shared_options
@pass_shared
def command(shared: Shared, yes: bool, dry_run: bool, specs: bool, plan: bool, saved: bool) -> None:
    """Remove .vralphy/, the private checkouts and the record of past runs.

    Specs, plan, saved work and scenarios stay. A file of which git has no copy is saved first.

    \b
    Example:
      vralphy cleanup --dry-run
    """
    project = find_project(shared)
    removal = Removal.find(project, specs=specs, plan=plan, saved=saved)
    items = _item_lines(removal)
    if not shared.json:
        say("\n  ".join(["To remove:", *items]) if items else "Nothing to remove.")
    removes = bool(items) and not dry_run
    backup = None
    if removes:
        if not (yes or _agreed()):
            raise Stop("nothing was removed; answer y, or pass --yes", Exit.ERROR)
        backup = removal.remove(project)
    if shared.json:
        say_json({"removed": removes, **vars(removal), "backup": backup})
    elif backup:
        say(f"Removed. `vralphy restore {backup}` brings the files back.")
    elif removes:
        say("Removed.")


def _item_lines(removal: Removal) -> list[str]:
    items = list(removal.files)
    if removal.runs:
        items.append(f"the record and transcripts of {count(len(removal.runs), 'run')}")
    if removal.scenarios:
        items.append(f"the scenarios of {len(removal.scenarios)} criteria")
    if removal.saved:
        items.append(f"saved work: {count(len(removal.saved), 'item')}")
    if removal.checkouts:
        items.append(f"{count(len(removal.checkouts), 'private checkout')} in {Path(removal.checkouts[0]).parent}")
    return items


def _agreed() -> bool:
    click.echo("Remove these? [y/N] ", nl=False, err=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
