import sys
from functools import partial

import click

from vralphy.cli.loops import invocation_for, loop_options, run_loop
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.run.planning import DEFAULT_PASSES, plan


@click.command("plan")
@click.argument("n", type=click.IntRange(min=1), default=DEFAULT_PASSES)
@loop_options
@shared_options
@pass_shared
def command(shared: Shared, n: int, include_dirty: bool) -> None:
    """Compare the specs with the code, and write the plan.

    Makes up to N passes (default 3), and ends early when one changes nothing.

    \b
    Example:
      vralphy plan 1
    """
    invocation = invocation_for(shared, "plan", include_dirty)
    ended = run_loop(shared, invocation, partial(plan, passes=n))
    sys.exit(ended.code)
