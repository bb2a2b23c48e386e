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
@setting("--sandbox/--no-sandbox", key="sandbox", help="As for build.")
@cluster_option
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Check for what would waste a night, and give the cure. Runs the gate, but calls no model.

    Exits 1 if a check fails.

    \b
    Example:
      vralphy doctor && vralphy build
    """
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not shared.json:
            level = styled(f"{finding.level:<4}", fg=_COLOURS[finding.level])
            write(f"{level}  {finding.check:<8}  " + styled(finding.text).replace("\n", f"\n{'':16}"))

    ask_for_approval(shared, project := find_project(shared))
    anyio.run(examine_project, project, shared.flags, report)
    failed = sum(finding.level == "fail" for finding in findings)
    if shared.json:
        say_json({"ok": not failed, "checks": findings})
    else:
        say(f"\n{count(failed, 'problem')} to fix first." if failed else "\nReady for a night.", bold=True)
    sys.exit(Exit.ERROR if failed else Exit.DONE)
