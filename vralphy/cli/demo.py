import shlex
import sys
import tempfile
from pathlib import Path

import click

from vralphy.cli.loops import invocation_for, run_loop
from vralphy.cli.shared import Shared, pass_shared, shared_options, verbosity
from vralphy.demo.example import ENGINE, create
from vralphy.learning.hooks import LearningHooks
from vralphy.run.build import build
from vralphy.views.output import say


@click.command("demo")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@verbosity
@shared_options
@pass_shared
def command(shared: Shared, folder: Path | None) -> None:
    """Make a small example project in DIR, and run the real loop on it.

    The engine is a script, not a model, unless you name one with --engine. Git and the tests
    are real. DIR is a new temporary folder by default.

    \b
    Examples:
      vralphy demo
      vralphy demo --engine claude
    """
    root = Path(shared.directory, folder) if folder else Path(tempfile.mkdtemp(prefix="vralphy-demo-"))
    engine = shared.flags.setdefault("engine", ENGINE)
    create(root)
    shared.directory = str(root)
    if not shared.json:
        say(f"Example project: {root}", bold=True)
        if engine == ENGINE:
            say("The engine is a script, not a model. The loop, git and the tests are real.\n")
    invocation = invocation_for(shared, "build")
    ended = run_loop(shared, invocation, lambda run: build(run, LearningHooks(run)))
    if not shared.json:
        say(f"\nSee the commits: git -C {shlex.quote(str(root))} log --stat")
        say(f"Read the report: vralphy -C {shlex.quote(str(root))} report")
    sys.exit(ended.code)
