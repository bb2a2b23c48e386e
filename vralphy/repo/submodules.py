"""The submodules of a private checkout. vralphy commits nothing in one, but it must see and save what changes there."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vralphy.files import delete
from vralphy.repo.git import Git, GitError, files_under


@dataclass(frozen=True)
class Submodule:
    top: Path  # the root of the checkout that contains the submodule
    path: str
    commit: str  # the commit that the submodule should be at

    @cached_property
    def git(self) -> Git | None:
        """The submodule's repository, or None if it is not checked out."""
        folder = self.top / self.path
        with suppress(GitError):
            if (folder / ".git").exists():
                git = Git(folder)
                if git.top != self.top:  # with a broken `.git`, git finds the outer repository
                    return git
        return None

    def changed_files(self) -> list[str]:
        """The files that are edited, deleted or new, as paths in the outer checkout."""
        if not self.git:
            return [path for path in files_under(self.top, self.path) if path != f"{self.path}/.git"]
        edited = self.git.ask("diff", "--name-only", "--no-renames", "-z", self.commit, "--") or ""
        new = self.git.paths("ls-files", "-z", "--others", "--exclude-standard")
        return [f"{self.path}/{name}" for name in (*edited.split("\0"), *new) if name]

    def outside_git(self) -> set[str]:
        if not self.git:
            return set(self.changed_files())
        return {f"{self.path}/{name}" for name in self.git.paths("ls-files", "-z", "--others", "--directory")}

    def reset(self) -> None:
        """Put the tracked files back. If the commit is missing, nothing happens: the set-up command fetches it."""
        if self.git:
            self.git.ask("checkout", "--quiet", "--force", "--detach", "--recurse-submodules", self.commit)


def submodules(git: Git) -> Iterator[Submodule]:
    if (git.top / ".gitmodules").is_file():
        for path, item in git.staged().items():
            if item.is_submodule:
                yield Submodule(top=git.top, path=path, commit=item.oid)


def borrow(module: Submodule, source: Git) -> None:
    """Clone a submodule from the user's checkout if that has it, which needs neither the network nor their keys."""
    original = source.top / module.path
    folder = module.top / module.path
    if not (original / ".git").exists() or not folder.is_dir() or any(folder.iterdir()):
        return
    address = source.ask("-C", str(original), "config", "remote.origin.url") or str(original)
    try:
        source.run("clone", "--quiet", "--shared", "--no-checkout", "--template=", "--", str(original), str(folder))
        source.run("-C", str(folder), "config", "remote.origin.url", address)
        source.run("-C", str(folder), "config", "remote.origin.pushurl", "vralphy-pushes-after-the-gate::")
    except GitError:  # the set-up can still clone it from its own address
        delete(folder)
        folder.mkdir()
