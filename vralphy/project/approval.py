"""Approval of the settings that reach outside the sandbox, such as hooks or an engine's command.

The project's config file may come from a stranger. So such a setting counts only if it was written in this clone, or
if the user has approved it.
"""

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
_MADE_HERE = "commit:", "commit (initial):", "commit (amend):"  # how the reflog marks a commit made in this clone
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
    settings = _settings_needing_approval(project)
    approved = _approved(project)
    unknown = _digests(settings) - approved
    if not unknown:
        return {}
    foreign = _from_elsewhere((project.root / CONFIG).resolve(), unknown)
    if own := unknown - foreign:
        _store(project, own)  # remember them, since the reflog that shows who committed them expires
    foreign -= _digests(loading.read_file(loading.user_file()))
    overruled = {*flags, *loading.from_environment()}
    return {key: value for key, value in settings.items() if key not in overruled and _digests({key: value}) & foreign}


def approve(project: Project, settings: Settings) -> None:
    _store(project, _digests(settings))


def _store(project: Project, digests: set[str]) -> None:
    project.git.state.mkdir(mode=0o700, exist_ok=True)
    digests = _approved(project) | digests
    write_file(_record(project), "".join(f"{digest}\n" for digest in sorted(digests)))


def _is_approved_by_variable() -> bool:
    try:
        return boolean(Typed(os.environ.get(VARIABLE) or "false"))
    except ValueError as error:
        raise Stop(f"{VARIABLE}: {error}") from None


def _settings_needing_approval(project: Project) -> Settings:
    def reaches(key: str, value: object) -> bool:
        if key == "sandbox":
            return value is False
        is_engine_setting = key.startswith("engines.") and not key.endswith(".effort")
        return bool(value) and (key in _REACH_OUTSIDE or is_engine_setting)

    settings = loading.read_file(project.root / CONFIG)
    return {key: value for key, value in settings.items() if reaches(key, value)}


def _record(project: Project) -> Path:
    return project.git.state / "approved-settings"


def _approved(project: Project) -> set[str]:
    return set((read_raw(_record(project)) or "").split())


def _digests(settings: Settings) -> set[str]:
    """Hash the settings, since a value may be a secret.

    Each item of a list or a table gets its own hash, so that adding one item does not approve the others.
    """
    entries: list[object] = []
    for key, value in settings.items():
        if isinstance(value, dict):
            entries += [(key, pair) for pair in value.items()]
        elif isinstance(value, tuple) and not key.startswith("engines."):  # a command is approved as a whole
            entries += [(key, item) for item in value]
        else:
            entries.append((key, value))
    return {hashlib.sha256(json.dumps(entry).encode()).hexdigest() for entry in entries}


def _from_elsewhere(file: Path, digests: set[str]) -> set[str]:
    """The digests of the settings that HEAD has, and that no commit made in this clone has added.

    The repository is looked up from the file, since the file may lie in a submodule.
    """
    try:
        git = Git(file.parent)
    except Stop:  # a link to a file of the user's, which no repository holds
        return set()
    path = str(file.relative_to(git.top))
    foreign = _held_by("HEAD", digests, git, path)
    options = "--walk-reflogs", "--all", "--no-show-signature", "--format=%H%x00%ae%x00%ce%x00%gs"
    log = git.ask("log", *options, "--", f":(literal){path}") if foreign else ""
    for row in filter(None, (log or "").split("\n")):
        commit, author, committer, action = row.split("\0")
        if foreign and action.startswith(_MADE_HERE) and author == committer:
            added = _held_by(commit, foreign, git, path) - _held_by(f"{commit}^", foreign, git, path)
            foreign -= added
    return foreign


def _held_by(commit: str, digests: set[str], git: Git, path: str) -> set[str]:
    """Which of these digests the config file has in a commit. A file that cannot be parsed counts as having all."""
    text = git.ask("cat-file", "--filters", f"{commit}:{path}") or ""
    try:
        return digests & _digests(loading.parse(normalise(text), Path(path)))
    except BadFile:
        return digests
