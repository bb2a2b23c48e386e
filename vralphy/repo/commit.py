"""The git commands that sign, push and fetch. They run with a timeout, and outside the sandbox, to reach the keys."""

from collections.abc import Mapping
from dataclasses import dataclass

from vralphy.errors import Stop
from vralphy.process.supervisor import Command, Ending, run
from vralphy.repo.git import Git
from vralphy.text import one_line
from vralphy.units import show_duration
from vralphy.utf8 import to_bytes

# Maintenance that git starts in the background would be killed half done when the command ends.
_NO_MAINTENANCE = "-c", "maintenance.auto=false", "-c", "gc.auto=0"
_NO_SUCH_REF = 2  # the exit status of `git ls-remote --exit-code`


def check_identity(git: Git) -> None:
    for role in ("AUTHOR", "COMMITTER"):
        if git.ask("var", f"GIT_{role}_IDENT") is None:
            raise Stop(
                "git has no identity to commit with; run "
                '`git config user.name "Your Name"` and `git config user.email you@example.com`'
            )


def identity(git: Git) -> str:
    """The committer's name and address."""
    return git.run("var", "GIT_COMMITTER_IDENT").rsplit(" ", 2)[0]


def push_remote(git: Git, branch: str) -> str | None:
    keys = f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote"
    remotes = git.run("remote").split()
    choices = [*(git.ask("config", key) for key in keys), "origin"]
    fallback = remotes[0] if len(remotes) == 1 else None
    return next((choice for choice in choices if choice in remotes), fallback)


@dataclass(frozen=True)
class Committer:
    """Runs the git commands that may need the user's keys, and so may hang at a prompt."""

    git: Git
    timeout: float

    async def _run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> tuple[Ending, str]:
        argv = [self.git.program, *_NO_MAINTENANCE, *args]
        env = {**self.git.env, **(env or {})}
        command = Command(argv=argv, cwd=self.git.top, env=env, timeout=self.timeout, stdin=to_bytes(stdin, exact=True))
        return await run(command)

    def _timeout_message(self, what: str) -> str:
        return f"{what} gave no answer in {show_duration(self.timeout)} (limits.git)"

    async def commit(
        self, *, tree: str, parent: str | None, message: str, merged: str = "", env: Mapping[str, str] | None = None
    ) -> str:
        """Make a commit of exactly this tree, with the user's identity and signature. It is on no branch yet."""
        options = [word for commit in (parent, merged) if commit for word in ("-p", commit)]
        if self.git.signs_commits:
            options.append("-S")
        ending, output = await self._run("commit-tree", *options, tree, stdin=message, env=env)
        if ending.reason == "timeout":
            raise Stop(f"{self._timeout_message('signing')}; a prompt may be waiting")
        if not ending.ok:
            raise Stop(f"git could not make the commit: {one_line(output, 500)}")
        return output.split()[-1]

    async def push(self, remote: str, branch: str, commit: str, *options: str) -> str | None:
        """Push one commit to a branch of the remote. Returns the reason if that fails.

        The caller runs the pre-push hook itself, in the sandbox. LFS uploads from that hook, so it is called here.
        """
        commands = [("push", "--no-verify", *options, "--", remote, f"{commit}:refs/heads/{branch}")]
        if self.git.has_hook("pre-push") and self.git.ask("lfs", "ls-files", "--name-only", commit):
            commands.insert(0, ("lfs", "push", *options, "--", remote, commit))
        for command in commands:
            ending, output = await self._run(*command)
            if ending.reason == "timeout":
                return self._timeout_message("`git push`")
            if not ending.ok:
                return one_line(output, 400)
        return None

    async def fetch(self, remote: str, branch: str) -> str | None:
        """Update one remote-tracking branch and return its commit, or None if the remote lacks it. Raises Stop."""
        ref = f"refs/heads/{branch}"
        tracking = f"refs/remotes/{remote}/{branch}"
        ending, output = await self._run("ls-remote", "--exit-code", "--", remote, ref)
        if ending.code == _NO_SUCH_REF and ending.reason == "exited":
            return None
        if ending.ok and f"{self.git.resolve(tracking)}\t{ref}" not in output:
            options = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"
            ending, output = await self._run("fetch", *options, "--", remote, f"+{ref}:{tracking}")
        if not ending.ok:
            if ending.reason == "timeout":
                raise Stop(self._timeout_message("`git fetch`"))
            raise Stop(one_line(output, 400))
        return self.git.resolve(tracking)

    async def try_signing(self) -> str | None:
        """Check that signing works, with a commit that goes on no branch. Returns the reason if it fails."""
        ending, output = await self._run("commit-tree", "-S", "-m", "trial", self.git.empty_tree)
        if ending.reason == "timeout":
            return self._timeout_message("signing")
        return None if ending.ok else one_line(output, 400)
