"""`vralphy import`, and the import at the start of `build --issues`."""

from pathlib import Path

import anyio

from vralphy.errors import BadFile
from vralphy.files import write_file
from vralphy.project import imported, task_files
from vralphy.project.imported import Added
from vralphy.project.layout import Project
from vralphy.project.plan import DROPPED, Plan
from vralphy.repo import issues
from vralphy.run.context import Run
from vralphy.run.lifecycle import Body
from vralphy.text import listing


def from_file(project: Project, file: Path, tag: str | None) -> Added:
    if not file.exists():
        raise BadFile(file, None, "does not exist")
    items = task_files.read(file, tag)
    return imported.add(project, items)


def from_issues(project: Project, label: str) -> Added:
    return anyio.run(_add_issues, project, label)


async def _add_issues(project: Project, label: str) -> Added:
    found = await issues.with_label(project.git, label)
    added, tasks = imported.add(project, list(map(imported.from_issue, found))), imported.unfinished_issues(project)
    missing = sorted(tasks.keys() - {issue.number for issue in found})
    if closed := [tasks[number] for number in await issues.closed_among(project.git, missing)] if missing else []:
        write_file(project.root / project.plan, Plan.of(project).with_states(closed, DROPPED).text)
        added.notes.append(f"closed on GitHub, and so dropped: {listing(task.label for task in closed)}")
    return added


async def issues_first(run: Run, label: str, build: Body) -> str:
    added = await _add_issues(run.project, label)
    run.recorder.notice("files", f"the issues labelled {label}: {added.summary}")
    for note in added.notes:
        run.recorder.notice("other_tasks", note)
    plan = Plan.of(run.project)
    if not (plan.tasks or plan.has_prose or run.caller.prompts.specs.all):
        return f"there is nothing to do: no new issue has the label {label}"
    return await build(run)
