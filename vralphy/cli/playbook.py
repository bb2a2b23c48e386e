from contextlib import suppress

import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import F, Shared, pass_shared, shared_options, stack
from vralphy.errors import Stop
from vralphy.journal.events import Reflected
from vralphy.paths import PLAYBOOK
from vralphy.project.playbook import Entry, Playbook, global_file
from vralphy.units import show_time
from vralphy.views.output import say, say_json


def _options(function: F) -> F:
    scope = click.option("--global", "is_global", is_flag=True, help="Your own playbook, which serves every project.")
    return stack(scope, shared_options, pass_shared)(function)


def _books(shared: Shared, is_global: bool) -> list[Playbook]:
    """Return the project's playbook and then the user's, or only the user's for --global."""
    paths = [] if is_global else [find_project(shared).root / PLAYBOOK]
    return [Playbook(path) for path in (*paths, global_file())]


def _find(shared: Shared, is_global: bool, name: str) -> tuple[Playbook, Entry]:
    for book in _books(shared, is_global):
        if entry := book.entries.get(name.lower().strip("[]")):
            return book, entry
    raise Stop(f"there is no entry {name}; `vralphy playbook list` has the ids")


def _as_json(book: Playbook, entry: Entry) -> dict[str, object]:
    return vars(entry) | {"file": str(book.path)}


def _as_text(entry: Entry) -> str:
    return entry.line().removeprefix("- ")


def _save_and_show(shared: Shared, book: Playbook, entry: Entry, note: str = "") -> None:
    book.save()
    if shared.json:
        say_json(_as_json(book, entry))
    else:
        say(note + _as_text(entry))


@click.group("playbook")
@shared_options
def command() -> None:
    """List and edit the lessons that go into prompts.

    \b
    Example:
      vralphy playbook add "Dates in the billing module are UTC"
    """


@command.command("list")
@_options
def list_entries(shared: Shared, is_global: bool) -> None:
    """List the entries, the project's first.

    \b
    Example:
      vralphy playbook list --global
    """
    books = [book for book in _books(shared, is_global) if book.entries]
    if shared.json:
        say_json({"entries": [_as_json(book, entry) for book in books for entry in book.entries.values()]})
        return
    for book in books:
        say(str(book.path), bold=True)
        say("\n".join(_as_text(entry) for entry in book.entries.values()))
    if not books:
        say("The playbook is empty.")


@command.command("show")
@click.argument("name", metavar="ID")
@_options
def show(shared: Shared, name: str, is_global: bool) -> None:
    """Show an entry, and what retrospectives have said of it.

    \b
    Example:
      vralphy playbook show 3fa9c1
    """
    book, entry = _find(shared, is_global, name)
    history = []
    with suppress(Stop), open_journal(find_project(shared)) as journal:  # Outside a repository there is no journal.
        history = [
            f"{show_time(event.time)}  {event.task}: {change.removeprefix(entry.id).strip()}"
            for event in journal.every(Reflected)
            for change in event.changes
            if change.startswith(f"{entry.id} ")
        ]
    if shared.json:
        say_json(_as_json(book, entry) | {"history": history})
        return
    say("\n".join([_as_text(entry), f"in {book.path}", *history]))


@command.command("add")
@click.argument("text", nargs=-1, required=True)
@_options
def add(shared: Shared, text: tuple[str, ...], is_global: bool) -> None:
    """Add an entry. Entries are matched to tasks by their words, so name its subject.

    \b
    Example:
      vralphy playbook add --global "Pin new dependencies to a minimum version"
    """
    book = _books(shared, is_global)[0]
    entry, is_new = book.add(" ".join(text))
    entry.retired = False
    _save_and_show(shared, book, entry, "Added: " if is_new else "Already there: ")


@command.command("vote")
@click.argument("name", metavar="ID")
@click.argument("verdict", type=click.Choice(["helpful", "harmful"]))
@_options
def vote(shared: Shared, name: str, verdict: str, is_global: bool) -> None:
    """Vote for or against an entry, and clear its review flag.

    \b
    Example:
      vralphy playbook vote 3fa9c1 helpful
    """
    book, entry = _find(shared, is_global, name)
    book.vote(entry, verdict == "helpful")
    entry.review = False
    _save_and_show(shared, book, entry)


@command.command("retire")
@click.argument("name", metavar="ID")
@click.option("--undo", is_flag=True, help="Bring a retired entry back.")
@_options
def retire(shared: Shared, name: str, undo: bool, is_global: bool) -> None:
    """Keep an entry out of all prompts.

    \b
    Example:
      vralphy playbook retire 3fa9c1 --undo
    """
    book, entry = _find(shared, is_global, name)
    entry.retired = not undo
    _save_and_show(shared, book, entry)
