import sys
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import get_args

import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import F, Shared, duration, pass_shared, shared_options, stack, verbosity
from vralphy.errors import Exit, Stop
from vralphy.journal import runs, threads
from vralphy.journal.store import Journal
from vralphy.journal.threads import ThreadRecord
from vralphy.text import matching
from vralphy.views import threads as view
from vralphy.views.output import say, say_json

_POLL_SECONDS = 0.2
_KILL_WAIT_SECONDS = 15.0


@click.group("threads")
@shared_options
def command() -> None:
    """List, wait for, kill and merge threads. A run is a thread, and so is each of its parallel steps.

    \b
    Example:
      vralphy threads list --status running
    """


def _subcommand(name: str) -> Callable[[F], F]:
    return stack(command.command(name), shared_options, pass_shared)


def _show(shared: Shared, found: list[ThreadRecord], nothing: str) -> None:
    if shared.json:
        say_json({"threads": found})
    elif found:
        say("\n".join(view.as_list(found)))
    else:
        say(nothing)


@_subcommand("list")
@click.option("--status", type=click.Choice(get_args(threads.State)), help="Only those in this state.")
@click.option("--type", "kind", type=click.Choice(threads.TYPES), help="Only those of this type.")
@click.option("--task", metavar="T", help="Only those on this task.")
@click.option("--limit", type=click.IntRange(min=1), default=100, metavar="N", help="At most this many. [100]")
def list_threads(shared: Shared, status: str | None, kind: str | None, task: str | None, limit: int) -> None:
    """List threads, the latest run first.

    \b
    Example:
      vralphy threads list --type fusion --task T4
    """

    def is_wanted(thread: ThreadRecord) -> bool:
        if status not in (None, thread.state) or kind not in (None, thread.type):
            return False
        return not task or bool(matching(task, [thread.task]))

    with open_journal(find_project(shared)) as journal:
        chosen = list(islice(filter(is_wanted, threads.every(journal)), limit))
    _show(shared, chosen, "No such threads." if status or kind or task else "No threads yet.")


@_subcommand("status")
@click.argument("name", metavar="ID")
def status(shared: Shared, name: str) -> None:
    """Show a thread's report: files, tasks, gates and blockers.

    \b
    Example:
      vralphy threads status 3fa9-2
    """
    with open_journal(find_project(shared)) as journal:
        thread = threads.find(journal, name)
    if shared.json:
        say_json(thread)
    else:
        say("\n".join(view.as_report(thread)))


@_subcommand("kill")
@click.argument("name", metavar="ID")
def kill(shared: Shared, name: str) -> None:
    """End a thread and save its work. Its task is set aside; a run stops as with `stop --now`.

    \b
    Example:
      vralphy threads kill 3fa9-2
    """
    with open_journal(find_project(shared)) as journal:
        thread = threads.find(journal, name)
        if not thread.is_alive:
            raise Stop(f"thread {thread.id} has ended already: {thread.state}")
        is_whole_run = "-" not in thread.id  # A thread inside a run has an id such as 3fa9-2.
        runs.ask(journal, thread.run if is_whole_run else thread.id, "stop_now")
        [thread] = _wait(journal, [thread], all, _KILL_WAIT_SECONDS)
    if shared.json:
        say_json(thread)
    else:
        say("\n".join(view.as_report(thread)))


def _wait(
    journal: Journal, waited: list[ThreadRecord], enough: Callable[[Iterable[bool]], bool], timeout: float | None
) -> list[ThreadRecord]:
    """Poll until `enough` (`all` or `any`) of the threads have ended or the time is up. Return their new records."""
    started = time.monotonic()
    while waited and not enough(not thread.is_alive for thread in waited):
        if timeout is not None and time.monotonic() - started > timeout:
            break
        time.sleep(_POLL_SECONDS)
        records = (runs.record(journal, run) for run in {thread.run for thread in waited})
        now = {(t.run, t.id): t for record in records if record for t in threads.of_run(journal, record)}
        waited = [now[thread.run, thread.id] for thread in waited]
    return waited


def _add_wait_command(name: str, enough: Callable[[Iterable[bool]], bool], first_line: str) -> None:
    def wait(shared: Shared, names: tuple[str, ...], timeout: float | None) -> None:
        with open_journal(find_project(shared)) as journal:
            chosen = [threads.find(journal, name) for name in names] or threads.alive(journal)
            if not chosen:
                chosen = list(islice(threads.every(journal), 1))  # the latest run
            found = _wait(journal, chosen, enough, timeout)
        ended = [thread for thread in found if not thread.is_alive]
        timed_out = bool(found) and not enough(not thread.is_alive for thread in found)
        _show(shared, found if timed_out else ended, "No thread is running.")
        if timed_out:
            say("Stopped: the time is up", error=True, fg="yellow")
            sys.exit(Exit.LIMIT)
        all_completed = all(thread.state == "completed" for thread in ended)
        sys.exit(Exit.DONE if all_completed else Exit.BLOCKED)

    wait.__doc__ = f"""{first_line}

    Without IDs these are the threads that are alive now, or else the last run. Exits 3 when the time is up, and
    4 if one that ended was not completed.

    \b
    Example:
      vralphy threads {name} --timeout 2h
    """
    timeout = click.option("--timeout", metavar="TIME", callback=duration, help="Give up after this long.")
    stack(_subcommand(name), click.argument("names", metavar="[ID]...", nargs=-1), timeout)(wait)


_add_wait_command("wait-all", all, "Wait until all of the threads have ended.")
_add_wait_command("wait-any", any, "Wait until one of the threads has ended.")


@_subcommand("merge")
@click.argument("name", metavar="[ID]", required=False)
@verbosity
def merge(shared: Shared, name: str | None) -> None:
    """Merge a run's work into your branch, if the result is green.

    This is for the work of `--worktree`, and for commits that a run could not put on your branch.
    ID is the thread's id or its branch.

    \b
    Example:
      vralphy threads merge 3fa9
    """
    from vralphy.cli.worktree_runs import merge_branch  # This loads the loop, which only `merge` needs.

    project = find_project(shared)
    with open_journal(project) as journal:
        waiting = [
            side.branch for side in threads.side_branches(journal, merged_too=True) if side.inputs or not side.is_merged
        ]
        if name and name not in waiting:
            branch = threads.find(journal, name).unmerged
            waiting = [branch] if branch else []
    if name in waiting:
        sys.exit(merge_branch(shared, project, name))
    if len(waiting) == 1:
        sys.exit(merge_branch(shared, project, waiting[0]))
    if waiting:
        raise Stop(f"name one of {', '.join(waiting)}")
    raise Stop(f"{name or 'this project'} has nothing to merge")


@_subcommand("analytics")
def analytics(shared: Shared) -> None:
    """Show how each type of thread has fared. A run's figures include those of its threads.

    \b
    Example:
      vralphy threads analytics --json
    """
    with open_journal(find_project(shared)) as journal:
        totals = view.analytics(threads.every(journal))
    if shared.json:
        say_json({"types": totals})
    elif totals:
        say("\n".join(view.as_analytics(totals)))
    else:
        say("No threads yet.")
