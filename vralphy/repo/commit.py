"""The git commands that run the user's hooks, signing and network. All are supervised."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from vralphy.errors import Stop
from vralphy.files import write_file, write_raw
from vralphy.process.supervisor import Command, Ending, run
from vralphy.repo.git import Git
from vralphy.repo.history import reflog_action
from vralphy.text import one_line
from vralphy.units import show_duration

# Background maintenance would be ended with the call, half done.
_NO_MAINTENANCE = "-c", "maintenance.auto=false", "-c", "gc.auto=0"


def check_identity(git: Git) -> None:
    for role in ("AUTHOR", "COMMITTER"):
        if git.ask("var", f"GIT_{role}_IDENT") is None:
            raise Stop(
                "git has no identity to commit with; run "
                '`git config user.name "Your Name"` and `git config user.email you@example.com`'
            )


def push_remote(git: Git, branch: str) -> str | None:
    keys = f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote"
    remotes = git.run("remote").split()
    choices = [*(git.ask("config", key) for key in keys), "origin"]
    fallback = remotes[0] if len(remotes) == 1 else None
    return next((choice for choice in choices if choice in remotes), fallback)


@dataclass(frozen=True)
class Committer:
    git: Git
    timeout: float
    keep_out: Collection[str] = ()  # paths that a hook's `git add -A` must pass over
    signoff: bool = False

    def _ignoring(self) -> tuple[str, ...]:
        if not self.git.has_hook("pre-commit"):
            return ()
        git, config_home = self.git, os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        usual = git.top / (git.ask("config", "--path", "core.excludesFile") or f"{config_home}/git/ignore")
        rules = "".join("\n/" + re.sub(r"([][*?\\ ])", r"\\\1", p).replace("\n", "?") for p in self.keep_out)
        file = git.state / f"excludes-{git.tree_name}"
        write_file(file, (usual.read_bytes() if usual.is_file() else b"") + os.fsencode(rules))
        return "-c", f"core.excludesFile={file}"

    async def _run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> tuple[Ending, str]:
        argv, env = [self.git.program, *_NO_MAINTENANCE, *args], {**self.git.env, **(env or {})}
        return await run(Command(argv, self.git.top, env, self.timeout, stdin=stdin.encode()))

    def _hung(self, what: str) -> str:
        return f"{what} gave no answer in {show_duration(self.timeout)} (limits.git)"

    async def pre_commit(self, index: Mapping[str, str]) -> str | None:
        """Run the hook on a private index. Gives its complaint, if it has one."""
        return await self._hook("pre-commit", index)

    async def check_message(self, message: str, index: Mapping[str, str]) -> str | None:
        """Run the hooks for a commit's message, without a commit."""
        file, author = self.git.dir / "COMMIT_EDITMSG", self.git.run("var", "GIT_COMMITTER_IDENT").rsplit(" ", 2)[0]
        write_raw(file, message + f"Signed-off-by: {author}\n" * self.signoff)
        prepared = await self._hook("prepare-commit-msg", index, str(file), "message")
        return await self._hook("commit-msg", index, str(file)) if prepared is None else prepared

    async def _hook(self, name: str, index: Mapping[str, str], *args: str) -> str | None:
        if not self.git.has_hook(name):
            return None
        ending, output = await self._run(
            *self._ignoring(), "hook", "run", "--ignore-missing", name, "--", *args, env=index
        )
        if ending.reason == "timeout":
            raise Stop(f"{self._hung(f'the {name} hook')}; does it wait for input?")
        return None if ending.ok else output

    async def commit(self, message: str, run_id: str) -> str | None:
        """Commit the index. Gives a hook's complaint, if one refuses."""
        options = "--quiet", "--cleanup=whitespace", "--file=-", *["--signoff"] * self.signoff
        env = {"GIT_REFLOG_ACTION": reflog_action(run_id)}
        ending, output = await self._run(*self._ignoring(), "commit", *options, stdin=message, env=env)
        if ending.reason == "timeout":
            raise Stop(f"{self._hung('`git commit`')}; a hook or a signing prompt may be waiting")
        if ending.code not in (0, 1):
            raise Stop(f"`git commit` failed: {one_line(output, 500)}")
        return None if ending.ok else output

    async def push(self, remote: str, branch: str, commit: str, *options: str) -> str | None:
        """Push one commit to the branch of the same name. Gives the reason if that fails."""
        ending, output = await self._run("push", *options, "--", remote, f"{commit}:refs/heads/{branch}")
        if ending.reason == "timeout":
            return self._hung("`git push`")
        return None if ending.ok else one_line(output, 400)

    async def try_signing(self) -> str | None:
        """Sign a commit that goes on no branch. Gives the reason if that fails."""
        ending, output = await self._run("commit-tree", "-S", "-m", "trial", self.git.empty_tree)
        if ending.reason == "timeout":
            return self._hung("signing")
        return None if ending.ok else one_line(output, 400)
