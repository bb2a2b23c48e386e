import sys

import anyio
import click

from vralphy.cli.approving import ask_for_approval
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, cluster_option, pass_shared, setting, shared_options
from vralphy.commands.doctor import Finding, examine_project
from vralphy.errors import Exit
from vralphy.text import count
from vralphy.views.output import say, say_json, styled, write

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command("doctor")
@setting("--push/--no-push", key="push", help="Try push access too. [if push is set]")
@setting("--sandbox/--no-sandbox", key="sandbox", help="Use the sandbox or not, as `build` would.")
@cluster_option
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Check for problems that would stop an unattended run, and say how to fix them.

    Runs the gate, but calls no model. Exits 1 if a check fails.

    \b
    Example:
      vralphy doctor && vralphy build
    """
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not shared.json:
            level = styled(f"{finding.level:<4}", fg=_COLOURS[finding.level])
            text = styled(finding.text).replace("\n", "\n" + " " * 16)
            write(f"{level}  {finding.check:<8}  {text}")

    project = find_project(shared)
    ask_for_approval(shared, project)
    anyio.run(examine_project, project, shared.flags, report)
    failed = [finding for finding in findings if finding.level == "fail"]
    if shared.json:
        say_json({"ok": not failed, "checks": findings})
    elif failed:
        say(f"\n{count(len(failed), 'problem')} to fix first.", bold=True)
    else:
        say("\nReady for a night.", bold=True)
    sys.exit(Exit.ERROR if failed else Exit.DONE)
