"""Marking what the engine does with git, and making its pushes fail.

The settings apply to this repository alone, so repositories that the project's own tests create
behave as usual. This prevents accidents; it is no sandbox.
"""

import re

from vralphy.files import write_file
from vralphy.repo.git import Git

ENGINE_EMAIL = "engine@vralphy.invalid"


def engine_environment(git: Git, *, may_push: bool = False) -> dict[str, str]:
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
    settings, lines = (
        (git.state / "shell.gitconfig", lines[:2]) if may_push else (git.state / "engine.gitconfig", lines)
    )
    write_file(settings, "\n".join(lines).encode(errors="surrogateescape") + b"\n")
    env = dict(git.user_env)
    for name in ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"):  # they would beat the file
        env.pop(name, None)
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    common = re.sub(r"([][*?\\])", r"\\\1", str(git.common))
    for number, pattern in enumerate((common, f"{common}/"), first):
        env[f"GIT_CONFIG_KEY_{number}"] = f"includeIf.gitdir:{pattern}.path"
        env[f"GIT_CONFIG_VALUE_{number}"] = str(settings)
    return env | {"GIT_CONFIG_COUNT": str(first + 2)}


def _quoted_values(records: str) -> list[str]:
    values = [record.partition("\n")[2] for record in records.split("\0") if record]
    return ['"' + re.sub(r'(["\\])', r"\\\1", value) + '"' for value in values]
