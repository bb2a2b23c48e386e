"""Asking the user to approve a project's settings that reach outside the sandbox."""

import json
import sys

import click

from vralphy.cli.shared import Shared
from vralphy.paths import CONFIG
from vralphy.project import approval
from vralphy.project.layout import Project
from vralphy.views.output import say


def ask_for_approval(shared: Shared, project: Project) -> None:
    """Ask, but only at a terminal. Settings that stay unapproved stop the command later, when it loads them."""
    if shared.json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        return
    if waiting := approval.pending(project, shared.flags):
        say(f"{CONFIG} was not written in this clone, and these settings reach outside the sandbox:\n")
        for key, value in waiting.items():
            say(f"  {key} = {json.dumps(value)}")
        if click.confirm("\nUse them here, now and in later runs?"):
            approval.approve(project, waiting)
