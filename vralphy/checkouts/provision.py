"""What a private checkout needs beyond git's files: a set-up command, and copies from the user's checkout."""

import glob
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from vralphy.checkouts import venv
from vralphy.checkouts.checkout import Checkout
from vralphy.discovery.detect import detect, usual_setup
from vralphy.discovery.stacks import Stack
from vralphy.errors import BadFile, Stop
from vralphy.files import read_raw
from vralphy.paths import MANIFESTS
from vralphy.process import supervisor
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.git import files_under
from vralphy.settings.config import Threads
from vralphy.text import one_line

_MORE_MANIFESTS = re.compile(
    r".*requirements[\w.-]*\.(txt|in)|Pipfile|Gemfile|composer\.json|mix\.exs|go\.work|pnpm-workspace\.yaml"
    r"|\.npmrc|\.yarnrc\.yml|\.python-version|\.gitmodules|.*\.prisma|.*\.patch"
)
# A step of a set-up command that only installs packages, or prepares for that.
_INSTALL = re.compile(
    r"cd \S+|\. \S+/activate"
    r"|(npm (ci|install)|(pnpm|yarn|bun|poetry|bundle|composer) install|uv (sync|venv)|git submodule update"
    r"|go mod download|cargo fetch|\S*python[\d.]* -m venv|(\S*python[\d.]* -m |poetry run |uv )?\S*pip install)"
    r"( [^;|&]*)?"
)
# A script in package.json that runs during an install, and does more than install git hooks.
_INSTALL_SCRIPT = re.compile(r'"((pre|post)?install|prepare)"\s*:\s*"(?!(husky|lefthook|simple-git-hooks)( install)?")')
_LOCAL_SETTINGS = (
    *("CLAUDE.md", "CLAUDE.local.md", ".mcp.json", ".claude/settings.json", ".claude/settings.local.json"),
    *(".claude/CLAUDE.md", ".claude/commands", ".claude/hooks", ".claude/rules"),
    *("AGENTS.md", "AGENTS.override.md", ".codex/config.toml"),
    *("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
    *("GEMINI.md", ".gemini/settings.json", ".gemini/.env", "QWEN.md", ".qwen/settings.json", ".qwen/.env"),
    *(".github/copilot-instructions.md", ".github/instructions"),
    *(".pre-commit-config.yaml", "lefthook.yml", "lefthook-local.yml"),
)
_REFLINK = ["--reflink=auto"] if sys.platform == "linux" else []
_COPY = ["cp", "-RPp", *_REFLINK, "--"]


def dependency_files(paths: Iterable[str]) -> list[str]:
    """The manifests and lock files among the paths."""

    def is_manifest(path: str) -> bool:
        folder, name = os.path.split(path)  # pathlib would take seconds in a large repository
        return os.path.basename(folder) == "requirements" or name in MANIFESTS or bool(_MORE_MANIFESTS.fullmatch(name))

    return [path for path in paths if kinds.is_lock_file(path) or is_manifest(path)]


def setup_command(project: Project, threads: Threads) -> str:
    """The command that installs a checkout's packages.

    If [threads] has neither `setup` nor `copy`, it is the one that `init` would write, for the installed tools.
    """
    if threads.setup or threads.copy:
        return threads.setup
    with suppress(BadFile):
        stacks = [stack for stack in detect(project).stacks if _is_installed(project, stack)]
        return usual_setup(project, stacks)
    return ""


def _is_installed(project: Project, stack: Stack) -> bool:
    program = stack.setup.partition(" ")[0]
    if "/" in program:
        return bool(shutil.which(project.root / stack.folder / program))
    return bool(shutil.which(program))


@lru_cache(maxsize=4)
def wanted_copies(home: Project, threads: Threads) -> tuple[tuple[str, ...], str]:
    """The paths that [threads] copy names, or that `init` would name there; and a digest of their files."""
    patterns: Iterable[str] = threads.copy
    if not (threads.setup or threads.copy or home.is_mirror):
        with suppress(BadFile):
            patterns = detect(home).files_to_copy
    names = (name for pattern in patterns for name in glob.glob(pattern, root_dir=home.root, include_hidden=True))
    paths = tuple(sorted(os.path.relpath(home.root / name, home.git.top) for name in names))
    if outside := [path for path in paths if path.startswith("../")]:
        raise Stop(f"[threads] copy names {home.git.top / outside[0]}, which is outside the repository")
    return paths, fingerprint(home.git.top, paths)


def fingerprint(top: Path, paths: Iterable[str], *, skip: Callable[[str], bool] = lambda _: False) -> str:
    """A digest that changes with any file at or below the paths, other than Python's bytecode."""
    rows = []
    for path in paths:
        for file in files_under(top, path, skip=lambda folder: folder.endswith("/__pycache__/") or skip(folder)):
            with suppress(OSError):  # one of the user's programs may have just deleted the file
                found = os.lstat(f"{top}/{file}")
                rows.append(f"{file} {found.st_size} {found.st_mtime_ns}")
    return hashlib.sha256(os.fsencode("\0".join(sorted(rows)))).hexdigest()


def files_named_in(project: Project, setup: str) -> set[str]:
    """The paths that a set-up command may read, such as its script."""
    return {os.path.normpath(project.prefix + word) for word in re.findall(r"[\w./-]+", setup)}


def only_installs(project: Project, setup: str) -> bool:
    """Whether a set-up is known to depend on nothing but the manifests."""
    steps = [step.strip(" ()") for step in setup.split("&&")]
    scripts = read_raw(project.root / "package.json") or ""
    return all(map(_INSTALL.fullmatch, steps)) and not _INSTALL_SCRIPT.search(scripts)


async def copy_into(checkout: Checkout, paths: Iterable[str], timeout: float) -> set[str]:
    """Copy files and folders from the user's checkout without overwriting any, and return the paths created."""
    source = checkout.home.git.top
    made = set()
    for path in (path.rstrip("/") for path in paths if os.path.lexists(source / path)):
        made |= await _copy(checkout, path, timeout)
        if f"{path}/" in made and (checkout.top / path / "pyvenv.cfg").is_file():
            venv.relocate(checkout.top / path, source, checkout.top)
    return made


def is_engine_setting(home: Project, path: str) -> bool:
    name = f"{path.removeprefix(home.prefix)}/"
    return any(name.startswith(f"{setting}/") for setting in _LOCAL_SETTINGS)


def engine_settings(checkout: Checkout, folders: Iterable[str]) -> set[str]:
    """The user's settings files for engines and git hooks that the checkout lacks, since they are not committed.

    `folders` are further places to look in: those where engines keep their agents and skills.
    """
    home = checkout.home
    places = {prefix + name for prefix in ("", home.prefix) for name in (*_LOCAL_SETTINGS, *folders)}
    found = {home.git.top / place for place in places}
    found |= {entry for place in found for entry in place.glob("*")}
    found |= {file for entry in found for file in entry.rglob("*")}  # an entry may be a link to a shared skill
    paths = {str(file.relative_to(home.git.top)) for file in found if file.is_file()}
    return {path for path in paths if not os.path.lexists(checkout.top / path)}


async def _copy(checkout: Checkout, path: str, timeout: float) -> set[str]:
    original = checkout.home.git.top / path
    target = checkout.top / path
    if target.is_dir() and original.is_dir() and not target.is_symlink():
        made: set[str] = set()
        for child in original.iterdir():
            made |= await _copy(checkout, f"{path}/{child.name}", timeout)
        return made
    if os.path.lexists(target) or target.parent.resolve() != target.parent:
        return set()
    target.parent.mkdir(parents=True, exist_ok=True)
    if original.is_file():  # a symlink becomes a real file, so that no test can write through it to the user's
        shutil.copy2(original, target)
        return {path}
    argv = [*_COPY, str(original), str(target)]
    ending, output = await supervisor.run(
        supervisor.Command(argv=argv, cwd=target.parent, env=checkout.git.user_env, timeout=timeout)
    )
    if not ending.ok:
        raise Stop(f"{original} could not be copied into a private checkout: {one_line(output) or ending.reason}")
    _redirect_links(checkout, path)
    return {path if target.is_symlink() else f"{path}/"}


def _redirect_links(checkout: Checkout, path: str) -> None:
    """Point copied symlinks that lead into the user's checkout at this checkout instead.

    `npm link` makes such links, and through them the gate would test the user's code and not the commit.
    """
    for name in files_under(checkout.top, path):
        if (destination := _destination_at_home(checkout, name)) is not None:
            (checkout.top / name).unlink()
            (checkout.top / name).symlink_to(checkout.top / destination)


def refuse_links_to_home(checkout: Checkout) -> None:
    """Raise Stop if a committed symlink leads to tracked files in the user's checkout.

    Unlike a copied link it cannot be redirected, since the gate must see the commit as it is.
    """
    for name in (path for path, item in checkout.git.staged().items() if item.is_link):
        destination = _destination_at_home(checkout, name)
        if destination and checkout.git.ask("ls-files", "--", f":(literal){destination}"):
            raise Stop(
                f"{name} is a link to {checkout.home.git.top / destination}, so the gate would test your checkout"
                " and not the engine's work; make the link relative"
            )


def _destination_at_home(checkout: Checkout, path: str) -> Path | None:
    """For a link that leads into the user's checkout, the path that it has there."""
    link = f"{checkout.top}/{path}"
    home = checkout.home.git.top
    if not os.path.islink(link):
        return None
    destination = Path(os.path.realpath(link))
    return destination.relative_to(home) if destination.is_relative_to(home) else None
