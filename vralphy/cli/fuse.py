import sys
from functools import partial

import click

from vralphy.cli.loops import MOST_THREADS, fusion_options, job_for, loop_options, refuse_in_thread, run_loop
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.run.best_of import Rules
from vralphy.run.fuse import fuse


@click.command("fuse")
@click.argument("prompt")
@click.option("--count", type=click.IntRange(1, MOST_THREADS), metavar="N", help="How many candidates. [3]")
@fusion_options
@loop_options
@shared_options
@pass_shared
def command(
    shared: Shared, prompt: str, count: int | None, strategy: str | None, engines: tuple[str, ...], include_dirty: bool
) -> None:
    """Give one prompt to several candidates, and land the best green one.

    \b
    Example:
      vralphy fuse "Speed up the CSV import" --count 4 --engines claude,codex
    """
    if not prompt.strip():
        raise click.UsageError("the prompt is empty")
    refuse_in_thread()
    rules = Rules(count or max(len(engines), 3), strategy or Rules.strategy, engines)
    sys.exit(run_loop(shared, job_for(shared, "fuse", include_dirty), partial(fuse, prompt=prompt, rules=rules)).code)
