"""The work tree during a run: collecting the engine's changes, staging them, taking them back."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from vralphy.project.layout import PLAN
from vralphy.repo.git import ABSENT, Difference, Git, drop_bytecode, is_file
from vralphy.repo.status import Change, Status
from vralphy.text import listing
from vralphy.workspace import ownership as trespass
from vralphy.workspace.branch import Branch
from vralphy.workspace.content import hidden_sources
from vralphy.workspace.state import Tree, read_raw
from vralphy.workspace.user_files import Signature, is_own_output, signature


@dataclass(frozen=True)
class Changes:
    """How the files differ from what was expected."""

    touched: dict[str, Change]
    work: dict[str, Change]  # those that are the engine's to change
    code: list[str]  # those again, without plan and guide
    ignored: list[str]  # newly ignored paths


@dataclass(frozen=True)
class Candidate:
    """A staged tree that may become a commit."""

    tree: str
    code: str
    changes: dict[str, Difference]  # against the floor


class Workspace:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.git, self.state = tree, tree.git, tree.state
        self.branch = Branch(tree)
        self._staged: dict[str, Difference] = {}
        self._suspects: dict[str, Signature] = {}
        self._index_at_start = self.git.resolve("HEAD"), self.git.ask("write-tree")

    def look(self) -> Changes:
        """Compare the files with the floor."""
        status = self.branch.status()
        return self._compare(status, self.state.riders, strict=False)

    def _compare(self, status: Status, target: Mapping[str, str], strict: bool) -> Changes:
        """Set the index to `target` over the base, then let git say which files differ.

        Unless `strict`, what the engine staged in its own files stays staged.
        """
        wrong = {path: item for path, item in target.items() if path not in status.changes}
        for path, change in status.changes.items():
            wanted = target.get(path, change.head)
            if change.index == wanted:
                continue
            if strict or path in target or not self.tree.is_work(path, change):
                wrong[path] = wanted
        if wrong:
            self.git.stage(wrong)
            status = self.branch.status()
        touched = {
            path: change
            for path, change in status.changes.items()
            if change.dirty or change.index != target.get(path, change.head)
        }
        work = {
            path: change
            for path, change in touched.items()
            if self.tree.is_work(path, change) and not is_own_output(self.git.top / path)
        }
        code = [path for path in work if not self.tree.project.is_note(path)]
        belongings = self.state.belongings
        ignored = [p for p in status.ignored if not (p in belongings.generated or belongings.includes(p, False))]
        return Changes(touched, work, code, ignored)

    def collect(self, *, notes_only: bool = False) -> Changes:
        """After an engine call: take back what it had no right to change, and give the rest."""
        look = self.look()
        if self.branch.fault:
            own = [p for p, c in look.touched.items() if not self.tree.is_foreign(p, bool(c.head))]
            self.put_back(look, own, self.branch.fault)
            look = self.look()
        if self._undo_trespass(look):
            look = self.look()
        if notes_only and look.code:
            reason = f"changes outside plan and guide: {listing(look.code)}"
            self.put_back(look, look.code, reason)
            look = self.look()
        return look

    def _undo_trespass(self, look: Changes) -> bool:
        tree, riders = self.tree, self.state.riders
        acted = trespass.mind_config(tree) | trespass.mind_belongings(tree, by_gate=False)
        protected = [
            path
            for path, change in look.touched.items()
            if tree.is_protected(path) and not tree.is_foreign(path, bool(change.head))
        ]
        if protected:
            self.put_back(look, protected, f"changes to protected files: {listing(protected)}")
            tree.recorder.tell_engine(trespass.protected_note(protected))
        wiped = {
            path: riders[path]
            for path, change in look.touched.items()
            if riders.get(path) and self._is_wiped_input(path, change)
        }
        self.git.check_out(wiped)
        trespass.report_left_in_place(tree, look.touched.keys() - wiped.keys())
        return acted or bool(protected or wiped)

    def _is_wiped_input(self, path: str, change: Change) -> bool:
        """`git clean`, `stash` or `reset --hard` wipe out inputs that are not committed yet."""
        if not self.tree.project.is_input(path) or path == self.tree.config_path:
            return False
        if change.deleted or change.head[7:] != self.git.ask("hash-object", "--", path):
            return change.deleted
        # Ticking a task that was reopened by hand also makes the plan equal to the committed one.
        versions = self.git.read([change.head, self.state.riders[path]])
        unticked = {re.sub(rb"\[[xX]\]", b"[ ]", version) for version in versions}
        return len(unticked) > 1 or path != self.state.prefix + PLAN

    def signatures(self, look: Changes) -> dict[str, Signature | None]:
        rewritten = self.state.belongings.rewritten_leftovers(self.git.top)
        return {path: signature(self.git.top / path) for path in (*look.work, *rewritten)}

    def contents(self) -> dict[str, bytes]:
        """A digest of each changed file; writing the same bytes again leaves it the same."""
        digests = dict.fromkeys(self.look().work, b"")
        for path in digests:
            with suppress(OSError), (self.git.top / path).open("rb") as file:
                digests[path] = hashlib.file_digest(file, "sha256").digest()
        return digests

    def hidden(self, look: Changes) -> tuple[list[str], list[str]]:
        """New source files that a new ignore rule hides, and those that an old one does."""
        return hidden_sources(self.git, look.ignored, self.state.floor, self.state.excludes)

    def stage(self, look: Changes) -> Candidate:
        dirty = {path for path, change in look.work.items() if change.dirty}
        gone = {path: ABSENT for path in dirty if not is_file(self.git.top, path)}
        self.git.stage(gone, dirty - gone.keys())
        drop_bytecode(self.git.top, look.code)
        tree = self.git.run("write-tree")
        changes = self.git.diff(self.state.floor, tree) if tree != self.state.floor else {}
        self._staged = changes
        self._suspects = self.state.belongings.rewritten_leftovers(self.git.top)
        code = [(p, c.new) for p, c in changes.items() if not self.tree.project.is_note(p)]
        digest = hashlib.sha256(ascii((self.state.code, code)).encode()).hexdigest()
        return Candidate(tree, digest if code else self.state.code, changes)

    def floor(self) -> Candidate:
        return Candidate(self.state.floor, self.state.code, {})

    def _entries(self, candidate: Candidate) -> dict[str, str]:
        return self.state.riders | {path: change.new for path, change in candidate.changes.items()}

    def unstage(self) -> None:
        changes, self._staged = self._staged, {}
        self.git.stage({path: change.old for path, change in changes.items() if change.new})

    def sweep(self, candidate: Candidate, *, green: bool = False, keep_fixes: bool = False) -> bool:
        """After the gate: keep what it wrote out of the commit.

        False if the candidate no longer stands for the work, and must be staged and gated again.
        """
        base, status = self.state.base, self.branch.status()
        top, belongings = self.git.top, self.state.belongings
        steady = base == self.state.base and not self.branch.fault
        target = self._entries(candidate) if steady else self.state.riders
        look = self._compare(status, target, strict=steady)
        new = [p for p in look.code if look.work[p].untracked and p not in candidate.changes]
        # A leftover that the engine wrote to, and the gate did not, is the engine's work.
        claimed = [p for p, known in self._suspects.items() if signature(top / p) == known]
        belongings.add_leftovers(top, {*new, *belongings.leftovers}.difference(claimed))
        belongings.generated.update(look.ignored)
        if not steady:
            return False
        trespass.mind_config(self.tree)
        trespass.mind_belongings(self.tree, by_gate=True)
        rewritten = {
            path
            for path, change in look.touched.items()
            if not (self.tree.project.is_input(path) or self.tree.is_foreign(path, bool(change.head)))
        }
        # A formatter in the gate: the tests saw its version of the work, not the staged one.
        fixes = rewritten & candidate.changes.keys() if green and keep_fixes else set()
        reason = f"changed while the gate ran: {listing(rewritten - fixes)}"
        self.put_back(look, rewritten - fixes, reason, target)
        belongings.release(claimed if green else ())
        return not (fixes or (green and claimed))

    def undo_since(self, candidate: Candidate, before: Changes, reason: str) -> None:
        """Take back all that was written after `candidate` was staged."""
        self.collect()
        self.branch.fault = None
        target = self._entries(candidate)
        look = self._compare(self.branch.status(), target, strict=True)
        specs = [p for p in look.touched.keys() - before.touched.keys() if self.tree.project.is_frozen(p)]
        paths = [*look.work, *specs]
        if saved := self.put_back(look, paths, f"{reason}: {listing(paths)}", target):
            text = f"{reason}, and put back: {listing(paths)}; if that was you, run `vralphy restore {saved}`"
            self.tree.recorder.notice("user_files", text)

    def save(self, look: Changes, paths: Iterable[str], reason: str) -> int | None:
        """Save changed paths. For a submodule that means the changed files inside it."""
        files, inside = set(paths), set()
        for path, (module, commit) in self._submodules(look, files).items():
            files.remove(path)
            inside |= {f"{path}/{name}" for name in module.paths("diff", "--name-only", "-z", commit)}
        for folder in (self.git.top / path for path in files):
            if folder.is_dir() and not folder.is_symlink():  # git will clear it to put a file back
                found = (str(file.relative_to(self.git.top)) for file in folder.rglob("*"))
                inside |= {p for p in found if p not in files and is_file(self.git.top, p)}
        return self.tree.save(files | inside, reason, inside) if files or inside else None

    def put_back(
        self, look: Changes, paths: Iterable[str], reason: str, target: Mapping[str, str] | None = None
    ) -> int | None:
        """Save the paths, then return them to the floor or to `target`. Gives the save's number."""
        paths = list(paths)
        number = self.save(look, paths, reason)
        self.revert(look, paths, target)
        return number

    def revert(self, look: Changes, paths: list[str], target: Mapping[str, str] | None = None) -> None:
        """The caller has saved these."""
        target = self.state.riders if target is None else target
        for module, commit in self._submodules(look, paths).values():
            module.run("checkout", "--quiet", "--force", "--detach", commit)
        heads = {path: look.touched.get(path, Change()).head for path in paths}
        self.git.check_out({path: target.get(path, head) for path, head in heads.items()})
        drop_bytecode(self.git.top, paths)

    def _submodules(self, look: Changes, paths: Iterable[str]) -> dict[str, tuple[Git, str]]:
        return {
            path: (Git(self.git.top / path), change.head[7:])
            for path in paths
            if (change := look.touched.get(path)) and change.submodule and change.head
            if (self.git.top / path / ".git").exists()
        }

    def leave_strays(self) -> None:
        """What a reverted ignore rule uncovers is no later task's work."""
        look = self.look()
        strays = (path for path in look.code if look.work[path].untracked)
        self.state.belongings.add_leftovers(self.git.top, strays)

    def carry(self, candidate: Candidate) -> None:
        """Keep staged changes for the next green commit."""
        state = self.state
        state.floor, state.code, self._staged = candidate.tree, candidate.code, {}
        state.riders = {path: c.new for path, c in self.git.diff(state.base, state.floor).items()}

    def accept_config(self) -> None:
        """vralphy has written config.toml itself."""
        path, state = self.tree.config_path, self.state
        state.config = read_raw(self.git.top / path)
        if path in state.belongings.copies:
            self.tree.safe.keep([path])
        elif self.git.ask("check-ignore", "--", f"./{path}") is None:
            self.carry(Candidate(self.git.make_tree(state.floor, {}, [path]), state.code, {}))

    def committed(self, commit: str, candidate: Candidate) -> None:
        state = self.state
        state.base, state.floor, state.code = commit, candidate.tree, candidate.code
        state.riders, self._staged = {}, {}
        self.branch.mark_settled()

    def move_to(self, commit: str) -> None:
        """vralphy has put a thread's branch on another commit."""
        tree = self.git.tree_of(commit)
        self.committed(commit, Candidate(tree, tree, {}))
        self.state.config = read_raw(self.git.top / self.tree.config_path)

    def release_index(self, *, as_found: bool = True) -> None:
        """Leave nothing of ours staged. What the user had staged stays, unless HEAD has moved."""
        (head_then, index), head = self._index_at_start, self.git.resolve("HEAD")
        restored = index if as_found and head == head_then else None
        self.git.run("read-tree", "--reset", restored or head or self.git.empty_tree)
