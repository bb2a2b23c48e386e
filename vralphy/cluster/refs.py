"""The branches and tags that a worker gets, since a gate may compare with one or take a version from it."""

import re
from collections.abc import Iterable

from vralphy.repo.git import Git

_USUAL_BASES = "HEAD", "main", "master", "develop", "trunk"


def branch_names(git: Git, commands: Iterable[str]) -> set[str]:
    """The usual base branches, the current one, and each word of the commands that could name one."""
    words = re.findall(r"\w+(?:[-./]\w+)*", " ".join(commands))
    return {*_USUAL_BASES, *words, git.ask("branch", "--show-current") or "HEAD"}


def branches(git: Git, names: set[str]) -> dict[str, str]:
    """The local and remote branches with exactly these names. To git, the pattern `test` also matches `test/x`."""
    patterns = (f"refs/{place}/{name}" for name in names for place in ("heads", "remotes", "remotes/*"))
    return {ref: target for ref, target in _targets(git, *patterns).items() if names & _names_of(ref)}


def tags(git: Git, commit: str) -> dict[str, str]:
    return _targets(git, f"--merged={commit}", "refs/tags/")


def _names_of(ref: str) -> set[str]:
    _, place, name = ref.split("/", 2)
    return {name, name.partition("/")[2]} if place == "remotes" else {name}


def _targets(git: Git, *selection: str) -> dict[str, str]:
    rows = git.run("for-each-ref", "--format=%(refname) %(objectname)", *selection)
    return {ref: target for ref, _, target in (row.partition(" ") for row in rows.splitlines())}
