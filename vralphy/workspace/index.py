"""Git indexes. vralphy compares and stages in private ones; the user's holds work only while it is committed."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from vralphy.repo.git import Difference, Git
from vralphy.workspace.user_files import Signature, signature


@dataclass(frozen=True)
class Snapshot:
    """A tree, and the private index that holds it."""

    tree: str
    changes: dict[str, Difference]  # against the start tree
    file: Path

    @property
    def index(self) -> dict[str, str]:
        return {"GIT_INDEX_FILE": str(self.file)}


def copy_index(source: Path, target: Path) -> dict[str, str]:
    """Copy an index, and give the environment for the copy. Its file times spare git from reading every file."""
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if source != target and source.exists():
        shutil.copy2(source, target)
    return {"GIT_INDEX_FILE": str(target)}


class UserIndex:
    """Keeps the work tree's real index as it was found, or at HEAD once that has moved."""

    def __init__(self, git: Git, head: str | None, found: str | None) -> None:
        self._git, self._head, self._tree = git, head, found or head
        self.file = git.dir / "index"
        self._known: Signature | None = signature(self.file) if found else None

    @property
    def is_changed(self) -> bool:
        return not self._known or self._known != signature(self.file)

    def unstage(self, head: str | None) -> dict[str, str]:
        """Undo what anyone has staged. Gives git's letter for each such path: A, D or M."""
        if head != self._head:
            self._head, self._tree, self._known = head, head, None
        if not self.is_changed:
            return {}
        tree = self._tree or self._git.empty_tree
        fields = self._git.paths("diff-index", "--cached", "--name-status", "-z", tree, "--")
        if fields:
            self.fill(tree)
        self._known = signature(self.file)
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def fill(self, tree: str | None) -> None:
        self._git.run("read-tree", "--reset", tree or self._git.empty_tree)

    def mark_committed(self, head: str) -> None:
        self._head, self._tree, self._known = head, head, signature(self.file)
