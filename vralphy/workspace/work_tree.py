"""The files of a work tree: finding the changes, staging them privately, and taking them back."""

import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from vralphy.journal.recorder import Recorder
from vralphy.project.layout import Project
from vralphy.repo.git import ABSENT, HELD, Difference, drop_bytecode, is_file
from vralphy.repo.restore import in_the_way
from vralphy.repo.saves import scratch_commit
from vralphy.repo.status import Change
from vralphy.text import listing
from vralphy.workspace.branch import Branch
from vralphy.workspace.index import Snapshot, UserIndex, copy_index
from vralphy.workspace.ownership import Ownership, protected_note
from vralphy.workspace.saving import Saver, submodules
from vralphy.workspace.state import TreeState


@dataclass(frozen=True)
class Changes:
    """How the files differ from a snapshot."""

    touched: dict[str, Change]
    work: dict[str, Change]  # those that are the engine's to change
    code: list[str]  # the work without plan, guide, playbook and research
    ignored: list[str]
    fault: str = ""  # a misuse of git, for which `collect` took the work back


class WorkTree:
    """`start` is the start tree. `staged` is the tree that the files were last known to be."""

    def __init__(
        self,
        project: Project,
        state: TreeState,
        user_index: UserIndex,
        recorder: Recorder,
        on_person_commit: Callable[[dict[str, Difference]], None],
    ) -> None:
        self.project, self.git, self.state, self.user_index = project, project.git, state, user_index
        self.save = Saver(self.git, state, recorder)
        self.ownership = Ownership(project, state, self.save, recorder)
        self.branch = Branch(self.git, state, self.ownership, self.save, recorder, self._follow)
        self._recorder, self._on_person_commit = recorder, on_person_commit
        self._folder = self.ownership.backups.store
        self._fault = ""
        self.staged = self.start = Snapshot(state.start_tree, {}, self._folder / f"start-{recorder.run}")
        self.git.run("read-tree", "--reset", state.start_tree, env=copy_index(user_index.file, self.start.file))
        self._hold_start()

    def changes(self, since: Snapshot | None = None) -> Changes:
        """Compare the files with the start tree, or with the staged one."""
        status, fault = self.branch.status((since or self.start).index)
        self._fault = self._fault or fault
        for path, letter in self.user_index.unstage(self.state.base).items():
            (self.state.added if letter == "A" else self.state.removed if letter == "D" else set()).add(path)
        touched = {path: change for path, change in status.changes.items() if change.dirty}
        if since in (None, self.start):
            touched = self._staged_by_engine(status.changes) | touched
        own = self.state.user_files.paths  # asked first, since they may be thousands
        work = {p: change for p, change in touched.items() if p not in own and self.ownership.is_work(p, change)}
        return Changes(touched, work, [path for path in work if not self.project.is_note(path)], status.ignored)

    def _staged_by_engine(self, seen: dict[str, Change]) -> dict[str, Change]:
        """The changes that only the engine's `git add --force` or `git rm --cached` reveals."""
        git, state = self.git, self.state
        found = {path: Change() for path in state.added - seen.keys() if is_file(git.top, path)}
        for path in (path for path in state.removed - seen.keys() if is_file(git.top, path)):
            if git.ask("check-ignore", "--no-index", "--", f"./{path}") and (item := self._entry(path)):
                found[path] = Change(item, item, deleted=True)
        return found

    def _entry(self, path: str) -> str:
        listed = self.git.run("--literal-pathspecs", "ls-tree", self.start.tree, "--", path).split()
        return f"{listed[0]} {listed[2]}" if listed else ABSENT

    def collect(self, *, notes_only: bool = False, keep: Iterable[str] = ()) -> Changes:
        """After an engine call: take back what it had no right to change, and give the rest.

        vralphy itself has written the files in `keep`, so they were not wiped even if they equal the committed ones.
        """
        changes = self.changes()
        fault, self._fault = self._fault, ""
        if fault:
            own = [p for p, c in changes.touched.items() if not self.ownership.is_foreign(p, not c.untracked)]
            self.put_back(changes, own, fault)
            changes = self.changes()
        if self._restore_protected(changes, set(keep)):
            changes = self.changes()
        if notes_only and changes.code:
            self.put_back(changes, changes.code, f"changes outside plan and guide: {listing(changes.code)}")
            changes = self.changes()
        return replace(changes, fault=fault)

    def _restore_protected(self, changes: Changes, keep: set[str]) -> bool:
        """Restore settings, protected paths, the user's files and wiped inputs. True if any file changed."""
        ownership, touched = self.ownership, changes.touched
        ownership.remove_new_records()
        acted = ownership.restore_config() | ownership.restore_user_files(by_engine=True)
        protected = [p for p in touched if p not in self.state.user_files.paths and ownership.is_protected(p)]
        if protected := [p for p in protected if not ownership.is_foreign(p, not touched[p].untracked)]:
            self.put_back(changes, protected, f"changes to protected files: {listing(protected)}")
            self._recorder.tell_engine(protected_note(protected))
        wiped = [p for p in touched.keys() - keep if self.state.carried.get(p) and self._is_wiped_input(p, touched[p])]
        self.revert(changes, wiped)
        ownership.warn_left_in_place(touched.keys() - wiped)
        return acted or bool(protected or wiped)

    def _is_wiped_input(self, path: str, change: Change) -> bool:
        """`git clean`, `stash` or `reset --hard` wipe out inputs that are not committed yet."""
        if not self.project.is_input(path) or path == self.ownership.config_path:
            return False
        if not (self.git.top / path).is_file() or change.head[7:] != self.git.ask("hash-object", "--", path):
            return change.deleted
        # Ticking a task that was reopened by hand also makes the plan equal to the committed one.
        unticked = {re.sub(rb"\[[xX]\]", b"[ ]", version) for version in self.git.read([change.head, change.index])}
        return len(unticked) > 1 or path != self.project.plan_path

    def stage(self, changes: Changes) -> Snapshot:
        """Stage the work in a private index. Raises GitError if git refuses a file."""
        self.staged, file = self.start, self._folder / f"staged-{self._recorder.run}"
        if changes.work:
            gone = {p: ABSENT for p, change in changes.work.items() if change.deleted or not is_file(self.git.top, p)}
            index = copy_index(self.start.file, file)
            self.git.stage(gone, changes.work.keys() - gone.keys(), index)
            drop_bytecode(self.git.top, changes.code)
            tree = self.git.write_tree(index)
            self.staged = Snapshot(tree, self.git.diff(self.start.tree, tree), file)
        return self.staged

    def copy_of_staged_index(self) -> dict[str, str]:
        """The environment for a hook, which may change the index that it is given."""
        return copy_index(self.staged.file, self._folder / "for-hook")

    def check_out(self, tree: str) -> None:
        """Change the files from the staged tree to another, saving whatever git could not bring back."""
        if not (wanted := self.git.diff(self.staged.tree, tree)):
            return
        top, touched = self.git.top, self.changes(self.staged).touched
        outside = {p for p, change in wanted.items() if not change.old and is_file(top, p)}
        outside |= {other for p, c in wanted.items() if c.new for other in in_the_way(self.git, p)} - wanted.keys()
        filtered = self.git.filtered_out({path: change.old for path, change in wanted.items()})
        if at_risk := outside | filtered | {path for path in wanted.keys() & touched.keys() if is_file(top, path)}:
            self.save.files(at_risk, f"replaced by newer versions: {listing(at_risk)}", outside)
            self.state.user_files.release(outside)
        file = self._folder / f"staged-{self._recorder.run}"
        self.git.check_out({path: change.new for path, change in wanted.items()}, copy_index(self.staged.file, file))
        self.staged = Snapshot(tree, self.git.diff(self.start.tree, tree), file)

    def put_back(self, changes: Changes, paths: Iterable[str], reason: str, to: Snapshot | None = None) -> int | None:
        """Save the paths, then return them to the snapshot that `changes` compares with. Gives the save's number."""
        paths = list(paths)
        number = self.save.changes({path: changes.touched.get(path, Change()) for path in paths}, reason)
        self.revert(changes, paths, to)
        return number

    def revert(self, changes: Changes, paths: Iterable[str], to: Snapshot | None = None) -> None:
        """As `put_back`, for paths that the caller has saved."""
        reverted = {path: changes.touched.get(path, Change()) for path in paths}
        for module, commit in submodules(self.git, reverted).values():
            module.run("checkout", "--quiet", "--force", "--detach", commit)
        self.git.check_out({path: change.index for path, change in reverted.items()}, (to or self.start).index)
        self.state.added -= reverted.keys()
        self.state.removed -= reverted.keys()

    def advance(self, base: str | None, *, is_committed: bool) -> None:
        """Make the staged tree the start tree, on top of `base`."""
        state, tree = self.state, self.staged.tree
        os.replace(self.staged.file, self.start.file)
        self.staged = self.start = Snapshot(tree, {}, self.start.file)
        state.base, state.start_tree, state.added, state.removed = base, tree, set(), set()
        state.carried = {} if is_committed else {path: c.new for path, c in self.git.diff(base, tree).items()}
        self._hold_start()

    def rebase(self, base: str | None, tree: str, staged: str) -> None:
        """Take a new base and start tree, and note what the files are now. No file changes."""
        state = self.state
        for file, wanted in {self.staged.file: staged, self.start.file: tree}.items():
            self.git.run("read-tree", "--reset", wanted, env={"GIT_INDEX_FILE": str(file)})
        self.start = Snapshot(tree, {}, self.start.file)
        is_same = self.staged.file == self.start.file
        self.staged = self.start if is_same else Snapshot(staged, self.git.diff(tree, staged), self.staged.file)
        state.base, state.start_tree = base, tree
        state.carried = {path: change.new for path, change in self.git.diff(base, tree).items()}
        self._hold_start()

    def _follow(self, commit: str | None) -> None:
        """A person's commit becomes the base. What it holds is no longer carried, staged or the user's."""
        git, state = self.git, self.state
        theirs = git.diff(state.base, commit)
        state.user_files.release(theirs)
        tree = git.make_tree(commit, {path: item for path, item in state.carried.items() if path not in theirs})
        staged = git.make_tree(tree, {path: c.new for path, c in self.staged.changes.items() if path not in theirs})
        self.rebase(commit, tree, staged)
        self._on_person_commit(theirs)

    def _hold_start(self) -> None:
        base, is_committed = self.state.base, not self.state.carried
        commit = base if base and is_committed else scratch_commit(self.git, base, self.start.tree, "Carried changes")
        self.start_commit = self._hold(commit)

    def commit_staged(self, subject: str) -> str:
        """A commit of the staged tree that is on no branch, and that no hook has seen."""
        return self._hold(scratch_commit(self.git, self.start_commit, self.staged.tree, subject))

    def _hold(self, commit: str) -> str:
        self.git.run("update-ref", f"{HELD}/{self.git.tree_name}/{self._recorder.run}", commit)
        return commit

    def release(self, *, keep_ref: bool) -> None:
        """Drop the backups and the private indexes. A run that resumes needs the ref."""
        if not keep_ref:
            self.git.run("update-ref", "-d", f"{HELD}/{self.git.tree_name}/{self._recorder.run}")
        shutil.rmtree(self._folder, ignore_errors=True)
