"""What the commands that look at a project have in common. None of it imports the loop."""

from contextlib import closing
from pathlib import Path

from vralphy.cli.shared import Shared
from vralphy.errors import Stop
from vralphy.journal import runs, threads
from vralphy.journal.runs import Request, RunRecord
from vralphy.journal.store import Journal
from vralphy.project import secrets
from vralphy.project.layout import Project
from vralphy.views.output import say, say_json


def find_project(shared: Shared) -> Project:
    project = Project.find(Path(shared.directory))
    secrets.watch(project)
    return project


def open_journal(project: Project) -> closing[Journal]:
    journal = Journal(project.git.state, project.key)
    # The user may have merged or deleted a side branch. A run that is going on keeps its own record.
    if threads.side_branches(journal, merged_too=True) and not runs.running(journal):
        from vralphy.tip.side import refresh_all  # most commands do without the plan's parser

        refresh_all(project, journal)
    return closing(journal)


def active_run(journal: Journal) -> RunRecord:
    if run := runs.running(journal):
        return run
    raise Stop("no run is working in this project")


def send(shared: Shared, journal: Journal, run: RunRecord, request: Request | None, text: str) -> None:
    runs.ask(journal, run.id, request)
    say_json({"run": run.id, "request": request}) if shared.json else say(f"Run {run.id} {text}.")
