"""Giving a new worktree the files that git does not: copies from the user's checkout."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from vralphy.errors import Stop
from vralphy.process import supervisor
from vralphy.project.layout import MANIFESTS, Project
from vralphy.repo import kinds
from vralphy.text import one_line
from vralphy.workspace import venv

_MORE_MANIFESTS = re.compile(
    r".*requirements[\w.-]*\.(txt|in)|Pipfile|Gemfile|composer\.json|mix\.exs|go\.work|pnpm-workspace\.yaml"
    r"|\.npmrc|\.yarnrc\.yml|\.python-version|\.gitmodules"
)
_COPY = ["cp", "-RPp", *(["--reflink=auto"] if sys.platform == "linux" else []), "--"]


def dependency_files(paths: Iterable[str]) -> list[str]:
    """The manifests and lock files among the paths."""

    def is_manifest(path: Path) -> bool:
        in_folder = path.parent.name == "requirements"
        return in_folder or path.name in MANIFESTS or bool(_MORE_MANIFESTS.fullmatch(path.name))

    return [path for path in paths if kinds.is_lock_file(path) or is_manifest(Path(path))]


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
