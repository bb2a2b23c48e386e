import sys
from functools import partial
from typing import BinaryIO

import click

from vralphy.cli.approving import ask_for_approval
from vralphy.cli.loops import run_once
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.commands.spec import LONGEST_DESCRIPTION, from_description, interview
from vralphy.errors import BadFile, Exit, Stop
from vralphy.files import decode, normalise
from vralphy.views.output import say, say_json


@click.command("spec")
@click.argument("topic", nargs=-1)
@click.option(
    "--from", "source", type=click.File("rb"), metavar="FILE|-", help="Work from this description, and ask nothing."
)
@shared_options
@pass_shared
def command(shared: Shared, topic: tuple[str, ...], source: BinaryIO | None) -> None:
    """Write specs/TOPIC.md in a conversation with the engine.

    \b
    Examples:
      vralphy spec password reset
      vralphy spec export --from notes.txt
    """
    project = find_project(shared)
    subject = " ".join(topic)
    if source:
        body = partial(from_description, topic=subject, description=read_description(source))
        sys.exit(run_once(shared, project, "spec", body, earlier=[]))
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Stop("the interview needs a terminal; without one, use --from FILE or --from -", Exit.USAGE)
    ask_for_approval(shared, project)
    outcome = interview(project, shared.flags, subject)
    if shared.json:
        say_json({"code": 0, "reason": outcome})
    else:
        say(f"Done: {outcome}")


def read_description(source: BinaryIO) -> str:
    data = source.read(LONGEST_DESCRIPTION + 1)
    if len(data) > LONGEST_DESCRIPTION:
        raise BadFile(source.name, None, f"is over the limit of {LONGEST_DESCRIPTION:,} bytes")
    text = normalise(decode(data, source.name)).strip()
    if not text:
        raise BadFile(source.name, None, "is empty")
    return text
