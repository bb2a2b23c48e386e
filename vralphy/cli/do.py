import sys
from functools import partial

import click

from vralphy.cli import loops, worktree_runs
from vralphy.cli.publishing import check_pull_request, open_pull_request
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options, typed_text
from vralphy.commands.later import add_for_later
from vralphy.masking import secrets_in
from vralphy.run.one_job import do
from vralphy.views.output import say, say_json

LONGEST = 50_000


@click.command("do")
@click.argument("text", nargs=-1, required=True)
@click.option("--check", "checks", multiple=True, metavar="CMD", help="A shell command that must pass too.")
@click.option("--allow", is_flag=True, help="Let it change, skip or remove old tests.")
@click.option("--later", is_flag=True, help="Only add it to the plan, for the next build.")
@loops.publishing_options
@loops.worktree_option
@loops.loop_options
@shared_options
@pass_shared
def command(
    shared: Shared,
    text: tuple[str, ...],
    checks: tuple[str, ...],
    allow: bool,
    later: bool,
    branch: str | None,
    pr: bool,
    worktree: bool,
    include_dirty: bool,
) -> None:
    """Do one thing, and commit it on green. It needs no spec, plan or `init`.

    \b
    Examples:
      vralphy do --later "Show the total above the list"
      vralphy do "Reject expired tokens" --check "pytest tests/test_expiry.py"
    """
    request = typed_text(text, "the text", LONGEST)
    if secrets_in(request.encode()):
        raise click.UsageError("the text holds what looks like a secret, and its start goes into the commit's message")
    if not all(check.strip() for check in checks):
        raise click.UsageError("--check is empty")
    if later:
        if branch or pr or worktree or include_dirty:
            raise click.UsageError("--later only adds a task; give the other options to `vralphy build`")
        task = add_for_later(find_project(shared), request, checks=checks, may_change_tests=allow)
        return say_json({"task": task.label}) if shared.json else say(f"Added for the next build: {task.label}")
    if pr and worktree and not branch:
        raise click.UsageError("--pr with --worktree needs --branch NAME")
    invocation = loops.invocation_for(shared, "do", include_dirty, branch or "", worktree=worktree)
    pr_branch = check_pull_request(shared, invocation.project, branch) if pr else ""
    ended = loops.run_loop(shared, invocation, partial(do, text=request, checks=checks, may_change_tests=allow))
    open_pull_request(shared, invocation.project, pr_branch, ended)
    if side := worktree_runs.unmerged_branch(invocation):
        worktree_runs.announce_branch(shared, ended, side)
    sys.exit(ended.code)
