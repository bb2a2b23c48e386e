"""Talking to GitHub through `gh`."""

import json
import re
from dataclasses import dataclass
from typing import TypeVar

import anyio
import msgspec

from vralphy.errors import Stop
from vralphy.process.supervisor import Command, supervise
from vralphy.repo.git import Git
from vralphy.text import one_line
from vralphy.units import show_duration
from vralphy.utf8 import to_bytes, to_text

T = TypeVar("T")
TIMEOUT = 120.0
COLLABORATORS = ("OWNER", "MEMBER", "COLLABORATOR")  # among the values of `author_association`
_WAITS = (1, 4, 15)  # seconds before each retry
_SERVER_ERROR = re.compile(r"HTTP 50[0234]\b")
_PLAIN = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "GH_FORCE_TTY": "", "GH_DEBUG": "0"}


@dataclass(frozen=True)
class Repository:
    host: str
    name: str  # OWNER/NAME, as GitHub spells it today
    default_branch: str


async def gh(git: Git, *args: str, stdin: str = "") -> str:
    """Run gh and return its stdout. Any failure raises Stop, but a server error (HTTP 5xx) is retried first."""
    for wait in _WAITS:
        try:
            return await _gh_once(git, *args, stdin=stdin)
        except Stop as problem:
            if not _SERVER_ERROR.search(str(problem)):
                raise
        await anyio.sleep(wait)
    return await _gh_once(git, *args, stdin=stdin)


async def _gh_once(git: Git, *args: str, stdin: str) -> str:
    stdout = bytearray()
    stderr = bytearray()
    command = Command(
        argv=["gh", *args],
        cwd=git.top,
        env=git.env | _PLAIN,
        timeout=TIMEOUT,
        stdin=stdin.encode(),
        merge_stderr=False,
        on_stdout=stdout.extend,
    )
    async with supervise(command) as process:
        async for is_stderr, block in process.output():
            if is_stderr:
                stderr += block
    assert process.ending
    if process.ending.reason == "timeout":
        raise Stop(f"gh gave no answer in {show_duration(TIMEOUT)}")
    if not process.ending.ok:  # GitHub's reasons for a refusal are on stdout
        said = process.ending.error or to_text(stderr + b" " + stdout)
        raise Stop(one_line(said, 400) or "gh failed and gave no reason")
    return to_text(stdout).strip()


async def repository(git: Git, name: str | None) -> Repository:
    """Look up [HOST/]OWNER/NAME, or without a name the repository that gh picks among the remotes."""
    options = "--json", "url,defaultBranchRef", "--jq", '.url + " " + .defaultBranchRef.name'
    target = ("--", name) if name else ()
    output = await gh(git, "repo", "view", *options, *target)
    url, _, default_branch = output.partition(" ")
    host, _, name = url.partition("://")[2].partition("/")
    return Repository(host=host, name=name, default_branch=default_branch)


async def api(
    git: Git, host: str, method: str, path: str, kind: type[T], *, inside: str = "", **fields: object
) -> list[T]:
    """Call the REST API. A GET returns the items of all pages, found under the key `inside`. Others send `fields`."""
    items = f".{inside}[] | @json"
    options = ("--paginate", "--jq", items) if method == "GET" else ("--input", "-", "--jq", "@json")
    sent = to_bytes(json.dumps(fields, ensure_ascii=False)).decode()
    output = await gh(git, "api", path, "--hostname", host, "--method", method, *options, stdin=sent)
    return _decoded([line for line in output.split("\n") if line or method != "GET"], kind)


async def graphql(git: Git, host: str, query: str, kind: type[T], *, select: str, **variables: str | int) -> list[T]:
    """Run a query, and return what the jq path `select` finds. A query with `$endCursor` is repeated for every page."""
    options = ["--paginate"] if "$endCursor" in query else []
    for name, value in variables.items():
        options += ["-F" if isinstance(value, int) else "-f", f"{name}={value}"]
    output = await gh(
        git, "api", "graphql", "--hostname", host, "-f", f"query={query}", *options, "--jq", f"{select} | @json"
    )
    return _decoded(list(filter(None, output.split("\n"))), kind)


def _decoded(lines: list[str], kind: type[T]) -> list[T]:
    try:
        return [msgspec.json.decode(line, type=kind) for line in lines]
    except msgspec.DecodeError as error:
        raise Stop(f"gh gave an unexpected answer: {error}") from None
