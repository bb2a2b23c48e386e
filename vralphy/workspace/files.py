"""The files of a checkout in which an engine works: finding its work, staging that, and taking back the rest."""

import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from vralphy.checkouts.checkout import Checkout, is_within
from vralphy.files import delete, read_raw, signature, write_raw
from vralphy.globs import matcher
from vralphy.journal.recorder import Recorder
from vralphy.paths import CONFIG, KNOWN_FAILURES
from vralphy.repo import kinds
from vralphy.repo.entry import ABSENT
from vralphy.repo.git import Difference, drop_bytecode, is_file, make_room
from vralphy.repo.status import Change
from vralphy.repo.submodules import submodules
from vralphy.settings.config import GateConfig
from vralphy.text import listing
from vralphy.tip.state import Tip
from vralphy.workspace.saving import Saver


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A tree, and the private index that holds it."""

    tree: str
    changes: dict[str, Difference]  # how it differs from the tree that the job started on
    file: Path

    @property
    def index(self) -> dict[str, str]:
        return {"GIT_INDEX_FILE": str(self.file)}


@dataclass(frozen=True, kw_only=True)
class Changes:
    """How the files differ from a snapshot."""

    touched: dict[str, Change] = field(default_factory=dict)
    work: dict[str, Change] = field(default_factory=dict)  # the touched paths that count as the engine's work
    code: list[str] = field(default_factory=list)  # the work without plan, guide, playbook and research
    ignored: list[str] = field(default_factory=list)
    fault: str = ""  # how the engine has misused git, if its work was reverted for that


class Files:
    """Sorts the changes in an engine's checkout into work, forbidden edits and noise such as caches.

    `start` is the tree of the run's tip, on which the job began. `staged` is that tree plus the work as it was last
    staged. "Inputs" are vralphy's own files, such as the plan and the specs, which git may ignore.
    """

    def __init__(self, checkout: Checkout, tip: Tip, config: GateConfig, saver: Saver, recorder: Recorder) -> None:
        """The caller must have checked out the tip's tree."""
        self._checkout = checkout
        self._project = checkout.project
        self._git = checkout.git
        self._top = checkout.top
        self._tip = tip
        self._saver = saver
        self._recorder = recorder
        self._is_protected = matcher(config.protect, self._project.prefix)
        self.start = Snapshot(tree=tip.tree, changes={}, file=checkout.index)
        self.staged = self.start
        self.may_write_specs = False
        # By path, the texts of protected files that a hook or earlier work has changed, and not the engine.
        self._allowed_texts: dict[str, str | None] = {}
        self.gate_output: Collection[str] = ()  # the new files that any run of the tests leaves behind
        self._added: set[str] = set()  # what the engine has staged with `git add`, which counts even if git ignores it
        self._removed: set[str] = set()  # what the engine has untracked with `git rm --cached`
        self._inner_index_signature: object = None

    def write_inputs(self, paths: Iterable[str]) -> None:
        """Give the inputs outside git the text that they have in the tip."""
        for path in paths:
            if (text := self._tip.inputs.get(path)) is None:
                delete(self._top / path)
            elif text != read_raw(self._top / path) or (self._top / path).is_symlink():
                make_room(self._top, path)
                write_raw(self._top / path, text)

    def note_git_renewed(self) -> None:
        self._inner_index_signature = signature(self._checkout.git_folder.path / "index")

    def note_staged_inside(self) -> bool:
        """Note what was added or removed in the index of the checkout's `.git`. Returns whether it was written to."""
        if self._inner_index_signature == signature(self._checkout.git_folder.path / "index"):
            return False
        for path, letter in self._checkout.staged_inside(self.start.tree).items():
            if letter == "A":
                self._added.add(path)
            elif letter == "D":
                self._removed.add(path)
        self.note_git_renewed()
        return True

    def changes(self, since: Snapshot | None = None) -> Changes:
        """Compare the files with the snapshot `since`, which defaults to the start tree."""
        status = self._checkout.scan((since or self.start).index)
        touched = status.changes | self._checkout.changed_submodules(is_noise=self._is_noise)
        if since in (None, self.start):
            touched = self._forced(touched) | touched
        work = {path: change for path, change in touched.items() if self._is_work(path, change)}
        code = [path for path in work if not (self._project.is_note(path) or self._project.is_frozen(path))]
        return Changes(touched=touched, work=work, code=code, ignored=status.ignored)

    def _forced(self, seen: dict[str, Change]) -> dict[str, Change]:
        """The changes that only `git add --force` or `git rm --cached` reveals."""
        found = {path: Change() for path in self._added - seen.keys() if is_file(self._top, path)}
        if kept := [path for path in self._removed - seen.keys() if is_file(self._top, path)]:
            entries = self._git.staged()
            for path in (path for path in kept if self._git.ask("check-ignore", "--no-index", "--", f"./{path}")):
                found[path] = Change(head=entries[path], index=entries[path], deleted=True)
        return found

    def _is_noise(self, path: str) -> bool:
        """Whether a new path is nobody's work: a copy of a user's file, a tool's output or a nested repository."""
        if is_within(path, self._checkout.copied) or path.endswith("/") or kinds.is_by_product(self._top, path):
            return True
        if path in self._added:
            return False
        return path in self.gate_output or is_within(path, self._checkout.installed)

    def _is_work(self, path: str, change: Change) -> bool:
        if path in self._tip.inputs or self._is_off_limits(path):
            return False
        return not (change.untracked and self._is_noise(path))

    def _is_off_limits(self, path: str) -> bool:
        project = self._project
        if path in self._allowed_texts and self._allowed_texts[path] == read_raw(self._top / path):
            return False
        if project.is_users_word(path) or path in (project.prefix + CONFIG, project.prefix + KNOWN_FAILURES):
            return True
        if project.is_frozen(path):
            return not self.may_write_specs
        return self._is_protected(path) and not project.is_input(path)

    def inputs_outside_git(self, ignored: list[str]) -> set[str]:
        """The paths of the inputs that git does not track: the tip's, and new ones at the `ignored` paths."""
        places = set(ignored)
        top = self._top
        new = (path for path in self._project.inputs_on_disk() if is_within(path, places) and path not in self._added)
        return {*self._tip.inputs, *(path for path in new if not kinds.is_by_product(top, path))}

    def collect(self, *, notes_only: bool = False) -> Changes:
        """After an engine call, revert the changes that it had no right to make, and return the others."""
        changes = self.changes()
        forbidden = {
            path
            for path, change in changes.touched.items()
            if self._is_off_limits(path) and path not in self._tip.inputs
            if not (change.untracked and self._is_noise(path))
        }
        saved = self.put_back(changes, forbidden, f"changes to protected files: {listing(forbidden)}")
        self._report(forbidden, saved)
        self._restore_inputs_outside_git(changes.ignored)
        if forbidden:
            changes = self.changes()
        if notes_only and changes.code:
            self.put_back(changes, changes.code, f"changes outside plan and guide: {listing(changes.code)}")
            changes = self.changes()
        return changes

    def _restore_inputs_outside_git(self, ignored: list[str]) -> None:
        """Restore untracked inputs that the engine has deleted, as `git clean -x` does, or had no right to edit."""
        project = self._project
        texts = {path: read_raw(self._top / path) for path in self.inputs_outside_git(ignored)}
        changed = {path for path, text in texts.items() if text != self._tip.inputs.get(path)}
        gone = {path for path in changed if texts[path] is None}
        allowed = {
            path
            for path in changed
            if project.is_note(path) or (project.is_frozen(path) and not self._is_off_limits(path))
        }
        if forbidden := changed - gone - allowed:
            reason = f"changes to protected files: {listing(forbidden)}"
            saved = self._saver.version(forbidden, reason, is_private=True)
            self._report(forbidden, saved)
        self.write_inputs(gone | forbidden)

    def _report(self, paths: set[str], saved: int | None) -> None:
        if paths:
            self._recorder.tell_engine(
                f"These files are protected, and your changes to them were put back: {listing(paths)}"
            )
        for path in sorted(paths):
            if path == self._project.prefix + CONFIG:
                self._recorder.notice("protected", f"{path} was changed during the run, and has been put back")
            elif self._project.is_frozen(path) and not self._project.is_users_word(path):
                text = f"the engine changed {path}; this run keeps the old text"
                self._recorder.notice("spec_changed", f"{text}, and `vralphy restore {saved}` brings the new one")

    def stage(self, changes: Changes) -> Snapshot:
        """Stage the work in a private index. Raises GitError if git refuses a file."""
        self.staged = self.start
        if changes.work:
            gone = {p: ABSENT for p, change in changes.work.items() if change.deleted or not is_file(self._top, p)}
            staged = self._new_index()
            self._git.stage(gone, changes.work.keys() - gone.keys(), staged.index)
            drop_bytecode(self._top, changes.code)
            tree = self._git.write_tree(staged.index)
            self.staged = replace(staged, tree=tree, changes=self._git.diff(self.start.tree, tree))
        return self.staged

    def _new_index(self) -> Snapshot:
        """A copy of the start tree's index. Its file times spare git from reading every file."""
        file = self._checkout.state / "staged"
        shutil.copy2(self.start.file, file)
        return replace(self.start, file=file)

    def put_work(self, tree: str) -> None:
        """Change the files from the start tree to another, whose changes then count as the work."""
        changes = self._git.diff(self.start.tree, tree)
        entries = {path: change.new for path, change in changes.items()}
        staged = self._new_index()
        self._git.write_files(entries)
        self._git.stage(entries, env=staged.index)
        self.count_as_work(path for path, change in changes.items() if not change.old)
        self.allow_as_they_are(filter(self._is_off_limits, changes))
        self.staged = replace(staged, tree=tree, changes=changes)

    def allow_as_they_are(self, paths: Iterable[str]) -> None:
        """Accept the present text of these protected files, since it is not the engine's doing."""
        self._allowed_texts |= {path: read_raw(self._top / path) for path in paths}

    def count_as_work(self, paths: Iterable[str]) -> None:
        """Count new files from earlier work as work, even if git ignores them: an engine may have force-added them."""
        self._added.update(paths)

    def put_back(self, changes: Changes, paths: Iterable[str], reason: str) -> int | None:
        """Save the paths, then revert them to the snapshot that `changes` compares with. Returns the save's number."""
        paths = list(paths)
        if not paths:
            return None
        number = self._saver.changes({path: changes.touched.get(path, Change()) for path in paths}, reason)
        self.revert(changes, paths)
        return number

    def revert(self, changes: Changes, paths: Iterable[str]) -> None:
        """Revert the paths as `put_back` does, but without saving them. The caller must have done that."""
        entries = {path: changes.touched.get(path, Change()).index for path in paths}
        self._git.write_files(entries)
        for module in (module for module in submodules(self._git) if module.path in entries):
            (self._top / module.path).mkdir(parents=True, exist_ok=True)
            module.reset()
            for path in (path for path in module.changed_files() if not self._is_noise(path)):
                delete(self._top / path)
        self.write_inputs(entries.keys() & self._tip.inputs.keys())
        self._added -= entries.keys()
        self._removed -= entries.keys()
