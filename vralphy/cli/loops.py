"""What the commands that run a loop have in common."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import click

from vralphy.cli.reading import find_project
from vralphy.cli.shared import F, Shared, setting, stack, verbosity
from vralphy.journal.events import Emit, Event, RunEnded
from vralphy.loop.conductor import Body, conduct
from vralphy.loop.opening import Dirty
from vralphy.loop.run import Job
from vralphy.project.layout import Project
from vralphy.views.lines import LineView
from vralphy.views.output import say_json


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


def run_loop(shared: Shared, job: Job, body: Body) -> RunEnded:
    """For `plan` and `build`."""
    if shared.json:
        return conduct(replace(job, listener=say_json), body)
    view = LineView(shared.verbose, shared.quiet)
    plain_only = os.environ.get("CI") or os.environ.get("TERM") == "dumb" or shared.quiet
    if sys.stdout.isatty() and not plain_only:
        from vralphy.views.live import LiveView  # rich is slow to import

        view = LiveView(shared.verbose)
    with closing(view):
        return conduct(replace(job, listener=view), body)


def job_for(shared: Shared, command: str, include_dirty: bool = False, branch: str = "") -> Job:
    dirty = Dirty.ADOPT if include_dirty else Dirty.REFUSE
    return Job(find_project(shared), command, shared.flags, lambda _: None, dirty, branch=branch)


def run_once(
    shared: Shared,
    project: Project,
    name: str,
    body: Body,
    earlier: list[Event],
    result: Mapping[str, object] | None = None,
) -> int:
    """For the commands that commit nothing. With --json they print one document."""
    seen: list[Event] = []
    listener: Emit = seen.append if shared.json else LineView(shared.verbose, shared.quiet)
    for event in earlier:
        listener(event)
    ended = conduct(Job(project, name, shared.flags, listener, Dirty.LEAVE), body)
    if shared.json:
        events = [event for event in seen if not isinstance(event, RunEnded)]
        say_json({"code": ended.code, "reason": ended.reason, **(result or {}), "events": events})
    return ended.code
