import time

import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.journal.runs import RunRecord, calls_under_way, loops
from vralphy.journal.threads import side_branches
from vralphy.plan.line import BLOCKED, DROPPED, PROPOSED
from vralphy.plan.loose_ends import loose_ends
from vralphy.plan.plan import Plan
from vralphy.plan.planned import changed_specs
from vralphy.plan.specs import read_specs
from vralphy.text import listing
from vralphy.units import show_duration, show_time
from vralphy.views.lines import describe, summary
from vralphy.views.output import say, say_json


@click.command("status")
@shared_options
@pass_shared
def command(shared: Shared) -> None:
    """Show the plan's counts, the next task and the last run.

    \b
    Example:
      vralphy status --json
    """
    project = find_project(shared)
    plan = Plan.of(project).validate()
    run = None
    unmerged = []
    calls = []
    if project.git.state.exists():
        with open_journal(project) as journal:
            run = next(loops(journal), None)
            unmerged = [side.branch for side in side_branches(journal)]
            calls = [call for live in loops(journal) if live.is_running for call in calls_under_way(journal, live.id)]
    changed = changed_specs(project, read_specs(project)) if plan.tasks else []
    if not shared.json:
        _show_plan(plan, unmerged, changed)
        _show_last_run(run)
        for call in calls:
            say(f"Folder:   {call.folder} ({call.task or call.phase})")
        return
    task = plan.next_task()
    say_json(
        {
            "tasks": plan.counts(),
            "planned": bool(plan.tasks),
            "next": task.title if task else None,
            "blocked": [{"id": t.id, "title": t.title, "reason": t.reason} for t in plan.having(BLOCKED)],
            "dropped": [{"id": t.id, "title": t.title} for t in plan.having(DROPPED)],
            "proposed": [{"id": t.id, "title": t.title} for t in plan.having(PROPOSED)],
            "loose_ends": loose_ends(plan),
            "unmerged": unmerged,
            "changed_specs": changed,
            "working": [{"task": call.task, "thread": call.thread, "folder": call.folder} for call in calls],
            "last_run": run,
        }
    )


def _show_plan(plan: Plan, unmerged: list[str], changed: list[str]) -> None:
    if plan.tasks:
        task = plan.next_task()
        counts = [f"{number} {state}" for state, number in plan.counts().items()]
        if dropped := plan.having(DROPPED):
            counts.append(f"{len(dropped)} dropped")
        say(f"Plan:     {', '.join(counts)}")
        say(f"Next:     {task.label if task else 'nothing'}")
    else:
        state = "has text, but no `- [ ]` task" if plan.has_prose else "not planned yet"
        say(f"Plan:     {state}; run `vralphy plan`")
    if changed:
        say(f"Specs:    {listing(changed)} changed since the plan was made; `build` plans from that first", fg="yellow")
    for task in plan.having(BLOCKED):
        reason = f": {task.reason}" if task.reason else ""
        say(f"Blocked:  {task.label}{reason}", fg="yellow")
    for task in plan.having(PROPOSED):
        say(f"Proposed: {task.label}; `vralphy retry` says yes to it", fg="yellow")
    if plan.tasks:
        for text in loose_ends(plan):
            say(f"No task:  {text}", fg="yellow")
    for branch in unmerged:
        say(f"Unmerged: {branch}, which the counts above leave out; see `vralphy threads merge`", fg="yellow")


def _show_last_run(run: RunRecord | None) -> None:
    if not run:
        say("Last run: none")
        return
    say(f"Last run: {run.command}, started {show_time(run.started)}, {run.state}")
    if run.ended:
        say(f"          {summary(run.ended)}\n          exit {run.ended.code}: {run.ended.reason}")
    elif run.is_running and run.latest:
        if described := describe(run.latest):
            doing, _ = described
            since = show_duration(time.time() - run.latest.time)
            if run.latest.task:
                say(f"          {run.latest.task}")
            say(f"          {doing.strip()} ({since} ago)")
    elif run.state == "crashed":
        say(f"          `{run.again}` resumes it")
