import sys
import time
from functools import partial
from pathlib import Path

import click

from vralphy.cli.loops import run_once, test_option
from vralphy.cli.shared import Shared, pass_shared, setting, shared_options
from vralphy.commands.init import clear_for_rewrite, init
from vralphy.journal.events import Event
from vralphy.project import secrets
from vralphy.project.layout import Project
from vralphy.run.lifecycle import hold


@click.command("init")
@click.option("--no-ai", is_flag=True, help="Write the guide from what is detected, with no engine.")
@click.option("--force", is_flag=True, help="Replace the guide and config; the old ones are saved.")
@test_option
@setting("--sandbox/--no-sandbox", key="sandbox", help="Run engine, gate and hooks in the sandbox. [on]")
@shared_options
@pass_shared
def command(shared: Shared, no_ai: bool, force: bool, test: str) -> None:
    """Set a project up: write the guide and the config, then find the gate and pin it.

    The gate is the commands that must pass before each commit. Pinning writes them into the config.

    In a subfolder that has its own manifest, such as package.json, that folder is the project.

    \b
    Example:
      vralphy init --no-ai
    """
    project = Project.for_init(Path(shared.directory))
    secrets.watch(project)
    earlier: list[Event] = []
    if force:
        with hold(project, "init"):
            if saved := clear_for_rewrite(project):
                saved.time = time.time()
                earlier.append(saved)
    body = partial(init, use_engine=not no_ai)
    sys.exit(run_once(shared, project, "init", body, earlier, test=test))
