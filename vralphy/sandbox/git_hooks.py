"""Running the user's git hooks. They are confined, since a hook may run the tests that an engine has written."""

from dataclasses import dataclass

from vralphy.errors import Stop
from vralphy.files import read_raw, write_raw
from vralphy.process.supervisor import Command, run
from vralphy.project.layout import Project
from vralphy.sandbox.sandbox import Sandbox
from vralphy.units import show_duration

# A shell script that runs the pre-push hook, with git as $0. Before git 2.40, `git hook run` gives a hook no input,
# so there the script starts the hook itself.
_PRE_PUSH = """
case $("$0" hook run -h 2>&1) in
  *to-stdin*) cat > .git/push-input; exec "$0" hook run --to-stdin=.git/push-input pre-push -- "$@";;
esac
"$("$0" rev-parse --git-path hooks)/pre-push" "$@"
"""


@dataclass(frozen=True)
class GitHooks:
    project: Project  # a private checkout, with a `.git` of its own
    sandbox: Sandbox

    async def run(self, name: str, *args: str) -> str | None:
        """Run a hook if the user has it. Returns its output if it fails, and otherwise None."""
        git = self.project.git
        if not git.has_hook(name):
            return None
        return await self._run(name, [git.program, "hook", "run", "--ignore-missing", name, "--", *args])

    async def check_push(self, *, remote: str, address: str, update: str) -> str | None:
        """Run the pre-push hook. `update` is the line that git gives it for each ref."""
        argv = ["/bin/sh", "-c", _PRE_PUSH, self.project.git.program, remote, address]
        return await self._run("pre-push", argv, stdin=f"{update}\n")

    async def _run(self, name: str, argv: list[str], *, stdin: str = "") -> str | None:
        git = self.project.git
        timeout = self.sandbox.config.limits.git
        # Git LFS files are sent with the push itself, outside the sandbox, where the user's login is.
        confined = self.sandbox.confine(self.project, git.env | {"GIT_EDITOR": ":", "GIT_LFS_SKIP_PUSH": "true"})
        command = Command(
            argv=argv, cwd=git.top, env=confined.env, timeout=timeout, stdin=stdin.encode(), wrapper=confined.wrapper
        )
        ending, output = await run(command)
        if ending.reason == "timeout":
            silence = f"the {name} hook gave no answer in {show_duration(timeout)} (limits.git)"
            raise Stop(f"{silence}; does it wait for input?")
        if ending.ok:
            return None
        refusal = self.sandbox.refusal(self.project, output)
        return f"{output}\n({refusal})" if refusal else output

    async def check_message(self, message: str) -> tuple[str, str | None]:
        """Run the hooks for a commit's message. Returns the message as they left it, and a failed hook's output."""
        git = self.project.git
        file = git.top / ".git/COMMIT_EDITMSG"
        write_raw(file, message)
        complaint = await self.run("prepare-commit-msg", str(file), "message")
        if complaint is None:
            complaint = await self.run("commit-msg", str(file))
        return git.run("stripspace", stdin=read_raw(file) or message) + "\n", complaint
