"""Giving a new worktree what git does not: copies of the user's files, and the set-up command."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from vralphy.errors import Stop
from vralphy.files import write_file
from vralphy.process import supervisor
from vralphy.project.layout import MANIFESTS, Project
from vralphy.repo.status import scan
from vralphy.run.context import Run
from vralphy.text import one_line
from vralphy.workspace import venv
from vralphy.workspace.python_env import Imports

_LOCK_FILE = re.compile(r".*(\.lockb?|-lock\.(json|yaml)|requirements[\w-]*\.txt)|go\.sum|Gemfile|\.gitmodules")
_REDIRECTED = "installed a worktree into the Python environment of your checkout; install your checkout there again"
_COPY = ["cp", "-RPp", *(["--reflink=auto"] if sys.platform == "linux" else []), "--"]


def changes_dependencies(paths: Iterable[str]) -> bool:
    return any(name in MANIFESTS or _LOCK_FILE.fullmatch(name) for name in map(os.path.basename, paths))


def copy_files(source: Project, project: Project, paths: Iterable[str]) -> None:
    """By their paths in the work tree."""
    for path in paths:
        if (file := source.git.top / path).is_file():
            write_file(project.git.top / path, file.read_bytes())


async def provide(run: Run, source: Project) -> None:
    """Fill the run's new worktree from `source`. What git has put there stays as it is."""
    project = run.project
    engines = [name for slot in run.pool.slots for name in (*slot.traits.agents_dirs, *slot.traits.skills_dirs)]
    own = [f"{glob.escape(name)}/*" for name in engines if not name.startswith("~")]
    for pattern in (*run.config.threads.copy, *own):
        for name in glob.glob(pattern, root_dir=source.root, include_hidden=True):
            await _copy(run, source.root / name, target := Path(os.path.normpath(project.root / name)))
            if (target / "pyvenv.cfg").is_file():
                venv.relocate(target, source.git.top, project.git.top)
    hooks = source.git.hooks  # husky, for one, keeps them in an ignored folder
    if hooks.is_dir() and project.git.hooks.is_relative_to(project.git.top):
        await _copy(run, hooks, project.git.hooks)
    before = scan(project.git).changes if run.config.threads.setup else {}
    await set_up(run)
    if run.config.threads.setup:  # an installer may rewrite its lock file
        changes = scan(project.git).changes
        project.git.check_out({path: c.head for path, c in changes.items() if c.head and path not in before})


async def _copy(run: Run, original: Path, target: Path) -> None:
    if not target.is_relative_to(run.project.git.top):
        raise Stop(f"[threads] copy names {original}, which is outside the repository")
    if target.is_dir() and original.is_dir() and not target.is_symlink():
        for child in original.iterdir():
            await _copy(run, child, target / child.name)
    elif original.is_file() and not (original.is_symlink() or os.path.lexists(target)):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(original, target)
    elif not os.path.lexists(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        argv, env = [*_COPY, str(original), str(target)], run.project.git.user_env
        ending, output = await supervisor.run(supervisor.Command(argv, target.parent, env, run.config.gate.timeout))
        if not ending.ok:
            raise Stop(f"{original} could not be copied into a worktree: {one_line(output) or ending.reason}")


async def set_up(run: Run) -> None:
    """Run the set-up command, if there is one. If it fails, the gate decides whether that matters."""
    if command := run.config.threads.setup:
        await replace(run.gate.runner, slots=None).run("setup", command)


async def isolate(run: Run) -> list[str]:
    """Gives the folders that Python had to be pointed away from."""
    imports = Imports(run.project, run.gate.commands.values())
    imports.check_commands()
    if run.config.threads.setup and await imports.home_is_redirected():
        raise Stop(f"[threads] setup has {_REDIRECTED}, and have the set-up use an environment of its own")
    return await imports.isolate()


async def mind_home(run: Run, project: Project) -> None:
    """Before a worktree goes: without the sandbox, an engine may have installed it where it should not."""
    if await Imports(project, run.gate.commands.values()).home_is_redirected():
        run.recorder.notice("user_files", f"an engine has {_REDIRECTED}")
