"""What the commands that run a loop have in common."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import F, Shared, comma_list, setting, stack, verbosity
from vralphy.errors import Stop
from vralphy.journal.events import Emit, Event, RunEnded
from vralphy.project.layout import Project
from vralphy.repo import worktree
from vralphy.run.context import Invocation
from vralphy.run.lifecycle import Body, execute
from vralphy.views.lines import LineView
from vralphy.views.output import say_json
from vralphy.workspace.opening import Dirty

MAX_THREADS = 32
_ASKING = ("review", "research", "reflect")


def loop_options(function: F) -> F:
    return stack(
        verbosity,
        click.option("--include-dirty", is_flag=True, help="Commit your uncommitted changes with the work."),
        setting("--push/--no-push", key="push", help="Push each green commit."),
        setting("--max-cost", key="limits.cost", metavar="USD", help="Stop at this cost."),
        setting("--max-tokens", key="limits.tokens", metavar="N", help="Stop at this many tokens, such as 20M."),
        setting("--max-time", key="limits.time", metavar="TIME", help="Stop after this long. [12h]"),
        setting("--until", key="limits.until", metavar="HH:MM", help="Stop at this time of day."),
        setting("--reserve", key="limits.reserve", metavar="N%", help="Leave this much of the subscription's quota."),
        setting("--call-timeout", key="limits.call", metavar="TIME", help="End an engine call after this long. [1h]"),
        setting("--idle-timeout", key="limits.idle", metavar="TIME", help="End a call that is silent this long. [15m]"),
        setting("--sandbox/--no-sandbox", key="sandbox", help="Require the sandbox, or do without. [if available]"),
    )(function)


def side_options(function: F) -> F:
    cost = setting("--max-cost", key="limits.cost", metavar="USD", help="Stop at this cost.")
    return stack(verbosity, cost)(function)


def fusion_options(function: F) -> F:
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
        click.option("--pr", is_flag=True, help="Push, then open or update a pull request with the report."),
    )(function)


def refuse_in_thread() -> None:
    if thread := os.environ.get("VRALPHY_THREAD"):
        raise Stop(f"this is thread {thread}, and threads start no threads")


def run_loop(shared: Shared, invocation: Invocation, body: Body) -> RunEnded:
    """For the commands that show their events as they come. The invocation's own listener hears them last."""
    view = LineView(shared.verbose, shared.quiet)
    plain_only = os.environ.get("CI") or os.environ.get("TERM") == "dumb" or shared.quiet or shared.json
    if sys.stdout.isatty() and not (plain_only or shared.detached):
        from vralphy.views.live import LiveView  # rich is slow to import

        view = LiveView(shared.verbose)

    def listener(event: Event) -> None:
        if not (shared.json and shared.detached) or isinstance(event, RunEnded):
            (say_json if shared.json else view)(event)
        invocation.listener(event)

    with closing(view):
        return execute(replace(invocation, listener=listener), body)


def invocation_for(shared: Shared, command: str, include_dirty: bool = False, branch: str = "") -> Invocation:
    dirty = Dirty.ADOPT if include_dirty else Dirty.REFUSE
    if (project := find_project(shared)).git.top.is_relative_to(worktree.home()):
        refuse_in_thread()
    arguments = [word for word in sys.argv[1:] if word not in ("--fresh", "--json")]
    return Invocation(project, command, shared.flags, lambda _: None, dirty, branch=branch, arguments=arguments)


def run_once(
    shared: Shared,
    project: Project,
    name: str,
    body: Body,
    earlier: list[Event],
    result: Mapping[str, object] | None = None,
    dirty: Dirty = Dirty.LEAVE,
) -> int:
    """With --json this prints one document."""
    seen: list[Event] = []
    listener: Emit = seen.append if shared.json else LineView(shared.verbose, shared.quiet)
    for event in earlier:
        listener(event)
    ended = execute(Invocation(project, name, shared.flags, listener, dirty, only_asks=name in _ASKING), body)
    if shared.json:
        events = [event for event in seen if not isinstance(event, RunEnded)]
        say_json({"code": ended.code, "reason": ended.reason, **(result or {}), "events": events})
    return ended.code
