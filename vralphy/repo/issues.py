"""Reading a repository's open issues from GitHub."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlencode

from msgspec import Struct

from vralphy.errors import Stop
from vralphy.repo import github
from vralphy.repo.git import Git
from vralphy.repo.visible_text import visible

_COLLABORATORS = ("OWNER", "MEMBER", "COLLABORATOR")


@dataclass(frozen=True)
class Issue:
    number: int
    title: str
    body: str
    comments: list[tuple[str, str]]  # login and text


class _User(Struct):
    login: str = ""


class _Comment(Struct):
    body: str | None = None
    user: _User | None = None
    author_association: str = ""


class _Issue(Struct):
    number: int
    title: str
    body: str | None = None
    comments: int = 1
    pull_request: object = None  # GitHub lists pull requests among the issues


async def with_label(git: Git, label: str) -> list[Issue]:
    """Oldest first. Anyone can comment on a labelled issue, so only the collaborators' comments are kept."""
    if not shutil.which("gh"):
        raise Stop("--issues needs the GitHub CLI; install gh and run `gh auth login`")
    try:
        home = await github.repository(git, git.env.get("GH_REPO"))
        path = f"repos/{home.name}/issues"
        query = urlencode({"state": "open", "labels": label, "direction": "asc", "per_page": 100})
        listed = {i.number: i for i in await github.api(git, home.host, "GET", f"{path}?{query}", _Issue)}
        issues = []
        for number, issue in sorted(listed.items()):
            if issue.pull_request is None:
                address = f"{path}/{number}/comments?per_page=100"
                comments = await github.api(git, home.host, "GET", address, _Comment) if issue.comments else []
                kept = [
                    (c.user.login, visible(c.body or ""))
                    for c in comments
                    if c.user and c.author_association in _COLLABORATORS
                ]
                issues.append(Issue(number, issue.title, visible(issue.body or ""), kept))
    except Stop as stop:
        raise Stop(f"the issues cannot be read from GitHub; try `gh auth status`. {stop}") from None
    return issues


async def closed_among(git: Git, numbers: list[int]) -> list[int]:
    home, closed = await github.repository(git, git.env.get("GH_REPO")), []
    for number in numbers:
        with suppress(Stop):  # deleted, or moved to another repository
            path = f"repos/{home.name}/issues/{number}"
            closed += [number] * (
                await github.gh(git, "api", path, "--hostname", home.host, "--jq", ".state") == "closed"
            )
    return closed
