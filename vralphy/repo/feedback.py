"""What GitHub has to say about a pull request: its checks, and its collaborators' comments."""

import re
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from vralphy.errors import Stop
from vralphy.repo import github
from vralphy.repo.pull_request import PullRequest, Route
from vralphy.repo.visible_text import visible

_REPLY_MARK = "<!-- vralphy replies to {} -->"
_FAILED = ("failure", "timed_out", "startup_failure", "error")
_PASSED = ("success", "neutral", "skipped")
_TIMESTAMP = re.compile(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ")
_THREADS = """
query($owner: String!, $name: String!, $number: Int!, $endCursor: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 50, after: $endCursor) {
      pageInfo { hasNextPage endCursor }
      nodes { isResolved path line comments(first: 100) {
        nodes { fullDatabaseId body authorAssociation viewerDidAuthor author { login } }
      } }
    }
  } }
}"""


@dataclass(frozen=True, kw_only=True)
class Check:
    key: str
    name: str
    state: Literal["passed", "failed", "running", "stopped"]  # "stopped" is cancelled, or waiting for a person
    summary: str = ""
    job: int | None = None  # the job's id, if the check runs in GitHub Actions


@dataclass(frozen=True, kw_only=True)
class Comment:
    """A thread that waits for an answer, a review that asks for changes, or a comment on the whole pull request."""

    key: str
    place: str  # a file and a line, if it has one
    posts: list[tuple[str, str]]  # each with its author's login
    reply_path: str


class _Login(Struct):
    login: str = ""


class _App(Struct):
    slug: str = ""


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _CheckRun(Struct):
    id: int
    name: str
    status: str
    conclusion: str | None = None
    output: _Output | None = None
    app: _App | None = None


class _Status(Struct):
    id: int
    context: str
    state: str
    description: str | None = None


class _Post(Struct):
    """A review, or a comment on the whole pull request."""

    id: int
    body: str | None = None
    user: _Login | None = None
    author_association: str = ""
    state: str = ""  # only a review has one


class _ThreadPost(Struct, rename="camel"):
    full_database_id: str | int
    body: str
    author_association: str
    viewer_did_author: bool
    author: _Login | None = None


class _ThreadPosts(Struct):
    nodes: list[_ThreadPost]


class _Thread(Struct, rename="camel"):
    is_resolved: bool
    path: str
    comments: _ThreadPosts
    line: int | None = None


async def checks_of(route: Route, commit: str) -> list[Check]:
    """Check runs, and the older kind of status that some services still report."""
    git = route.git
    host = route.base.host
    path = f"repos/{route.base.name}/commits/{commit}"
    checks = []
    for run in await github.api(git, host, "GET", f"{path}/check-runs?per_page=100", _CheckRun, inside="check_runs"):
        output = run.output or _Output()
        checks.append(
            Check(
                key=f"check {run.id}",
                name=run.name,
                state=_state(run.conclusion or "") if run.status == "completed" else "running",
                summary="\n".join(filter(None, (output.title, output.summary, output.text))),
                job=run.id if run.app and run.app.slug == "github-actions" else None,
            )
        )
    for status in await github.api(git, host, "GET", f"{path}/status?per_page=100", _Status, inside="statuses"):
        state = "running" if status.state == "pending" else _state(status.state)
        checks.append(
            Check(key=f"status {status.id}", name=status.context, state=state, summary=status.description or "")
        )
    return checks


def _state(conclusion: str) -> Literal["passed", "failed", "running", "stopped"]:
    if conclusion in _PASSED:
        return "passed"
    if conclusion in _FAILED:
        return "failed"
    return "stopped"


async def log_of(route: Route, check: Check) -> str:
    if check.job is None:
        return check.summary
    try:
        path = f"repos/{route.base.name}/actions/jobs/{check.job}/logs"
        log = await github.gh(route.git, "api", path, "--hostname", route.base.host)
    except Stop as problem:  # logs expire
        return f"{check.summary}\nIts log cannot be read: {problem}"
    # What follows the last error is the runner's own cleaning up.
    before, mark, after = _TIMESTAMP.sub("", log).rpartition("##[error]")
    if not mark:
        return after
    return before + mark + after.partition("\n")[0]


async def open_comments(route: Route, pull: PullRequest) -> list[Comment]:
    """Anyone can comment, so only what collaborators have written is read."""
    return [*await _open_threads(route, pull), *await _open_posts(route, pull)]


async def _open_threads(route: Route, pull: PullRequest) -> list[Comment]:
    owner, _, name = route.base.name.partition("/")
    select = ".data.repository.pullRequest.reviewThreads.nodes[]"
    threads = await github.graphql(
        route.git, route.base.host, _THREADS, _Thread, select=select, owner=owner, name=name, number=pull.number
    )
    comments = []
    for thread in threads:
        if thread.is_resolved:
            continue
        posts = thread.comments.nodes
        # With a GitHub Actions token, vralphy's own replies do not count as a collaborator's.
        replies = [
            post for post in posts if _is_reply(post.body) and (post.viewer_did_author or _is_collaborator(post))
        ]
        requests = [post for post in posts if _is_collaborator(post) and post not in replies]
        if not requests:
            continue
        is_answered = any(posts.index(post) > posts.index(requests[-1]) for post in replies)
        if not is_answered:
            comments.append(
                Comment(
                    key=f"thread {requests[-1].full_database_id}",
                    place=f"{thread.path}:{thread.line}" if thread.line else thread.path,
                    posts=[(post.author.login if post.author else "", visible(post.body)) for post in requests],
                    reply_path=f"{route.pulls}/{pull.number}/comments/{posts[0].full_database_id}/replies",
                )
            )
    return comments


async def _open_posts(route: Route, pull: PullRequest) -> list[Comment]:
    git = route.git
    host = route.base.host
    path = f"repos/{route.base.name}/issues/{pull.number}/comments"
    posts = await github.api(git, host, "GET", f"{path}?per_page=100", _Post)
    reviews = await github.api(git, host, "GET", f"{route.pulls}/{pull.number}/reviews?per_page=100", _Post)
    # A reviewer's approval settles what they have asked for before.
    verdicts = {review.user.login: review for review in reviews if review.user and review.state != "COMMENTED"}
    asked = {f"review {review.id}": review for review in verdicts.values() if review.state == "CHANGES_REQUESTED"}
    asked |= {f"comment {post.id}": post for post in posts if not _is_reply(post.body or "")}
    author = pull.user.login if pull.user else ""
    trusted = (post for post in posts if _is_collaborator(post) or (post.user and post.user.login == author))
    replies = "\n".join(post.body or "" for post in trusted)
    comments = []
    for key, post in asked.items():
        if not (post.user and _is_collaborator(post)):
            continue
        is_answered = _REPLY_MARK.format(key) in replies
        if is_answered:
            continue
        if text := visible(post.body or "").strip():
            comments.append(Comment(key=key, place="", posts=[(post.user.login, text)], reply_path=path))
    return comments


def _is_collaborator(post: _Post | _ThreadPost) -> bool:
    return post.author_association in github.COLLABORATORS


def _is_reply(body: str) -> bool:
    """Whether vralphy wrote this post. The mark must come first, so a post that quotes a reply does not count."""
    return body.startswith(_REPLY_MARK.partition("{")[0])


async def reply(route: Route, comment: Comment, text: str) -> None:
    body = f"{_REPLY_MARK.format(comment.key)}\n{text}"
    await github.api(route.git, route.base.host, "POST", comment.reply_path, object, body=body)
