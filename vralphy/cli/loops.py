"""The options and start-up code that are shared by the commands which start a run."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import click

from vralphy.checkouts.checkout import STATE
from vralphy.cli.approving import ask_for_approval
from vralphy.cli.reading import find_project
from vralphy.cli.shared import F, Shared, comma_list, setting, stack, verbosity
from vralphy.context.run import Invocation
from vralphy.errors import Stop
from vralphy.journal.events import Emit, Event, RunEnded
from vralphy.project.layout import Project
from vralphy.repo import history
from vralphy.run.lifecycle import Body, execute
from vralphy.tip.side import LOOKING, Destination
from vralphy.views.lines import LineView
from vralphy.views.output import say_json

MAX_THREADS = 32


def loop_options(function: F) -> F:
    return stack(
        verbosity,
        click.option("--include-dirty", is_flag=True, help="First commit your uncommitted changes, on green."),
        setting("--push/--no-push", key="push", help="Push each green commit."),
        setting("--max-cost", key="limits.cost", metavar="USD", help="Stop at this cost."),
        setting("--max-tokens", key="limits.tokens", metavar="N", help="Stop at this many tokens, such as 20M."),
        setting("--max-time", key="limits.time", metavar="TIME", help="Stop after this long. [12h]"),
        setting("--until", key="limits.until", metavar="HH:MM", help="Stop at this time of day."),
        setting("--reserve", key="limits.reserve", metavar="N%", help="Leave this much of the subscription's quota."),
        setting("--call-timeout", key="limits.call", metavar="TIME", help="End an engine call after this long. [1h]"),
        setting("--idle-timeout", key="limits.idle", metavar="TIME", help="End a call that is silent this long. [15m]"),
        setting("--sandbox/--no-sandbox", key="sandbox", help="Run engine, gate and hooks in the sandbox. [on]"),
    )(function)


def side_options(function: F) -> F:
    """Add the options of the commands that call an engine but build nothing, such as `review`."""
    cost = setting("--max-cost", key="limits.cost", metavar="USD", help="Stop at this cost.")
    return stack(verbosity, cost)(function)


def fusion_options(function: F) -> F:
    """Add the options for giving one task to several candidates."""
    strategies = click.Choice(["best-of-n", "first", "judge"])
    return stack(
        click.option("--strategy", type=strategies, help="How the winner is picked. [best-of-n]"),
        click.option(
            "--engines", metavar="A,B", multiple=True, callback=comma_list, help="The candidates' engines, in turn."
        ),
    )(function)


def publishing_options(function: F) -> F:
    return stack(
        click.option("--branch", metavar="NAME", help="Create this branch, and work on it."),
        click.option("--pr", is_flag=True, help="Push, and open or update a pull request. Acts on its feedback."),
        click.option("--watch", is_flag=True, help="With --pr: wait for its checks, and fix those that fail."),
    )(function)


def test_option(function: F) -> F:
    text = "The command that runs all tests. It becomes the gate if the project has none."
    return click.option("--test", default="", metavar="CMD", help=text)(function)


def worktree_option(function: F) -> F:
    text = "Put the commits on a branch of their own, and not on yours."
    return click.option("--worktree", is_flag=True, help=text)(function)


def refuse_in_thread() -> None:
    """Stop if this command was started from inside a thread of another run, for example by its engine."""
    if thread := os.environ.get("VRALPHY_THREAD"):
        raise Stop(f"this is thread {thread}, and threads start no threads")


def run_loop(shared: Shared, invocation: Invocation, body: Body) -> RunEnded:
    """Run `body`, and print each event as it comes. The invocation's own listener gets each event after that."""
    view = LineView(shared.verbose, shared.quiet)
    plain_only = os.environ.get("CI") or os.environ.get("TERM") == "dumb" or shared.quiet or shared.json
    if sys.stdout.isatty() and not (plain_only or shared.detached):
        from vralphy.views.live import LiveView  # rich is slow to import

        view = LiveView(shared.verbose)

    def listener(event: Event) -> None:
        if not shared.json:
            view(event)
        elif not shared.detached or isinstance(event, RunEnded):
            say_json(event)
        invocation.listener(event)

    with closing(view):
        return execute(replace(invocation, listener=listener), body)


def invocation_for(
    shared: Shared, command: str, include_dirty: bool = False, branch: str = "", *, worktree: bool = False
) -> Invocation:
    project = find_project(shared)
    is_private_checkout = (project.git.top.parent / STATE).is_dir()
    if is_private_checkout:
        refuse_in_thread()
    if worktree and include_dirty:
        raise click.UsageError("--worktree leaves your uncommitted changes to you; drop --include-dirty")
    ask_for_approval(shared, project)
    destination = _destination(project, branch, worktree=worktree)
    is_new_branch = branch and not worktree and branch != history.current_branch(project.git)
    return Invocation(
        project=project,
        command=command,
        flags=shared.flags,
        listener=lambda _: None,
        destination=destination,
        include_dirty=include_dirty,
        new_branch=branch if is_new_branch else "",
        arguments=[word for word in sys.argv[1:] if word not in ("--fresh", "--json")],
    )


def _destination(project: Project, branch: str, *, worktree: bool) -> Destination:
    git = project.git
    if branch:
        history.check_name(git, branch)
    if not worktree:
        return Destination.of(history.branch_to_work_on(git, new=branch))
    target = history.branch_to_work_on(git)
    if not git.resolve("HEAD"):
        raise Stop("--worktree needs a commit to start from; make the first one, or run without it")
    if branch == target:
        raise Stop(f"{branch} is the branch that you are on; name another with --branch")
    return Destination(target=target, side=branch or f"vralphy/{target}", delivers=False)


def run_once(
    shared: Shared,
    project: Project,
    name: str,
    body: Body,
    earlier: list[Event],
    result: Mapping[str, object] | None = None,
    destination: Destination = LOOKING,
    test: str = "",
) -> int:
    """Run `body` without the live view, and return the exit code. The events in `earlier` are shown first.

    With --json, print one document at the end. It includes `result`, which `body` may fill in.
    """
    ask_for_approval(shared, project)
    seen: list[Event] = []
    listener: Emit = seen.append if shared.json else LineView(shared.verbose, shared.quiet)
    for event in earlier:
        listener(event)
    invocation = Invocation(
        project=project,
        command=name,
        flags=shared.flags,
        listener=listener,
        destination=destination,
        test=test.strip(),
        # Commands that commit nothing include the user's uncommitted changes, except for `baseline`, which must test
        # the same files as a build would.
        include_dirty=destination == LOOKING and name != "baseline",
    )
    ended = execute(invocation, body)
    if shared.json:
        events = [event for event in seen if not isinstance(event, RunEnded)]
        say_json({"code": ended.code, "reason": ended.reason, **(result or {}), "events": events})
    return ended.code
