"""`vralphy cleanup`: taking vralphy's files out of a project."""

import shutil
from contextlib import closing, suppress
from dataclasses import dataclass

from vralphy.checkouts.store import CheckoutStore
from vralphy.journal.recorder import Recorder
from vralphy.journal.store import Journal
from vralphy.journal.threads import side_branches
from vralphy.paths import FOLDER, SPECS
from vralphy.process.clock import Clock
from vralphy.project.layout import Project
from vralphy.repo.git import is_file, remove
from vralphy.repo.saves import Saves
from vralphy.repo.status import scan
from vralphy.run.lifecycle import hold
from vralphy.scenarios import evidence
from vralphy.scenarios.store import ScenarioStore
from vralphy.settings.config import GateConfig
from vralphy.tip.side import Destination
from vralphy.workspace.recovery import recover


@dataclass(frozen=True)
class Removal:
    files: list[str]
    runs: list[str]
    saved: list[int]
    checkouts: list[str]
    scenarios: list[str]  # the ids of their criteria

    @classmethod
    def find(cls, project: Project, *, specs: bool, plan: bool, saved: bool) -> "Removal":
        git = project.git
        runs = []
        paths = [
            path
            for path in project.inputs_on_disk()
            if project.in_folder(path)
            or (specs and path.startswith(f"{project.prefix}{SPECS}/"))
            or (plan and path == project.plan_path)
        ]
        if git.state.exists():
            with closing(Journal(git.state, project.key)) as journal:
                runs = journal.runs()
        numbers = [save.id for save in Saves(git).all()] if saved else []
        return cls(
            files=[path for path in paths if is_file(git.top, path)],
            runs=runs,
            saved=numbers,
            checkouts=[str(folder) for folder in CheckoutStore(project).all()],
            scenarios=[kept.id for kept in ScenarioStore(project).all()] if saved else [],
        )

    def remove(self, project: Project) -> int | None:
        """Gives the number of the save that holds the files of which git had no copy."""
        git = project.git
        saves = Saves(project.git)
        number = None
        with hold(project, "cleanup") as journal:
            store = CheckoutStore(project)
            for destination in (Destination.of(""), *map(Destination.for_side, side_branches(journal))):
                recover(store, destination, GateConfig(), Recorder(journal, lambda _: None, Clock()))
            store.remove_all()
            if self.saved:
                saves.drop_all()
                journal.drop("unfinished:")
            status = scan(git)
            tracked = set(git.paths("ls-files", "-z"))
            if unique := [p for p in self.files if p in status.changes or p not in tracked]:
                ignored = [path for path in unique if path not in status.changes]
                reason = "the files that `vralphy cleanup` removed"
                number = saves.save_files(None, unique, reason, private_paths=ignored)
            for path in self.files:
                remove(git.top, path)
            for folder in (*sorted((project.root / FOLDER).rglob("*"), reverse=True), project.root / FOLDER):
                with suppress(OSError):
                    folder.rmdir()
            for run in self.runs:
                for folder_name in ("transcripts", evidence.FOLDER):
                    shutil.rmtree(git.state / folder_name / run, ignore_errors=True)
            if self.scenarios:
                shutil.rmtree(ScenarioStore(project).folder, ignore_errors=True)
            journal.forget()
        return number
