"""Opening a pull request, or updating the report in one that is ours."""

import re
import shutil
from urllib.parse import urlencode

from msgspec import Struct

from vralphy.errors import Stop
from vralphy.repo import github
from vralphy.repo.commit import push_remote
from vralphy.repo.git import Git

_START, _END = "<!-- vralphy report -->", "<!-- end of vralphy report -->"
# The match is greedy, since test output in a report may hold the end mark.
_MARKED_REPORT = re.compile(f"{_START}.*{_END}", re.DOTALL)


class _Named(Struct):
    login: str = ""  # of a user
    full_name: str = ""  # of a repository


class _Head(Struct):
    ref: str
    repo: _Named | None  # a deleted fork has none


class _PullRequest(Struct):
    number: int
    html_url: str
    head: _Head
    user: _Named | None
    body: str | None


async def check(git: Git, branch: str) -> None:
    """Raise now what would otherwise show only in the morning."""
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


async def publish(git: Git, branch: str, title: str, report: str) -> str:
    """Gives the pull request's address."""
    base, head = await _repositories(git, _remote(git, branch))
    pulls, owner = f"repos/{base.name}/pulls", head.name.partition("/")[0]
    source, marked = f"{owner}:{branch}", f"{_START}\n{report}\n\n{_END}"
    query = urlencode({"state": "open", "head": source, "per_page": 100})
    listed = await github.api(git, base.host, "GET", f"{pulls}?{query}", _PullRequest)
    # GitHub's filter names only the owner, and is ignored where GitHub cannot read it.
    found = [p for p in listed if p.head.ref == branch and p.head.repo and p.head.repo.full_name == head.name]
    if found:
        return await _update(git, base, found, marked)
    target = git.ask("config", f"branch.{branch}.gh-merge-base") or base.default_branch
    fields = {"title": title[:256], "body": marked, "head": source, "base": target}
    if head != base and base.name.startswith(f"{owner}/"):  # OWNER:branch cannot name a fork with the same owner
        fields["head_repo"] = head.name
    return (await github.api(git, base.host, "POST", pulls, _PullRequest, **fields))[0].html_url


async def _update(git: Git, base: github.Repository, found: list[_PullRequest], marked: str) -> str:
    # GraphQL knows the login of an Actions token, for which /user is refused.
    query = "-f", "query={viewer{login}}", "--jq", ".data.viewer.login"
    login = await github.gh(git, "api", "graphql", "--hostname", base.host, *query)
    for pull in (p for p in found if p.user and p.user.login == login):
        old = pull.body or ""
        if match := _MARKED_REPORT.search(old):
            body = old[: match.start()] + marked + old[match.end() :]
            # `gh pr edit` asks for classic projects in older versions, which GitHub refuses.
            await github.api(git, base.host, "PATCH", f"repos/{base.name}/pulls/{pull.number}", _PullRequest, body=body)
            return pull.html_url
    raise Stop(f"{found[0].html_url} is open for this branch, but vralphy did not write it as {login}")


def _remote(git: Git, branch: str) -> str:
    if not (remote := push_remote(git, branch)):
        raise Stop("--pr needs a remote; run `git remote add origin URL`")
    return remote


async def _repositories(git: Git, remote: str) -> tuple[github.Repository, github.Repository]:
    """The repository that gets the pull request, and the one that gets the push."""
    base = await github.repository(git, git.env.get("GH_REPO"))
    address = git.run("remote", "get-url", "--push", "--", remote)
    if ":" not in address:  # `insteadOf` leads to a folder
        address = git.ask("config", f"remote.{remote}.pushurl") or git.ask("config", f"remote.{remote}.url") or ""
    if not (match := re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/*$", address)):
        raise Stop(f"the address of the remote {remote} does not end in OWNER/NAME")
    # A fork is on the host of its base, whatever ssh alias the address uses.
    return base, base if match[1] == base.name else await github.repository(git, f"{base.host}/{match[1]}")
