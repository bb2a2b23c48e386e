import sys
from pathlib import Path

import click

from vralphy.cli.loops import run_once, side_options
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.context.run import Run
from vralphy.errors import BadFile, Stop
from vralphy.files import MAX_BYTES, decode, normalise
from vralphy.learning.research import DEPTHS, Inquiry, research
from vralphy.plan.specs import INLINE_CHARACTERS


@click.command("research")
@click.argument("topic", nargs=-1)
@click.option("--compare", nargs=2, metavar="A B", help="Compare two options for this project.")
@click.option(
    "--validate", type=click.Path(path_type=Path), metavar="FILE", help="Check what a spec or a design claims."
)
@click.option(
    "--depth",
    type=click.Choice(list(DEPTHS)),
    default="standard",
    help="3, 10 or 30 minutes; $0.50, $2 or $8. [standard]",
)
@side_options
@shared_options
@pass_shared
def command(
    shared: Shared, topic: tuple[str, ...], compare: tuple[str, str] | None, validate: Path | None, depth: str
) -> None:
    """Research a topic in a read-only call, and write .vralphy/research/TOPIC.md.

    \b
    Examples:
      vralphy research rate limiting --depth quick
      vralphy research --compare sqlite postgres
    """
    given = [subject for subject in (topic, compare, validate) if subject]
    if len(given) != 1:
        raise click.UsageError("give one of TOPIC, --compare and --validate")
    inquiry = Inquiry(topic=" ".join(topic), question=" ".join(topic), depth=depth)
    if compare:
        question = f"Which suits this project: {' or '.join(compare)}?"
        inquiry = Inquiry(topic=" vs ".join(compare), question=question, depth=depth)
    elif validate:
        with Path(shared.directory, validate).open("rb") as file:  # It may be a pipe, whose size is not known.
            text = normalise(decode(file.read(MAX_BYTES), validate))
        if not 0 < len(text.strip()) <= INLINE_CHARACTERS:
            raise BadFile(validate, None, f"is empty, or over {INLINE_CHARACTERS:,} characters")
        question = f"Do the claims and the approach in {validate} hold?"
        inquiry = Inquiry(topic=f"Validation of {validate.stem}", question=question, material=text, depth=depth)

    async def body(run: Run) -> str:
        await run.open()
        if not await research(run, inquiry):
            raise Stop("the engine gave no readable answer, so no note was written; try another --depth")
        return f"wrote {inquiry.path}"

    sys.exit(run_once(shared, find_project(shared), "research", body, earlier=[], result={"path": inquiry.path}))
