import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.errors import Stop
from vralphy.repo.restore import restore
from vralphy.repo.saves import PREFIX, Saves
from vralphy.repo.status import scan
from vralphy.text import listing
from vralphy.units import show_time
from vralphy.views.output import say, say_json


@click.command("restore")
@click.argument("name", metavar="[ID]", required=False)
@shared_options
@pass_shared
def command(shared: Shared, name: str | None) -> None:
    """List saved work, or bring back the one with this ID (or `last`).

    The files come back uncommitted, merged with what was committed since. Whatever they
    replace is saved first.

    \b
    Example:
      vralphy restore 3
    """
    project = find_project(shared)
    saves = Saves(project.git)
    if name is None:
        _list(saves, shared.json)
        return
    chosen = [save for save in saves.all() if name.removeprefix(PREFIX) in (str(save.id), "last")]
    if not chosen:
        raise Stop(f"there is no saved work {name}; `vralphy restore` lists what there is")
    restored = restore(saves, chosen[-1], scan(project.git))
    if shared.json:
        say_json(restored)
        return
    say(f"Restored, uncommitted: {listing(restored.files, 50) or 'no files'}")
    if restored.conflicts:
        say(f"These had changed since, so check them: {listing(restored.conflicts, 50)}", fg="yellow")
    if restored.backup:
        say(f"What they replaced is saved as {restored.backup}.")


def _list(saves: Saves, as_json: bool) -> None:
    found = [(save, saves.files(save)) for save in saves.all()]
    if as_json:
        rows = [
            {
                "id": save.id,
                "ref": f"{PREFIX}{save.id}",
                "time": save.time,
                "task": save.task,
                "reason": save.reason,
                "files": files,
            }
            for save, files in found
        ]
        say_json({"saved": rows})
        return
    for save, files in found:
        say(f"{save.id:>3}  {show_time(save.time)}  {save.task}".rstrip(), bold=True)
        say(f"     {save.reason}\n     {listing(files) or 'no files'}")
    hint = f"\n`vralphy restore ID` brings one back; `git show {PREFIX}ID` shows it."
    say(hint if found else "No saved work.")
