"""Giving a new worktree the files that git does not: copies from the user's checkout."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from vralphy.errors import BadFile, Stop
from vralphy.files import write_file
from vralphy.process import supervisor
from vralphy.project.config import Threads
from vralphy.project.detect import detect, worktree_needs
from vralphy.project.layout import MANIFESTS, Project
from vralphy.repo import kinds
from vralphy.repo.git import Difference, Git
from vralphy.text import one_line
from vralphy.workspace import venv

_MORE_MANIFESTS = re.compile(
    r".*requirements[\w.-]*\.(txt|in)|Pipfile|Gemfile|composer\.json|mix\.exs|go\.work|pnpm-workspace\.yaml"
    r"|\.npmrc|\.yarnrc\.yml|\.python-version|\.gitmodules|.*\.prisma"
)
_COPY = ["cp", "-RPp", *(["--reflink=auto"] if sys.platform == "linux" else []), "--"]


def dependency_files(paths: Iterable[str]) -> list[str]:
    """The manifests and lock files among the paths."""

    def is_manifest(path: Path) -> bool:
        in_folder = path.parent.name == "requirements"
        return in_folder or path.name in MANIFESTS or bool(_MORE_MANIFESTS.fullmatch(path.name))

    return [path for path in paths if kinds.is_lock_file(path) or is_manifest(Path(path))]


def changes_environment(changes: Mapping[str, Difference]) -> bool:
    """Whether a manifest, a lock file or a submodule is among the changes."""
    return bool(dependency_files(changes)) or any(change.new.startswith("16") for change in changes.values())


def setup_command(project: Project, threads: Threads) -> str:
    """The user's, or where [threads] says nothing the one that `init` would write, if its program is installed."""
    if threads.setup or threads.copy:
        return threads.setup
    with suppress(BadFile):
        stacks = [stack for stack in detect(project).stacks if shutil.which(stack.setup.partition(" ")[0])]
        return str(worktree_needs(project, stacks).get("setup", ""))
    return ""


@contextmanager
def keeping_hooks(git: Git) -> Iterator[None]:
    """Worktrees share their hooks with the user's checkout, so one that a set-up installs would outlive its folder."""
    folder = git.common / "hooks"
    before = {file: file.read_bytes() for file in folder.glob("*") if file.is_file()}
    try:
        yield
    finally:
        for file in {*folder.glob("*"), *before}:
            if file not in before and file.is_file():
                file.unlink()
            elif file in before and not (file.is_file() and file.read_bytes() == before[file]):
                write_file(file, before[file])
                file.chmod(0o755)


async def copy_into(project: Project, source: Project, patterns: Iterable[str], timeout: float) -> None:
    """Copy what the globs find in `source`, from the project's root. What git has put there stays as it is."""
    for pattern in patterns:
        for name in glob.glob(pattern, root_dir=source.root, include_hidden=True):
            await _copy(project, source.root / name, target := Path(os.path.normpath(project.root / name)), timeout)
            if (target / "pyvenv.cfg").is_file() and not target.is_symlink():
                venv.relocate(target, source.git.top, project.git.top)


def patterns_for(project: Project, paths: Iterable[str]) -> list[str]:
    """Globs for exactly these paths of the work tree."""
    return [glob.escape(os.path.relpath(project.git.top / path, project.root)) for path in paths]


async def _copy(project: Project, original: Path, target: Path, timeout: float) -> None:
    if not target.is_relative_to(project.git.top):
        raise Stop(f"[threads] copy names {original}, which is outside the repository")
    if target.is_dir() and original.is_dir() and not target.is_symlink():
        for child in original.iterdir():
            await _copy(project, child, target / child.name, timeout)
    elif original.is_file() and not (original.is_symlink() or os.path.lexists(target)):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(original, target)
    elif not os.path.lexists(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        argv, env = [*_COPY, str(original), str(target)], project.git.user_env
        ending, output = await supervisor.run(supervisor.Command(argv, target.parent, env, timeout))
        if not ending.ok:
            raise Stop(f"{original} could not be copied into a worktree: {one_line(output) or ending.reason}")
