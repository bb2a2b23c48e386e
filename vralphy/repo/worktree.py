"""Making and removing the linked worktrees that vralphy works in."""

import hashlib
import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

from vralphy.process import supervisor
from vralphy.repo.git import HELD, Git, GitError
from vralphy.text import one_line

_NEEDS_QUOTES = re.compile(r"[^\w@+./-]")
_LASTING_TEMP = Path("/var/tmp")  # unlike /tmp, it survives a reboot, and so does unfinished work


def home() -> Path:
    """In the data folder, unless its path needs quotes, which Makefiles and `activate` scripts do without."""
    usual = [folder.resolve() for folder in (platformdirs.user_data_path(), Path.home() / ".local/share")]
    if plain := [folder for folder in usual if not _NEEDS_QUOTES.search(str(folder))]:
        return (plain[0] / "vralphy/worktrees").resolve()
    with suppress(OSError):
        (own := _LASTING_TEMP / f"vralphy-{os.getuid()}").mkdir(mode=0o700, exist_ok=True)
        found = own.lstat()  # anyone could have made it
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return own.resolve() / "worktrees"
    return (usual[0] / "vralphy/worktrees").resolve()


def place(git: Git, name: str) -> Path:
    """Outside the project, where no test runner or watcher comes across it. One that git knows stays where it is."""
    digest = hashlib.sha256(os.fsencode(git.common)).hexdigest()[:8]
    for link in git.common.glob("worktrees/*/gitdir"):
        with suppress(FileNotFoundError):  # another run may be removing it
            path = (link.parent / os.fsdecode(link.read_bytes().strip())).resolve().parent
            if path.name == name and path.parent.name.endswith(f"-{digest}"):
                return path
    return home() / _NEEDS_QUOTES.sub("_", f"{git.common.parent.name}-{digest}/{name}")


def add(git: Git, path: Path, start: str, *options: str) -> None:
    """A worktree on a branch or commit that exists, with no file in it yet."""
    place(git, "").mkdir(mode=0o700, parents=True, exist_ok=True)
    git.run("worktree", "add", "--quiet", "--no-checkout", *options, "--", str(path), start)
    # git-crypt looks for its keys in each worktree's own folder of .git.
    if keys := next(
        (folder / "git-crypt" for folder in (git.dir, git.common) if (folder / "git-crypt").is_dir()), None
    ):
        (Git(path).dir / "git-crypt").symlink_to(keys.resolve())


async def fill(git: Git, timeout: float) -> None:
    """Check out a new worktree's files. In a large repository that takes a while, and others go on."""
    argv = [git.program, "read-tree", "--reset", "-u", "HEAD"]
    ending, output = await supervisor.run(supervisor.Command(argv, git.top, git.env, timeout))
    if not ending.ok:
        raise GitError(f"the files of a new worktree could not be checked out: {one_line(output) or ending.reason}")


def remove(git: Git, path: Path) -> None:
    """Remove a worktree, even one that is half made or half gone. `git worktree prune` would take the user's too."""
    for link in git.common.glob("worktrees/*/gitdir"):
        if (link.parent / os.fsdecode(link.read_bytes().strip())).resolve() == path / ".git":
            git.drop_refs(f"{HELD}/linked-{link.parent.name}/")
            shutil.rmtree(git.state / "trees" / f"linked-{link.parent.name}", ignore_errors=True)
            (git.state / f"excludes-linked-{link.parent.name}").unlink(missing_ok=True)
            shutil.rmtree(link.parent)
    delete(path)
    for emptied in (path.parent, git.common / "worktrees"):
        with suppress(OSError):
            emptied.rmdir()


def delete(path: Path) -> None:
    """Delete a file or a whole folder, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # package caches make folders read-only
        path.chmod(0o700)
        for child in path.iterdir():
            delete(child)
        path.rmdir()


def exists(path: Path) -> bool:
    return (path / ".git").is_file() and Path(os.fsdecode((path / ".git").read_bytes())[8:].strip(), "HEAD").exists()
