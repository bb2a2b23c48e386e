"""Marking what the engine does with git and making its pushes fail, and the commits of a workflow's commands.

The settings apply to this repository alone, so repositories that the project's own tests create
behave as usual. This prevents accidents; it is no sandbox.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

from vralphy.files import write_file
from vralphy.repo.git import Git

ENGINE_EMAIL = "engine@vralphy.invalid"
_NO_COMMIT = "A command may not commit: vralphy does, once the gate is green. Tag or push in a later step."


def engine_environment(git: Git) -> dict[str, str]:
    push_urls = git.ask("config", "-z", "--get-regexp", r"^remote\..*\.pushurl$") or ""
    urls = git.ask("config", "-z", "--get-regexp", r"^remote\..*\.url$") or ""
    lines = [
        f"[committer]\nname = vralphy engine\nemail = {ENGINE_EMAIL}",
        "[core]\nlogAllRefUpdates = true",
        '[url "vralphy-pushes-after-the-gate::"]\npushInsteadOf = ""',
        # The longest prefix wins, so a user's own rewrite rule would beat the empty one.
        *(f"pushInsteadOf = {url}" for url in _quoted_values(urls)),
        *(f"insteadOf = {url}" for url in _quoted_values(push_urls)),
    ]
    env = _including(git, git.state / "engine.gitconfig", lines)
    for name in ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"):  # they would beat the file
        env.pop(name, None)
    return env


def command_environment(git: Git, folder: Path) -> dict[str, str]:
    """It may tag, pull and push as the user. The hook that stops a commit is one that --no-verify does not skip."""
    own = {hook.name: f'exec {shlex.quote(str(hook))} "$@"' for hook in git.hooks.glob("*") if os.access(hook, os.X_OK)}
    wanted = own | {"prepare-commit-msg": f"echo '{_NO_COMMIT}' >&2; exit 1"}
    shutil.rmtree(folder, ignore_errors=True)
    for name, line in wanted.items():
        write_file(folder / name, os.fsencode(f"#!/bin/sh\n{line}\n"))
        (folder / name).chmod(0o700)
    return _including(git, folder / "gitconfig", [f"[core]\nhooksPath = {_quoted(str(folder))}"])


def _including(git: Git, settings: Path, lines: list[str]) -> dict[str, str]:
    write_file(settings, "\n".join(lines).encode(errors="surrogateescape") + b"\n")
    env = git.user_env
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    common = re.sub(r"([][*?\\])", r"\\\1", str(git.common))
    for number, pattern in enumerate((common, f"{common}/"), first):
        env[f"GIT_CONFIG_KEY_{number}"] = f"includeIf.gitdir:{pattern}.path"
        env[f"GIT_CONFIG_VALUE_{number}"] = str(settings)
    return env | {"GIT_CONFIG_COUNT": str(first + 2)}


def _quoted_values(records: str) -> list[str]:
    return [_quoted(record.partition("\n")[2]) for record in records.split("\0") if record]


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
