"""Finding the user's untracked files that the gate needs. The gate gets copies, and never runs on the originals."""

import json
import os
import shutil
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from vralphy.checkouts import provision
from vralphy.checkouts.checkout import is_within
from vralphy.errors import Stop
from vralphy.files import read_raw, write_file
from vralphy.gate.types import GateReport, JudgeSpec
from vralphy.paths import CONFIG
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.git import files_under
from vralphy.settings.config import Threads
from vralphy.text import listing

Paths = tuple[str, ...]  # from the top of the user's checkout; a folder ends in "/"
CURE = f"commit what it needs, or provide it with `setup` and `copy` under [threads] in {CONFIG}"
MAX_BYTES = 5_000_000_000
_MAX_TRIES = 16  # gates that the search for the fewest files may run


def candidates(project: Project, threads: Threads, text: str = "") -> Paths:
    """The user's ignored and untracked files, and the folders beside them that the project or `text` names."""
    git = project.git
    copied = {name for path in provision.wanted_copies(project, threads)[0] for name in (path, f"{path}/")}
    listed = git.paths("ls-files", "-z", "--others", "--directory", "--no-empty-directory")
    outside = [
        path for path in listed if not (project.is_input(path) or kinds.is_cache(path) or is_within(path, copied))
    ]
    outside = [path for path in outside if not all(map(project.is_input, files_under(git.top, path)))]
    return (*outside, *_neighbours(project, text))


def _neighbours(project: Project, text: str) -> list[str]:
    """The folders beside the repository that its files or `text` mention, such as a dependency at ../library."""
    top = project.git.top
    names = [f"../{name}" for name in os.listdir(top.parent) if name != top.name and not name.startswith(".")]
    found = project.git.ask("grep", "-IhoE", r"\.\./[[:alnum:]_][[:alnum:]_.-]*") or ""
    mentioned = set(found.split("\n"))
    return [name for name in names if name in mentioned or name in text]


def named_in(paths: Iterable[str], text: str) -> Paths:
    return tuple(path for path in paths if kinds.is_mentioned(path, text))


def that_fit(project: Project, paths: Paths) -> Paths:
    """As many of the paths as there is room to copy, preferring the smallest."""
    top = project.git.top
    room = min(MAX_BYTES, shutil.disk_usage(top).free // 4)
    sizes = {path: _size(top, path, most=room) for path in paths}
    fitting = set()
    for path in sorted(paths, key=sizes.__getitem__):
        room -= sizes[path]
        if room >= 0:
            fitting.add(path)
    return tuple(path for path in paths if path in fitting)


def every_one(project: Project, threads: Threads, text: str) -> Paths:
    """All of the `candidates`, for `gate.clean = false`. Raises Stop if there is no room to copy them."""
    paths = candidates(project, threads, text)
    if too_large := set(paths).difference(that_fit(project, paths)):
        raise Stop(f'gate.clean is false, but there is no room to copy {listing(too_large)}; set it to "auto"')
    return paths


def _size(top: Path, path: str, *, most: int) -> int:
    """The bytes at a path. Counting stops once it is past `most`."""
    if path.startswith("../"):  # it gets a symlink and not a copy
        return 0
    size = 0
    for file in files_under(top, path):
        size += os.lstat(top / file).st_size
        if size > most:
            break
    return size


async def search(
    project: Project, spec: JudgeSpec, clean: GateReport, passes: Callable[[Paths], Awaitable[bool]]
) -> Paths | None:
    """The fewest files with which a gate that is red in a clean checkout passes. None if none help."""
    text = " ".join(f"{result.command} {result.output}" for result in clean.results)
    paths = candidates(project, spec.settings.threads, text)
    known = _remembered(project)
    if known and set(known) <= set(paths) and await passes(known):
        return known
    for guess in dict.fromkeys((named_in(paths, text), paths)):
        fitting = that_fit(project, guess)
        if fitting and await passes(fitting):
            found = await _fewest(fitting, passes)
            _remember(project, found)
            return found
    return None


async def _fewest(paths: Paths, passes: Callable[[Paths], Awaitable[bool]]) -> Paths:
    """Shrink a set of paths with which the gate passes: try without each half, then each quarter, and so on."""
    needed = paths
    tries = 0
    size = len(paths)
    while size:
        size = (size + 1) // 2
        for part in [needed[start : start + size] for start in range(0, len(needed), size)]:
            rest = tuple(path for path in needed if path not in part)
            tries += 1
            if tries <= _MAX_TRIES and await passes(rest):
                needed = rest
        if size == 1:
            break
    return needed


def _needs_file(project: Project) -> Path:
    return project.git.tree_state / "gate-needs.json"


def _remembered(project: Project) -> Paths:
    """What the last search found, so that a slow suite is not searched every night."""
    return tuple(json.loads(read_raw(_needs_file(project)) or "{}").get(project.prefix, ()))


def _remember(project: Project, paths: Paths) -> None:
    by_project = json.loads(read_raw(_needs_file(project)) or "{}")
    write_file(_needs_file(project), json.dumps(by_project | {project.prefix: paths}))
