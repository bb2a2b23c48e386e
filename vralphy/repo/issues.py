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


@dataclass(frozen=True, kw_only=True)
class Issue:
    number: int
    title: str
    body: str
    comments: list[tuple[str, str]]  # login and text
    waits_for: list[str]  # the open issues that block it or are parts of it, as #12 or owner/name#12


class _User(Struct):
    login: str = ""


class _Comment(Struct):
    body: str | None = None
    user: _User | None = None
    author_association: str = ""


class _Summary(Struct):
    blocked_by: int = 0
    total: int = 0  # sub-issues


class _Issue(Struct):
    number: int
    title: str
    state: str = "open"
    body: str | None = None
    comments: int = 1
    repository_url: str = ""
    issue_dependencies_summary: _Summary | None = None
    sub_issues_summary: _Summary | None = None
    pull_request: object = None  # GitHub lists pull requests among the issues


async def with_label(git: Git, label: str) -> list[Issue]:
    """The open issues with a label, oldest first. Anyone can comment, so only collaborators' comments are kept."""
    if not shutil.which("gh"):
        raise Stop("--issues needs the GitHub CLI; install gh and run `gh auth login`")
    try:
        home = await github.repository(git, git.env.get("GH_REPO"))
        query = urlencode({"state": "open", "labels": label, "direction": "asc", "per_page": 100})
        listed = await github.api(git, home.host, "GET", f"repos/{home.name}/issues?{query}", _Issue)
        by_number = {issue.number: issue for issue in listed if issue.pull_request is None}
        return [await _read(git, home, by_number[number]) for number in sorted(by_number)]
    except Stop as stop:
        raise Stop(f"the issues cannot be read from GitHub; try `gh auth status`. {stop}") from None


async def _read(git: Git, home: github.Repository, issue: _Issue) -> Issue:
    path = f"repos/{home.name}/issues/{issue.number}"
    comments: list[_Comment] = []
    if issue.comments:
        comments = await github.api(git, home.host, "GET", f"{path}/comments?per_page=100", _Comment)
    prerequisites: list[_Issue] = []
    if issue.issue_dependencies_summary and issue.issue_dependencies_summary.blocked_by:
        prerequisites += await github.api(git, home.host, "GET", f"{path}/dependencies/blocked_by?per_page=100", _Issue)
    if issue.sub_issues_summary and issue.sub_issues_summary.total:
        prerequisites += await github.api(git, home.host, "GET", f"{path}/sub_issues?per_page=100", _Issue)
    return Issue(
        number=issue.number,
        title=issue.title,
        body=visible(issue.body or ""),
        comments=[
            (comment.user.login, visible(comment.body or ""))
            for comment in comments
            if comment.user and comment.author_association in github.COLLABORATORS
        ],
        waits_for=list(dict.fromkeys(_reference(other, home) for other in prerequisites if other.state == "open")),
    )


def _reference(issue: _Issue, home: github.Repository) -> str:
    repository = issue.repository_url.partition("/repos/")[2]
    if repository.lower() in ("", home.name.lower()):
        return f"#{issue.number}"
    return f"{repository}#{issue.number}"


async def closed_among(git: Git, numbers: list[int]) -> list[int]:
    home = await github.repository(git, git.env.get("GH_REPO"))
    closed = []
    for number in numbers:
        with suppress(Stop):  # deleted, or moved to another repository
            path = f"repos/{home.name}/issues/{number}"
            if await github.gh(git, "api", path, "--hostname", home.host, "--jq", ".state") == "closed":
                closed.append(number)
    return closed
