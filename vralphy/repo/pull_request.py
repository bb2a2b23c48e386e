"""Opening or updating a pull request through `gh`."""

import json
import shutil
from contextlib import suppress

from vralphy.errors import Stop
from vralphy.process.supervisor import Command, run
from vralphy.repo.commit import push_remote
from vralphy.repo.git import Git
from vralphy.text import one_line

_TIMEOUT = 120.0


def check(git: Git, branch: str) -> None:
    """Raise now what would otherwise show only in the morning."""
    if not shutil.which("gh"):
        raise Stop("--pr needs the GitHub CLI; install gh and run `gh auth login`")
    if not (remote := push_remote(git, branch)):
        raise Stop("--pr needs a remote; run `git remote add origin URL`")
    default = git.ask("symbolic-ref", "--short", f"refs/remotes/{remote}/HEAD")
    if branch in ("main", "master") or default == f"{remote}/{branch}":
        raise Stop(f"--pr would push to {branch} itself; add --branch NAME")


async def publish(git: Git, branch: str, title: str, body: str) -> str:
    """Gives the pull request's address."""

    async def gh(*args: str, stdin: str = "") -> tuple[bool, str]:
        env = git.env | {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
        data = stdin.encode(errors="replace")
        ending, output = await run(Command(["gh", "pr", *args], git.top, env, _TIMEOUT, stdin=data))
        return ending.ok, output.strip() or f"no answer from gh ({ending.reason})"

    ok, listed = await gh("list", "--head", branch, "--state", "open", "--json", "url")
    url = None
    with suppress(ValueError, LookupError, TypeError):
        url = str(json.loads(listed)[0]["url"]) if ok else None
    if url:
        ok, output = await gh("edit", url, "--body-file", "-", stdin=body)
    else:
        base = git.ask("config", f"branch.{branch}.gh-merge-base")
        options = "--head", branch, *(("--base", base) if base else ()), "--title", title
        ok, output = await gh("create", *options, "--body-file", "-", stdin=body)
    if not ok:
        raise Stop(one_line(output, 400))
    return url or output.split("\n")[-1]
