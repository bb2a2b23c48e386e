import shlex
import sys

import click

from vralphy.cli.loops import find_project, loop_options, run_loop
from vralphy.cli.shared import Shared, pass_shared, setting, shared_options
from vralphy.loop.build import build
from vralphy.loop.preview import Preview, preview
from vralphy.views.output import say, say_json


@click.command("build")
@click.argument("n", type=click.IntRange(min=1), required=False)
@setting("--max-iterations", key="limits.iterations", metavar="N", help="The same as N. [100]")
@click.option(
    "--dry-run", is_flag=True, help="Show the next task, prompt, argv and gate; run nothing."
)
@loop_options
@shared_options
@pass_shared
def command(shared: Shared, n: int | None, dry_run: bool, include_dirty: bool) -> None:
    """Work through the plan, committing only on green. Stop after N steps.

    \b
    Example:
      vralphy build --until 07:00 --max-cost 20
    """
    if n and shared.flags.setdefault("limits.iterations", str(n)) != str(n):
        raise click.UsageError("N and --max-iterations disagree; give one of them")
    if not dry_run:
        sys.exit(run_loop(shared, "build", build, include_dirty))
    (say_json if shared.json else _show)(preview(find_project(shared), shared.flags))


def _show(next_step: Preview) -> None:
    idle = "none; the plan comes first" if next_step.phase else "none is open and ready"
    say(f"Task:    {next_step.task or idle}")
    say(f"Engine:  {shlex.join(next_step.argv)}")
    say(f"Sandbox: {'yes' if next_step.sandbox else 'no'}")
    for line in next_step.gate or ["none yet"]:
        say(f"Gate:    {line}")
    if next_step.prompt:
        say(f"Prompt:\n\n{next_step.prompt}")
