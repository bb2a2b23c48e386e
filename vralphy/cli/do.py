import sys
from dataclasses import replace
from functools import partial

import click

from vralphy.cli import loops, worktree_runs
from vralphy.cli.publishing import check_pull_request, open_pull_request, with_pull_request
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options, typed_text
from vralphy.commands.later import add_for_later
from vralphy.masking import secrets_in
from vralphy.run.lifecycle import Body
from vralphy.run.one_job import do, merge
from vralphy.views.output import say, say_json

LONGEST = 50_000


@click.command("do")
@click.argument("text", nargs=-1)
@click.option("--merge", "merged", metavar="REF", help="In place of TEXT: merge this branch, and commit on green.")
@click.option("--check", "checks", multiple=True, metavar="CMD", help="A shell command that must pass too.")
@click.option("--allow", is_flag=True, help="Let the engine change, skip or remove existing tests.")
@click.option("--later", is_flag=True, help="Only add it to the plan, for the next build.")
@loops.test_option
@loops.publishing_options
@loops.worktree_option
@loops.loop_options
@shared_options
@pass_shared
def command(
    shared: Shared,
    text: tuple[str, ...],
    merged: str | None,
    checks: tuple[str, ...],
    allow: bool,
    later: bool,
    test: str,
    branch: str | None,
    pr: bool,
    watch: bool,
    worktree: bool,
    include_dirty: bool,
) -> None:
    """Do one thing, and commit it on green. It needs no spec, plan or `init`.

    \b
    Examples:
      vralphy do --merge main
      vralphy do --later "Show the total above the list"
      vralphy do "Reject expired tokens" --check "pytest tests/test_expiry.py"
    """
    if merged is not None and (text or checks or allow or later):
        raise click.UsageError("--merge goes with no text, --check, --allow or --later")
    if watch and not pr:
        raise click.UsageError("--watch goes with --pr")
    request = "" if merged is not None else typed_text(text, "the text", LONGEST)
    if secrets_in(request.encode()):
        raise click.UsageError("the text holds what looks like a secret, and its start goes into the commit's message")
    if not all(check.strip() for check in checks):
        raise click.UsageError("--check is empty")
    if later:
        if branch or pr or worktree or include_dirty or test:
            raise click.UsageError("--later only adds a task; give the other options to `vralphy build`")
        task = add_for_later(find_project(shared), request, checks=checks, may_change_tests=allow)
        if shared.json:
            say_json({"task": task.label})
        else:
            say(f"Added for the next build: {task.label}")
        return
    if pr and worktree and not branch:
        raise click.UsageError("--pr with --worktree needs --branch NAME")
    invocation = loops.invocation_for(shared, "do", include_dirty, branch or "", worktree=worktree)
    invocation = replace(invocation, test=test.strip())
    body: Body = partial(do, text=request, checks=checks, may_change_tests=allow)
    if merged is not None:
        body = partial(merge, name=merged)
    if pr:
        check_pull_request(shared, invocation)
        body = with_pull_request(invocation, body, watch=watch)
    ended = loops.run_loop(shared, invocation, body)
    code = open_pull_request(shared, invocation, ended) if pr else ended.code
    if side := worktree_runs.unmerged_branch(invocation):
        worktree_runs.announce_branch(shared, ended, side)
    sys.exit(code)
