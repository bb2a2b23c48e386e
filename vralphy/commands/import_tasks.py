"""`vralphy import`, and the import at the start of `build --issues`."""

from pathlib import Path

import anyio

from vralphy.context.run import Run
from vralphy.errors import BadFile
from vralphy.files import write_file
from vralphy.importing import imported, task_files
from vralphy.importing.imported import ON_GITHUB, Added
from vralphy.plan.line import BLOCKED, DROPPED, OPEN
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project
from vralphy.repo import issues
from vralphy.run.lifecycle import Body
from vralphy.text import listing


def from_file(project: Project, file: Path, tag: str | None) -> Added:
    if not file.exists():
        raise BadFile(file, None, "does not exist")
    read = task_files.read(file, tag)
    added = imported.add(project, read.tasks)
    added.notes += read.notes
    return added


def from_issues(project: Project, label: str) -> Added:
    return anyio.run(_add_issues, project, label)


async def _add_issues(project: Project, label: str) -> Added:
    """Add the open issues with this label to the plan, and drop the tasks whose issue is closed or has lost it."""
    found = await issues.with_label(project.git, label)
    listed = {issue.number for issue in found}
    others = {number: task for number, task in imported.issues_in_plan(project).items() if number not in listed}
    unfinished = {number: task for number, task in others.items() if task.state in (OPEN, BLOCKED)}
    closed = await issues.closed_among(project.git, sorted(unfinished)) if unfinished else []
    # A task that was imported under another label is left alone.
    unlabelled = [
        number for number, task in unfinished.items() if number not in closed and task.values("label") == [label]
    ]
    not_dropped = {number for number, task in others.items() if task.state != DROPPED}
    known = listed | not_dropped.difference(unlabelled)
    added = imported.add(project, [imported.from_issue(issue, label=label, known=known) for issue in found])
    for numbers, what in ((closed, "closed on GitHub"), (unlabelled, f"no longer labelled {label}")):
        if numbers:
            _drop(project, numbers, reason=f"{ON_GITHUB} it is {what.removesuffix(' on GitHub')}")
            added.notes.append(f"{what}, and so dropped: {listing(unfinished[number].label for number in numbers)}")
    return added


def _drop(project: Project, numbers: list[int], *, reason: str) -> None:
    plan = Plan.of(project)
    tasks = imported.issues_in_plan(project)
    # Edit from the bottom up, so that adding a line does not move the tasks that are still to be edited.
    chosen = sorted((tasks[number] for number in numbers), key=lambda task: -task.line)
    plan = plan.with_states(chosen, DROPPED)
    for task in chosen:
        plan = plan.with_field(task, "blocked", reason)
    write_file(project.root / project.plan, plan.text)


async def issues_first(run: Run, label: str, build: Body) -> str:
    added = await _add_issues(run.project, label)
    run.recorder.notice("files", f"the issues labelled {label}: {added.summary}")
    for note in added.notes:
        run.recorder.notice("other_tasks", note)
    plan = Plan.of(run.project)
    if not (plan.tasks or plan.has_prose or run.caller.prompts.specs.all):
        return f"there is nothing to do: no new issue has the label {label}"
    return await build(run)
