"""Opening a pull request, or updating the description of one that is ours."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlencode

from msgspec import Struct

from vralphy.errors import Stop
from vralphy.repo import github
from vralphy.repo.commit import push_remote
from vralphy.repo.git import Git

_START = "<!-- vralphy report -->"
_END = "<!-- end of vralphy report -->"
# The match is greedy, since test output in a report may hold the end mark.
_MARKED_REPORT = re.compile(f"{_START}.*{_END}", re.DOTALL)


class NotOurs(Stop):
    """The branch's pull request was not written by vralphy. It gets the commits, but its text is left alone."""


class _Named(Struct):
    login: str = ""  # of a user
    full_name: str = ""  # of a repository


class _Head(Struct):
    ref: str
    repo: _Named | None  # a deleted fork has none
    sha: str = ""


class PullRequest(Struct):
    number: int
    html_url: str
    head: _Head
    user: _Named | None
    body: str | None
    title: str = ""
    draft: bool = False
    node_id: str = ""
    base: _Head | None = None
    state: str = "open"
    merged_at: str | None = None


class Description(Struct, kw_only=True):
    title: str
    text: str
    is_draft: bool


@dataclass(frozen=True, kw_only=True)
class Route:
    """Where a branch is pushed, and where its pull request goes."""

    git: Git
    branch: str
    base: github.Repository  # gets the pull request
    head: github.Repository  # gets the push, and may be a fork of `base`

    @classmethod
    async def find(cls, git: Git, branch: str) -> "Route":
        base, head = await _repositories(git, _remote(git, branch))
        return cls(git=git, branch=branch, base=base, head=head)

    @property
    def pulls(self) -> str:
        return f"repos/{self.base.name}/pulls"

    @property
    def source(self) -> str:
        return f"{self.head.name.partition('/')[0]}:{self.branch}"

    @property
    def base_remote(self) -> str:
        """The remote for the repository that gets the pull request."""
        for remote in self.git.run("remote").split():
            address = self.git.ask("config", f"remote.{remote}.url") or ""
            if re.search(rf"(?i)[:/]{re.escape(self.base.name)}(\.git)?/*$", address):
                return remote
        return _remote(self.git, self.branch)

    async def open_pulls(self) -> list[PullRequest]:
        return await self._list("open")

    async def closed_pull(self) -> PullRequest | None:
        """The branch's latest pull request, if it has had one and none is open."""
        pulls = await self._list("all")
        return pulls[0] if pulls and all(pull.state == "closed" for pull in pulls) else None

    async def _list(self, state: str) -> list[PullRequest]:
        """The branch's pull requests, newest first."""
        query = urlencode({"state": state, "head": self.source, "per_page": 100})
        listed = await github.api(self.git, self.base.host, "GET", f"{self.pulls}?{query}", PullRequest)
        # GitHub's `head` filter names only the owner, and GitHub ignores a filter that it cannot parse.
        return [
            pull
            for pull in listed
            if pull.head.ref == self.branch and pull.head.repo and pull.head.repo.full_name == self.head.name
        ]

    def base_branch(self, pulls: list[PullRequest], *, started_from: str) -> str:
        if pulls and pulls[0].base:
            return pulls[0].base.ref
        return self.git.ask("config", f"branch.{self.branch}.gh-merge-base") or started_from or self.base.default_branch


async def check(git: Git, branch: str) -> None:
    """Raise Stop before the run starts if its pull request could not be opened at the end."""
    if not shutil.which("gh"):
        raise Stop("--pr needs the GitHub CLI; install gh and run `gh auth login`")
    remote = _remote(git, branch)
    default = git.ask("symbolic-ref", "--short", f"refs/remotes/{remote}/HEAD")
    on_default = Stop(f"--pr would push to {branch} itself; add --branch NAME")
    if branch in ("main", "master") or default == f"{remote}/{branch}":
        raise on_default
    try:  # `gh auth status` would also fail for a stale login on some other host
        _, head = await _repositories(git, remote)
    except Stop as stop:
        raise Stop(f"--pr cannot see the repository on GitHub; try `gh auth status`. {stop}") from None
    if branch == head.default_branch:
        raise on_default


