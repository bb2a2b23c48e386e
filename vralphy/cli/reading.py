"""Helpers for finding the project, its journal and its active run. To start quickly, they never import the loop."""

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
    # The user may have merged or deleted a branch that holds a run's work, so update the journal's records of those.
    # An active run updates them itself.
    if threads.side_branches(journal, merged_too=True) and not runs.running(journal):
        from vralphy.tip.side import refresh_all  # This loads the plan's parser, which most commands do not need.

        refresh_all(project, journal)
    return closing(journal)


def active_run(journal: Journal) -> RunRecord:
    if run := runs.running(journal):
        return run
    raise Stop("no run is working in this project")


def send(shared: Shared, journal: Journal, run: RunRecord, request: Request | None, text: str) -> None:
    """Ask the run to stop or pause, and tell the user. A request of None withdraws an earlier one."""
    runs.ask(journal, run.id, request)
    if shared.json:
        say_json({"run": run.id, "request": request})
    else:
        say(f"Run {run.id} {text}.")
