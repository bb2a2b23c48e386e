import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import click

from vralphy.cli import loops
from vralphy.cli.each_issue import one_pull_request_each
from vralphy.cli.loops import MAX_THREADS, invocation_for, run_loop
from vralphy.cli.publishing import check_pull_request, open_pull_request, with_pull_request
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, cluster_option, label, pass_shared, setting, shared_options
from vralphy.cli.spec import read_description
from vralphy.commands.idea import create_repository, specs_from_idea
from vralphy.commands.import_tasks import issues_first
from vralphy.commands.init import set_up_quietly
from vralphy.commands.preview import Preview, preview
from vralphy.context.run import Invocation
from vralphy.errors import Exit
from vralphy.jobs.best_of import BestOf
from vralphy.learning.hooks import LearningHooks
from vralphy.project.layout import Project
from vralphy.run.build import Step, build
from vralphy.run.lifecycle import Body
from vralphy.views.output import say, say_json

_THREAD_COUNT = click.IntRange(1, MAX_THREADS)


class _StepCount(click.IntRange):
    """The argument N. A user who types a request there is pointed to `vralphy do`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if any(map(str.isalpha, str(value))):
            raise click.UsageError(
                f"build works from the plan; for one thing, use: vralphy do {shlex.quote(value)}", ctx
            )
        return super().convert(value, param, ctx)


@click.command("build")
@click.argument("n", type=_StepCount(min=1), required=False)
@click.option(
    "--from", "idea", type=click.File("rb"), metavar="FILE|-", help="First set up, and write specs from this idea."
)
@click.option("--issues", metavar="LABEL", callback=label, help="First import the open GitHub issues with this label.")
@click.option("--each", is_flag=True, help="With --issues and --pr: a branch and a pull request for each issue.")
@setting("--max-iterations", key="limits.iterations", metavar="N", help="The same as N. [100]")
@click.option("--dry-run", is_flag=True, help="Show the next task, argv, gate and base prompt; run nothing.")
@loops.publishing_options
@loops.worktree_option
@click.option("--auto-merge", is_flag=True, help="Like --worktree, but merge at the end. See `vralphy trust`.")
@click.option("--detach", is_flag=True, help="Go on in the background.")
@click.option("--parallel", type=_THREAD_COUNT, default=1, metavar="N", help="Work on this many tasks at once.")
@click.option("--best-of", type=_THREAD_COUNT, default=1, metavar="N", help="Give each task to this many candidates.")
@loops.fusion_options
@cluster_option
@loops.loop_options
@shared_options
@pass_shared
def command(
    shared: Shared,
    n: int | None,
    idea: BinaryIO | None,
    issues: str | None,
    each: bool,
    dry_run: bool,
    branch: str | None,
    pr: bool,
    watch: bool,
    worktree: bool,
    auto_merge: bool,
    detach: bool,
    parallel: int,
    best_of: int,
    strategy: str | None,
    engines: tuple[str, ...],
    include_dirty: bool,
) -> None:
    """Work through the plan, committing only on green. Stop after N steps.

    \b
    Examples:
      vralphy build --until 07:00 --max-cost 20
      vralphy build --from idea.txt
      vralphy build --worktree --parallel 4 --detach
    """
    worktree |= auto_merge
    limits_disagree = n and shared.flags.setdefault("limits.iterations", str(n)) != str(n)
    thread_count = parallel * best_of
    conflicts_with_each = branch or worktree or detach or idea or include_dirty or thread_count > 1
    misuses = [
        (limits_disagree, "N and --max-iterations disagree; give one of them"),
        ((strategy or engines) and best_of == 1, "--strategy and --engines go with --best-of"),
        (thread_count > MAX_THREADS, f"--parallel times --best-of may be at most {MAX_THREADS}"),
        (pr and auto_merge, "--pr and --auto-merge are two ways to hand work in; give one of them"),
        (dry_run and issues, "--dry-run imports nothing; run `vralphy import --issues LABEL` first"),
        (dry_run and idea, "--dry-run writes no specs; leave out --from"),
        (watch and not pr, "--watch goes with --pr"),
        (each and not (issues and pr), "--each goes with --issues and --pr"),
        (each and conflicts_with_each, "--each names its own branches, and does one job on each"),
        (pr and worktree and not branch, "--pr with --worktree needs --branch NAME"),
    ]
    for applies, message in misuses:
        if applies:
            raise click.UsageError(message)
    if dry_run:
        next_step = preview(find_project(shared), shared.flags)
        if shared.json:
            say_json(next_step)
        else:
            _show(next_step)
        return
    if each and issues:
        sys.exit(one_pull_request_each(shared, issues, watch=watch))
    write_specs = _start_from_idea(shared, read_description(idea)) if idea else None
    invocation = invocation_for(shared, "build", include_dirty, branch or "", worktree=worktree)
    candidates = BestOf(count=best_of, strategy=strategy or BestOf.strategy, engines=engines)
    body = _body(parallel, candidates, write_specs)
    if pr:
        check_pull_request(shared, invocation)
        body = with_pull_request(invocation, body, watch=watch)
    if issues:
        body = partial(issues_first, label=issues, build=body)
    if worktree or detach:
        sys.exit(_run_in_worktree_or_detached(shared, invocation, body, pr=pr, auto_merge=auto_merge, detach=detach))
    ended = run_loop(shared, invocation, body)
    sys.exit(open_pull_request(shared, invocation, ended) if pr else ended.code)


def _start_from_idea(shared: Shared, idea: str) -> Step:
    create_repository(Path(shared.directory))
    set_up_quietly(Project.for_init(Path(shared.directory)), shared.flags.get("engine"))
    return partial(specs_from_idea, idea=idea)


def _body(parallel: int, best_of: BestOf, write_specs: Step | None) -> Body:
    if parallel * best_of.count > 1:
        loops.refuse_in_thread()
    return lambda run: build(run, LearningHooks(run), width=parallel, best_of=best_of, write_specs=write_specs)


def _run_in_worktree_or_detached(
    shared: Shared, invocation: Invocation, body: Body, *, pr: bool, auto_merge: bool, detach: bool
) -> int:
    from vralphy.cli import worktree_runs

    loops.refuse_in_thread()
    if auto_merge:
        worktree_runs.check_trust(invocation.project)
        run_type = "zero-touch"
    elif detach:
        run_type = "long-running"
    else:
        run_type = "base"
    invocation = replace(invocation, type=run_type)
    shared.detached = detach
    if detach:
        invocation = worktree_runs.detached(shared, invocation)
    ended = run_loop(shared, invocation, body)
    branch = worktree_runs.unmerged_branch(invocation)
    code = open_pull_request(shared, invocation, ended) if pr else ended.code
    if not branch:
        return code
    if auto_merge and ended.code in (Exit.DONE, Exit.BLOCKED):
        code = worktree_runs.merge_branch(shared, invocation.project, branch, after_build=True)
        if code == Exit.DONE:
            return ended.code
    worktree_runs.announce_branch(shared, ended, branch)
    return code


def _show(next_step: Preview) -> None:
    idle = "none; the plan comes first" if next_step.phase else "none is open and ready"
    say(f"Task:    {next_step.task or idle}")
    say(f"Engine:  {shlex.join(next_step.argv)}")
    say(f"Sandbox: {'yes' if next_step.sandbox else 'no'}")
    for line in next_step.gate or ["none yet"]:
        say(f"Gate:    {line}")
    if next_step.prompt:
        say(f"Prompt:\n\n{next_step.prompt}")