async def create(route: Route, description: Description, *, base_branch: str) -> str:
    """Open the pull request, and return its URL."""
    fields: dict[str, object] = {
        "title": description.title[:256],
        "body": _marked(description),
        "head": route.source,
        "base": base_branch,
    }
    has_same_owner = route.base.name.partition("/")[0] == route.head.name.partition("/")[0]
    if route.head != route.base and has_same_owner:  # OWNER:branch cannot name such a fork
        fields["head_repo"] = route.head.name

    try:
        return await _post(route, fields | {"draft": description.is_draft})
    except Stop as refusal:
        is_draft_refused = description.is_draft and "draft" in str(refusal).lower()  # some GitHub plans have no drafts
        if not is_draft_refused:
            raise
    return await _post(route, fields | {"draft": False})


async def _post(route: Route, fields: dict[str, object]) -> str:
    try:
        [pull] = await github.api(route.git, route.base.host, "POST", route.pulls, PullRequest, inside="", **fields)
    except Stop as refusal:
        # A request that got a server error, and was sent again, may have worked the first time.
        if "already exists" in str(refusal) and (pulls := await route.open_pulls()):
            return pulls[0].html_url
        raise
    return pull.html_url


async def update(route: Route, pulls: list[PullRequest], description: Description, *, last: Description | None) -> str:
    """Replace vralphy's report in its open pull request, and return the URL. Raises NotOurs.

    `last` is what vralphy has published before. A title or a draft state that a person has set since then stays.
    """
    git = route.git
    host = route.base.host
    # GraphQL knows the login of an Actions token, for which /user is refused.
    query = "-f", "query={viewer{login}}", "--jq", ".data.viewer.login"
    login = await github.gh(git, "api", "graphql", "--hostname", host, *query)
    own = (pull for pull in pulls if pull.user and pull.user.login == login)
    pull = next((pull for pull in own if _MARKED_REPORT.search(pull.body or "")), None)
    if not pull:
        raise NotOurs(f"{pulls[0].html_url} is open for this branch, but vralphy did not write it as {login}")
    fields = {"body": _MARKED_REPORT.sub(lambda _: _marked(description), pull.body or "", count=1)}
    if last and pull.title == last.title[:256]:
        fields["title"] = description.title[:256]
    # `gh pr edit` asks for classic projects in older versions, which GitHub refuses.
    await github.api(git, host, "PATCH", f"{route.pulls}/{pull.number}", PullRequest, inside="", **fields)
    # A draft is marked as ready only if vralphy has made it a draft.
    may_change_draft = description.is_draft or (last and last.is_draft)
    if pull.draft != description.is_draft and may_change_draft:
        name = "convertPullRequestToDraft" if description.is_draft else "markPullRequestReadyForReview"
        mutation = f"mutation($id: ID!) {{ {name}(input: {{pullRequestId: $id}}) {{ pullRequest {{ isDraft }} }} }}"
        with suppress(Stop):  # some GitHub plans have no drafts, and the description says what is unfinished
            await github.graphql(git, host, mutation, object, select=".data", id=pull.node_id)
    return pull.html_url


def _marked(description: Description) -> str:
    return f"{_START}\n{description.text}\n\n{_END}"


def _remote(git: Git, branch: str) -> str:
    if not (remote := push_remote(git, branch)):
        raise Stop("--pr needs a remote; run `git remote add origin URL`")
    return remote


async def _repositories(git: Git, remote: str) -> tuple[github.Repository, github.Repository]:
    """The repository that gets the pull request, and the one that gets the push."""
    base = await github.repository(git, git.env.get("GH_REPO"))
    address = git.run("remote", "get-url", "--push", "--", remote)
    if ":" not in address:  # an `insteadOf` setting has turned the address into a local folder
        address = git.ask("config", f"remote.{remote}.pushurl") or git.ask("config", f"remote.{remote}.url") or ""
    match = re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/*$", address)  # OWNER/NAME, as in `git@host:OWNER/NAME.git`
    if not match:
        raise Stop(f"the address of the remote {remote} does not end in OWNER/NAME")
    if match[1] == base.name:
        return base, base
    # A fork is on the host of its base, whatever ssh alias the address uses.
    return base, await github.repository(git, f"{base.host}/{match[1]}")
