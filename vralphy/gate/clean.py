"""The clean checkout: one commit's files, the project's environment, and nothing else."""

import os
import re
from collections.abc import AsyncIterator, Container, Iterable
from contextlib import asynccontextmanager

from vralphy.errors import Stop
from vralphy.files import read_raw
from vralphy.gate.judge import Unfit
from vralphy.gate.runner import Runner
from vralphy.gate.types import CommandResult, JudgeSpec
from vralphy.project.layout import Project
from vralphy.repo import kinds, worktree
from vralphy.repo.git import files_under
from vralphy.repo.status import Change, scan
from vralphy.workspace import provision
from vralphy.workspace.python_env import PythonImports, redirect_variables

# Build caches that notice a changed source by themselves. Cargo's is known by the file that it keeps there.
_CACHE = re.compile(r"(^|/)(\.mypy_cache|\.gradle|\.turbo|\.[tn]ox|\.zig-cache)/$")
_CARGO_MARKER = ".rustc_info.json"
_CACHE_IN_ENVIRONMENT = re.compile(r"/(\.cache|\.vite|\.vite-temp|\.vitest)/$")
_INSTALLED = re.compile(r"(^|/)(\.[^/]+/?|vendor/|deps/|Pods/|_version\.py)$")
# A command that looks only at uncommitted changes would find none in a checkout of the commit.
_READS_CHANGES = re.compile(r"git diff|lint-staged|pre-commit run|--(staged|changed|onlyChanged)\b")


