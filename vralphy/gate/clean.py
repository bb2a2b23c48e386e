"""The gate's checkout: one commit's files, the project's environment, and nothing else."""

import re
from collections.abc import Callable, Container, Mapping

from vralphy.checkouts import provision
from vralphy.checkouts.checkout import Checkout
from vralphy.checkouts.python_env import PythonImports
from vralphy.errors import Stop
from vralphy.files import read_raw
from vralphy.gate.environment import Environment
from vralphy.gate.runner import Runner
from vralphy.gate.types import CommandResult, JudgeSpec
from vralphy.repo.deliver import write_texts
from vralphy.repo.git import GitError
from vralphy.repo.status import Change

# A command that looks only at uncommitted changes would find none in a checkout of the commit.
_READS_CHANGES = re.compile(r"git diff|lint-staged|pre-commit run|--(staged|changed|onlyChanged)\b")
Inputs = Callable[[], Mapping[str, str]]  # gives the texts of vralphy's own files that git ignores, by path


class Unfit(Stop):
    """The checkout cannot test the commit at all, for example because Python would import the user's code."""


class CleanCheckout:
    """A checkout for the gate. It is reused, and `prepare` removes what the last commit has left."""

    def __init__(self, checkout: Checkout, *, inputs: Inputs, landed: Container[str]) -> None:
        """`landed` are the trees that are on the branch."""
        self.checkout = checkout
        self.project = checkout.project
        self.environment = Environment(checkout)
        self._inputs = inputs
        self._landed = landed
        self._is_isolated = False

    async def prepare(self, spec: JudgeSpec, runner: Runner) -> CommandResult | None:
        """Check out the commit and install its packages. Returns the set-up command's result, if it has run."""
        environment = self.environment
        git = self.project.git
        try:
            setup = await environment.prepare(
                tree=spec.tree,
                commit=spec.commit,
                config=spec.settings,
                runner=runner,
                user_files=spec.user_files,
                has_landed=bool(environment.tree) and environment.tree in self._landed,
            )
            if environment.is_new:
                self._is_isolated = False
            if not self._is_isolated:
                provision.refuse_links_to_home(self.checkout)
                imports = PythonImports(self.project, (command for _, command in spec.commands), runner.sandbox)
                await imports.isolate(has_setup=bool(setup))
                self._is_isolated = True
        except GitError:
            raise
        except Stop as problem:
            raise Unfit(str(problem)) from None
        write_texts(git.top, {path: text for path, text in self._inputs().items() if path != self.project.plan_path})
        shows_changes = spec.tree not in self._landed and self._reads_changes(spec)
        # With HEAD at the parent, the commit's changes appear staged, for commands such as lint-staged.
        parent = git.resolve(f"{spec.commit}^") if shows_changes else None
        self.checkout.renew_git(head=parent or spec.commit)
        return setup

    def _reads_changes(self, spec: JudgeSpec) -> bool:
        scripts = (read_raw(self.project.root / name) or "" for name in ("Makefile", "package.json"))
        return any(_READS_CHANGES.search(command) for _, command in spec.commands) or "git diff" in "".join(scripts)

    def written(self) -> dict[str, Change]:
        """The files that the commands have written since `prepare`, and that git does not ignore."""
        changes = self.checkout.scan().changes
        return {path: change for path, change in changes.items() if not self.checkout.is_provided(path)}
