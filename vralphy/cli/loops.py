"""What the commands that run a loop have in common."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import click

from vralphy.cli.shared import F, Shared, setting, stack
from vralphy.journal.events import Emit, Event, RunEnded
from vralphy.loop.opening import Dirty
from vralphy.loop.run import Job, Run, conduct
from vralphy.project.layout import Project
from vralphy.views.lines import LineView
from vralphy.views.output import say_json


def loop_options(function: F) -> F:
    return stack(
        click.option(
            "--include-dirty", is_flag=True, help="Commit your uncommitted changes with the work."
        ),
        setting("--push/--no-push", key="push", help="Push each green commit."),
        setting("--max-cost", key="limits.cost", metavar="USD", help="Stop at this cost."),
        setting(
            "--max-tokens",
            key="limits.tokens",
            metavar="N",
            help="Stop at this many tokens, such as 20M.",
        ),
        setting(
            "--max-time", key="limits.time", metavar="TIME", help="Stop after this long. [12h]"
        ),
        setting("--until", key="limits.until", metavar="HH:MM", help="Stop at this time of day."),
        setting(
            "--reserve",
            key="limits.reserve",
            metavar="N%",
            help="Leave this much of the subscription's quota.",
        ),
        setting(
            "--call-timeout",
            key="limits.call",
            metavar="TIME",
            help="End an engine call after this long. [1h]",
        ),
        setting(
            "--idle-timeout",
            key="limits.idle",
            metavar="TIME",
            help="End a call that is silent this long. [15m]",
        ),
        setting(
            "--sandbox/--no-sandbox",
            key="sandbox",
            help="Require the sandbox, or do without. [if available]",
        ),
    )(function)


def find_project(shared: Shared) -> Project:
    return Project.find(Path(shared.directory))


def run_loop(
    shared: Shared, name: str, body: Callable[[Run], Awaitable[str]], include_dirty: bool
) -> int:
    """For `plan` and `build`. Gives the exit code."""
    listener: Emit = say_json if shared.json else LineView()
    dirty = Dirty.ADOPT if include_dirty else Dirty.REFUSE
    return conduct(Job(find_project(shared), name, shared.flags, listener, dirty), body).code


def run_once(
    shared: Shared,
    project: Project,
    name: str,
    body: Callable[[Run], Awaitable[str]],
    earlier: list[Event],
) -> int:
    """For the commands that commit nothing. With --json they print one document."""
    seen: list[Event] = []
    listener: Emit = seen.append if shared.json else LineView()
    for event in earlier:
        listener(event)
    ended = conduct(Job(project, name, shared.flags, listener, Dirty.LEAVE), body)
    if shared.json:
        events = [event for event in seen if not isinstance(event, RunEnded)]
        say_json({"code": ended.code, "reason": ended.reason, "events": events})
    return ended.code
