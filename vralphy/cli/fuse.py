import sys
from functools import partial

import click

from vralphy.cli.loops import MAX_THREADS, fusion_options, invocation_for, loop_options, refuse_in_thread, run_loop
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.jobs.best_of import BestOf
from vralphy.run.one_job import fuse


@click.command("fuse")
@click.argument("prompt")
@click.option("--count", type=click.IntRange(1, MAX_THREADS), metavar="N", help="How many candidates. [3]")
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
    best_of = BestOf(count=count or max(len(engines), 3), strategy=strategy or BestOf.strategy, engines=engines)
    invocation = invocation_for(shared, "fuse", include_dirty)
    ended = run_loop(shared, invocation, partial(fuse, prompt=prompt, best_of=best_of))
    sys.exit(ended.code)
