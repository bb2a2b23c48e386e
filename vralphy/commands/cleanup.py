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
    """Everything that `cleanup` would remove. It is found first, so that the user can see it and agree."""

    files: list[str]
    runs: list[str]
    saved: list[int]
    checkouts: list[str]
    scenarios: list[str]  # the ids of their criteria

    @classmethod
    def find(cls, project: Project, *, specs: bool, plan: bool, saved: bool) -> "Removal":
        git = project.git
        runs = []

        def is_chosen(path: str) -> bool:
            is_spec = path.startswith(f"{project.prefix}{SPECS}/")
            is_plan = path == project.plan_path
            return project.in_folder(path) or (specs and is_spec) or (plan and is_plan)

        paths = [path for path in project.inputs_on_disk() if is_chosen(path)]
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
        """Remove it all. Files that git has no copy of are saved first; return the number of that save, if any."""
        git = project.git
        saves = Saves(project.git)
        number = None
        with hold(project, "cleanup") as journal:
            store = CheckoutStore(project)
            # A crashed run may have left work in the private checkouts. Save it before they are deleted.
            for destination in (Destination.of(""), *map(Destination.for_side, side_branches(journal))):
                recover(store, destination, GateConfig(), Recorder(journal, lambda _: None, Clock()))
            store.remove_all()
            if self.saved:
                saves.drop_all()
                journal.drop("unfinished:")
            status = scan(git)
            tracked = set(git.paths("ls-files", "-z"))
            uncommitted = [path for path in self.files if path in status.changes or path not in tracked]
            if uncommitted:
                ignored = [path for path in uncommitted if path not in status.changes]
                reason = "the files that `vralphy cleanup` removed"
                number = saves.save_files(None, uncommitted, reason, private_paths=ignored)
            for path in self.files:
                remove(git.top, path)
            deepest_first = sorted((project.root / FOLDER).rglob("*"), reverse=True)
            for folder in (*deepest_first, project.root / FOLDER):
                with suppress(OSError):  # Only empty folders are removed.
                    folder.rmdir()
            for run in self.runs:
                for folder_name in ("transcripts", evidence.FOLDER):
                    shutil.rmtree(git.state / folder_name / run, ignore_errors=True)
            if self.scenarios:
                shutil.rmtree(ScenarioStore(project).folder, ignore_errors=True)
            journal.forget()
        return number
