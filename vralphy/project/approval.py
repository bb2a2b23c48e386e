"""Whose settings count. One that reaches outside the sandbox must have been written in this clone, or approved."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vralphy.errors import BadFile, Stop
from vralphy.files import normalise, read_raw, write_file
from vralphy.paths import CONFIG
from vralphy.project.layout import Project
from vralphy.repo.git import Git
from vralphy.settings import loading
from vralphy.settings.config import Config
from vralphy.settings.values import Typed, boolean
from vralphy.text import listing

VARIABLE = "VRALPHY_APPROVE_CONFIG"
Settings = dict[str, Any]  # by dotted key
_MADE_HERE = "commit:", "commit (initial):", "commit (amend):"  # in the reflog
_REACH_OUTSIDE = (
    "sandbox_readable sandbox_writable pass_env push notify notify_urls hooks.before_task hooks.after_task"
    " threads.stop_hooks cluster.address cluster.keys"
).split()


def load(project: Project, flags: Mapping[str, str]) -> Config:
    """The settings for a command that acts on them. Raises Stop if some are not approved."""
    if waiting := pending(project, flags):
        raise Stop(
            f"{CONFIG} was not written in this clone, and these settings reach outside the sandbox:"
            f" {listing(waiting, 30)}. Read them, then run this at a terminal to approve them, or set {VARIABLE}=true"
        )
    return loading.load(project.root, flags)


def pending(project: Project, flags: Mapping[str, str]) -> Settings:
    """The project's settings that would count for this command, and that nobody here has written or approved."""
    if _is_approved_by_variable():
        return {}
    settings = _reaching(project)
    approved = _approved(project)
    unknown = _digests(settings) - approved
    if not unknown:
        return {}
    foreign = _from_elsewhere((project.root / CONFIG).resolve(), unknown)
    if own := unknown - foreign:
        _store(project, own)  # git's record of who committed them does not last
    foreign -= _digests(loading.read_file(loading.user_file()))
    overruled = {*flags, *loading.from_environment()}
    return {key: value for key, value in settings.items() if key not in overruled and _digests({key: value}) & foreign}


def approve(project: Project, settings: Settings) -> None:
    _store(project, _digests(settings))


def _store(project: Project, digests: set[str]) -> None:
    project.git.state.mkdir(mode=0o700, exist_ok=True)
    write_file(_record(project), "".join(f"{digest}\n" for digest in sorted(_approved(project) | digests)))


def _is_approved_by_variable() -> bool:
    try:
        return boolean(Typed(os.environ.get(VARIABLE) or "false"))
    except ValueError as error:
        raise Stop(f"{VARIABLE}: {error}") from None


def _reaching(project: Project) -> Settings:
    def reaches(key: str, value: object) -> bool:
        if key == "sandbox":
            return value is False
        return bool(value) and (key in _REACH_OUTSIDE or (key.startswith("engines.") and not key.endswith(".effort")))

    settings = loading.read_file(project.root / CONFIG)
    return {key: value for key, value in settings.items() if reaches(key, value)}


def _record(project: Project) -> Path:
    return project.git.state / "approved-settings"


def _approved(project: Project) -> set[str]:
    return set((read_raw(_record(project)) or "").split())


def _digests(settings: Settings) -> set[str]:
    """One for each entry of a list, since to add a path is not to have written the others. A value may be a secret."""
    entries: list[object] = []
    for key, value in settings.items():
        is_list = isinstance(value, tuple) and not key.startswith("engines.")  # a command is one whole
        entries += [
            (key, part) for part in (value.items() if isinstance(value, dict) else value if is_list else [value])
        ]
    return {hashlib.sha256(json.dumps(entry).encode()).hexdigest() for entry in entries}


def _from_elsewhere(file: Path, digests: set[str]) -> set[str]:
    """Those that HEAD has, and that no commit made in this clone has brought in. The file may lie in a submodule."""
    try:
        git = Git(file.parent)
    except Stop:  # a link to a file of the user's, which no repository holds
        return set()
    path = str(file.relative_to(git.top))
    foreign = _held_by("HEAD", digests, git, path)
    options = "--walk-reflogs", "--all", "--no-show-signature", "--format=%H%x00%ae%x00%ce%x00%gs"
    log = git.ask("log", *options, "--", f":(literal){path}") if foreign else ""
    for commit, author, committer, action in (row.split("\0") for row in (log or "").split("\n") if row):
        if foreign and action.startswith(_MADE_HERE) and author == committer:
            foreign -= _held_by(commit, foreign, git, path) - _held_by(f"{commit}^", foreign, git, path)
    return foreign


def _held_by(commit: str, digests: set[str], git: Git, path: str) -> set[str]:
    """If the commit's file cannot be read, it may hold any of them."""
    text = git.ask("cat-file", "--filters", f"{commit}:{path}") or ""
    try:
        return digests & _digests(loading.parse(normalise(text), Path(path)))
    except BadFile:
        return digests
