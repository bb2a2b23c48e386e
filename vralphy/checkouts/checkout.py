"""A private checkout: a folder of vralphy's, in which an engine, the gate or a hook may do anything."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from vralphy.errors import Stop
from vralphy.files import delete, read_raw, write_file
from vralphy.paths import TOOLS
from vralphy.project.layout import Project
from vralphy.repo import submodules
from vralphy.repo.entry import SUBMODULE, Entry
from vralphy.repo.git import Git, GitError, files_under, make_room
from vralphy.repo.git_folder import GitFolder, users_settings
from vralphy.repo.status import Change, Status, scan_private
from vralphy.utf8 import to_text

STATE = ".state"  # the folder beside a checkout's files that holds its index, its lock and other records


class Checkout:
    """A folder of files that git reads and writes through the user's repository and a private index.

    The `.git` inside is only for the programs that run there, so nothing that they do to it matters. Paths are relative
    to `top`, and end in "/" if they stand for a whole folder. `home` is the user's own checkout.
    """

    def __init__(self, home: Project, top: Path) -> None:
        self.home = home
        self.top = top
        self.state = top.parent / STATE
        self.tools = top.parent / TOOLS
        self.index = self.state / "index"
        self.git = Git(top, origin=home.git, index=self.index)
        self.project = Project(git=self.git, root=top / home.prefix, home=home, plan=home.plan)
        self.git_folder = GitFolder(home.git, top, modules=self.tools / "modules")
        self.copied: set[str] = set()  # paths copied from the user's checkout, which are never committed
        self.installed: set[str] = set()  # paths that the set-up command has created
        # If an engine removes `.git`, its next git command must not find a repository further up.
        self.git.user_env["GIT_CEILING_DIRECTORIES"] = str(top.parent)

    def move(self, tree: str) -> None:
        """Check out a tree. Untracked files stay, unless they are in the way of a tracked one."""
        self._make_top()
        stamp = self.state / "files"
        former, _, settings = (read_raw(stamp) or "").partition(" ")
        try:
            if self.index.exists() and (settings != self._settings or self._changes_attributes(former, tree)):
                # Git leaves unchanged files alone, so remove them all to have them written by the new rules.
                self.git.run("read-tree", "--reset", "-u", self.git.empty_tree)
            self.git.run("read-tree", "--reset", "-u", tree)
        except GitError:  # what an engine has left, such as a folder without write permission, may be the cause
            delete(self.top)
            self.index.unlink(missing_ok=True)
            self._make_top()
            self.git.run("read-tree", "--reset", "-u", tree)
        write_file(stamp, f"{tree} {self._settings}")
        self.project.root.mkdir(parents=True, exist_ok=True)

    def check_it_is_there(self) -> None:
        if not (self.state / "lock").exists():
            raise Stop(f"the private checkout {self.top.parent} was deleted during the run; start it again")

    def _make_top(self) -> None:
        self.check_it_is_there()
        if self.top.is_symlink() or not self.top.is_dir():
            delete(self.top)
            self.top.mkdir()

    @property
    def _settings(self) -> str:
        """A digest of the settings that decide how git writes a file, such as its filters."""
        settings = [row for row in users_settings(self.home.git) if row[0].startswith(("core.", "filter."))]
        return hashlib.sha256(ascii(settings).encode()).hexdigest()

    def _changes_attributes(self, former: str, tree: str) -> bool:
        """Whether two trees differ in a `.gitattributes`. True also if git no longer has the former tree."""
        try:
            return any(path.endswith(".gitattributes") for path in self.git.diff(former, tree))
        except GitError:
            return True

    def reset_submodules(self) -> None:
        for module in submodules.submodules(self.git):
            submodules.borrow(module, self.home.git)
            module.reset()

    def scan(self, index: Mapping[str, str] | None = None) -> Status:
        """How the files differ from the tree that they were moved to, or from another index."""
        self._make_top()
        return scan_private(self.git, index=index)

    def changed_submodules(self, is_noise: Callable[[str], bool]) -> dict[str, Change]:
        """The submodules that have a changed file for which `is_noise` is false, by path."""
        found = {}
        for module in submodules.submodules(self.git):
            if not all(map(is_noise, module.changed_files())):
                entry = Entry(mode=SUBMODULE, oid=module.commit)
                found[module.path] = Change(head=entry, index=entry, submodule=True)
        return found

    def outside_git(self) -> set[str]:
        """All untracked paths, ignored or not, including those in submodules."""
        found = set(self.git.paths("ls-files", "-z", "--others", "--directory"))
        return found.union(*(module.outside_git() for module in submodules.submodules(self.git)))

    def is_provided(self, path: str) -> bool:
        """Whether vralphy or the set-up has put a path here."""
        return is_within(path, self.copied) or is_within(path, self.installed)

    def renew_git(
        self, *, head: str | None, branch: str = "", index: Path | None = None, may_push: bool = False
    ) -> None:
        """Replace the `.git` inside the checkout with a new one whose HEAD is at `head`."""
        self.git_folder.make(
            head=head,
            branch=branch,
            index=index or self.index,
            excluded=self.copied | self.installed,
            may_push=may_push,
        )

    def staged_inside(self, tree: str) -> dict[str, str]:
        """How the index of the `.git` inside differs from a tree, as git's letter for each path: A, D or M."""
        inner = self.git_folder.path / "index"
        copy = self.state / "inner-index"
        if not inner.is_file():
            return {}
        shutil.copyfile(inner, copy)
        options = "--cached", "--name-status", "--no-renames", "-z"
        listed = self.git.raw("diff-index", *options, tree, "--", env={"GIT_INDEX_FILE": str(copy)}, allow=(128,))
        fields = to_text(listed.stdout, exact=True).split("\0")
        return dict(zip(fields[1::2], fields[::2], strict=False))

    def install_hooks(self) -> None:
        """Install the user's git hooks here, with fresh copies of the untracked ones, such as husky's.

        They are copied every time, since an engine may have changed the last copies.
        """
        hooks = self.home.git.hooks
        source = self.home.git
        if hooks.is_relative_to(source.top) and not hooks.is_relative_to(source.common):
            # husky points git at `.husky/_`, and keeps the user's scripts one folder up.
            folder = hooks.parent if hooks.name == "_" else hooks
            paths = {*files_under(source.top, str(folder.relative_to(source.top)))}
            self.copy_in(paths - self.git.staged().keys())
        self.git_folder.install_hooks()

    def copy_in(self, paths: Iterable[str]) -> None:
        """Copy single files from the user's checkout. A link becomes the file that it leads to."""
        for path in paths:
            if (original := self.home.git.top / path).is_file():
                make_room(self.top, path)
                shutil.copy2(original, self.top / path)
                self.copied.add(path)


def is_within(path: str, places: set[str]) -> bool:
    """Whether a path is one of the places, or lies in one that is a folder."""
    folders = (path[: at + 1] for at, letter in enumerate(path) if letter == "/")
    return bool(places) and not places.isdisjoint((path, *folders))