class CleanCheckout:
    """Reused from one commit to the next. Paths here end in "/" if they are folders."""

    is_clean = True

    def __init__(
        self, project: Project, source: Project, inputs: Iterable[str] = (), landed: Container[str] = ()
    ) -> None:
        """`inputs` are vralphy's own files that git ignores. `landed` are the trees that are on the branch."""
        self.project, self._git, self._source = project, project.git, source
        self._inputs, self._landed = list(inputs), landed
        redirect_variables(project, source)
        self.had_leftovers = False  # whether the last gate may have seen what was built for an earlier commit
        self.tree = ""  # of the last gate
        self._left: set[str] | None = None  # what that gate left outside git, unless it was cut short
        self._environment: set[str] | None = None
        self._fingerprint, self._caches = 0, list[str]()
        self._setup: CommandResult | None = None
        self._setup_builds = False  # it makes more than packages, so it has to run for every commit
        self._submodules: list[str] = []

    @asynccontextmanager
    async def at(self, spec: JudgeSpec, runner: Runner) -> AsyncIterator[CommandResult | None]:
        git, changes = self._git, self._source.git.diff(self.tree or spec.tree, spec.tree)
        if self.tree:
            self._sweep(keep_environment=not provision.changes_environment(changes))
        self.tree, self._left = spec.tree, None
        if (git.dir / "HEAD").read_bytes().startswith(b"ref:"):  # or the reset would move that branch
            git.run("update-ref", "--no-deref", "HEAD", spec.commit)
        git.run("reset", "--quiet", "--hard", spec.commit)
        if any(path.endswith(".gitattributes") for path in changes):  # which changes how other files are written
            (git.dir / "index").unlink()
            git.run("reset", "--quiet", "--hard")
        if self._environment is None:
            await self._provide(spec, runner)
        elif self._setup and self._setup_builds:
            self._setup = await runner.run(self.project, "setup", self._setup.command)
            self._take_fingerprint()
        if spec.tree not in self._landed and self._reads_changes(spec) and git.resolve("HEAD^"):
            git.run("reset", "--quiet", "--soft", "HEAD^")
        yield self._setup

    async def _provide(self, spec: JudgeSpec, runner: Runner) -> None:
        project, git, caches = self.project, self._git, self._outside_git()
        patterns = *spec.settings.threads.copy, *provision.patterns_for(project, self._inputs)
        try:
            await provision.copy_into(project, self._source, patterns, spec.settings.gate.timeout)
            copied, setup = self._outside_git(), provision.setup_command(project, spec.settings.threads)
            with provision.keeping_hooks(git):
                self._setup = await runner.run(project, "setup", setup) if setup else None
            await PythonImports(project, (command for _, command in spec.commands)).isolate(has_setup=bool(setup))
        except Stop as problem:
            raise Unfit(str(problem)) from None
        if (git.top / ".gitmodules").exists():
            self._submodules = git.paths("submodule", "--quiet", "foreach", "--recursive", r'printf "$displaypath\0"')
        made = {path for path in self._outside_git() - copied if not self._is_cache(path) and "__pycache__" not in path}
        installed = {
            p for p in made if _INSTALLED.search(p) or kinds.is_lock_file(p) or kinds.is_by_product(git.top, p)
        }
        self._setup_builds = bool(setup and (made - installed or git.paths("ls-files", "-z", "--modified")))
        self._environment = (copied - caches) | installed
        self._take_fingerprint()

    def _reads_changes(self, spec: JudgeSpec) -> bool:
        scripts = (read_raw(self.project.root / name) or "" for name in ("Makefile", "package.json"))
        return any(_READS_CHANGES.search(command) for _, command in spec.commands) or "git diff" in "".join(scripts)

    def written(self, *, green: bool) -> dict[str, Change]:
        if not self.is_intact:
            return {}
        listed = self._git.paths("ls-files", "-z", "-t", "--others", "--directory", "--modified")
        self._left = {row[2:] for row in listed if row[0] == "?"}
        new = (p for p in self._left if not (self._is_environment(p) or kinds.is_by_product(self._git.top, p)))
        if len(listed) == len(self._left) and not any(new):
            return {}
        return {
            p: change for p, change in scan(self._git).changes.items() if change.dirty and not self._is_environment(p)
        }

    @property
    def is_intact(self) -> bool:
        """False if a gate has removed `.git`: git would then act on whatever repository lies above."""
        return worktree.exists(self._git.top)

    def _outside_git(self, known: set[str] | None = None) -> set[str]:
        git, listing = self._git, ("ls-files", "-z", "--others", "--directory")
        modules = (module for module in self._submodules if (git.top / module / ".git").exists())
        inside = {f"{module}/{path}" for module in modules for path in git.paths("-C", module, *listing)}
        return inside | (set(git.paths(*listing)) if known is None else known)

    def _is_environment(self, path: str) -> bool:
        folders = (path[: at + 1] for at, letter in enumerate(path) if letter == "/")
        return not (self._environment or set()).isdisjoint((path, *folders))

    def _is_cache(self, path: str) -> bool:
        return bool(_CACHE.search(path)) or os.path.exists(self._git.top / path / _CARGO_MARKER)

    def _sweep(self, *, keep_environment: bool) -> None:
        """Remove what the last gate left. If its commit did not land, the environment stays only if it is unchanged."""
        top, has_landed, before = self._git.top, self.tree in self._landed, self._fingerprint
        is_changed = self._take_fingerprint() != before
        has_failed = self._setup and not self._setup.green
        if not keep_environment or (not has_landed and (is_changed or has_failed)):
            self._environment, self.had_leftovers = None, False
        for folder in () if has_landed else self._caches:
            worktree.delete(top / folder)
        self.had_leftovers |= self._environment is not None and bool(self._setup or is_changed or self._caches)
        for path in (path for path in self._outside_git(self._left) if not self._is_environment(path)):
            is_installed = path.endswith("node_modules/") or os.path.exists(top / path / "pyvenv.cfg")
            if self._is_cache(path):
                self.had_leftovers = True
            elif is_installed and has_landed and self._environment is not None:  # by the gate itself, as `uv run` does
                self._environment.add(path)
                self.had_leftovers = True
                self._take_fingerprint()
            else:
                worktree.delete(top / path)
        if self._submodules:
            self._git.run("submodule", "--quiet", "foreach", "--recursive", "git reset --quiet --hard")
        if not all(os.path.lexists(top / path) for path in self._environment or ()):
            self._left = None
            self._sweep(keep_environment=False)

    def _take_fingerprint(self) -> int:
        """Note a value that changes with any file of the environment, and the caches that it leaves out."""

        def is_cache(folder: str) -> bool:
            self._caches += [folder] if _CACHE_IN_ENVIRONMENT.search(folder) else []
            return folder in self._caches or folder.endswith("/__pycache__/")

        top, self._caches = self._git.top, []
        files = (file for path in self._environment or () for file in files_under(top, path, skip=is_cache))
        self._fingerprint = hash(frozenset((f, (s := os.lstat(f"{top}/{f}")).st_size, s.st_mtime_ns) for f in files))
        return self._fingerprint
