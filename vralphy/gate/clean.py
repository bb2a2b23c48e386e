"""The clean checkout: one commit's files, the project's environment, and nothing else."""

import os
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from vralphy.errors import Stop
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
# A set-up that makes these builds the project, so it has to run for every commit.
_BUILD_OUTPUT = re.compile(r"(^|/)(dist|build|out|lib|_build|generated)/$|\.(so|pyd|dylib|node)$")


class CleanCheckout:
    """Reused from one commit to the next. Paths here end in "/" if they are folders."""

    is_clean = True

    def __init__(self, project: Project, source: Project, inputs: Iterable[str] = ()) -> None:
        """`inputs` are the files of vralphy's own that git ignores: the gate's script may be among them."""
        self.project, self._git, self._source, self._inputs = project, project.git, source, list(inputs)
        redirect_variables(project, source)
        self._is_swept, self._setup_builds, self._had_leftovers = True, False, False
        self._setup: CommandResult | None = None
        self._environment_for: str | None = None  # the last tree, whose manifests it follows
        self._environment: set[str] = set()
        self._fingerprint = self._take_fingerprint()
        self._found: tuple[set[str], bool] | None = None  # what the last gate left outside git, and if it was green

    @asynccontextmanager
    async def at(self, spec: JudgeSpec, runner: Runner) -> AsyncIterator[CommandResult | None]:
        git = self._git
        if self._environment_for and provision.dependency_files(
            self._source.git.diff(self._environment_for, spec.tree)
        ):
            self._drop_environment()
        if not self._is_swept:  # the last gate was cut short, or the environment has just been dropped
            self._sweep(self._outside_git(), green=False)
        if (git.dir / "HEAD").read_bytes().startswith(b"ref:"):  # or the reset would move that branch
            git.run("update-ref", "--no-deref", "HEAD", spec.commit)
        git.run("reset", "--quiet", "--hard", spec.commit)
        self._is_swept, self._found = False, None
        if not self._environment_for:
            await self._provide(spec, runner)
        elif self._setup_builds:
            self._setup = await runner.run(self.project, "setup", spec.settings.threads.setup)
        self._environment_for = spec.tree
        yield self._setup
        if self._found:
            self._sweep(*self._found)

    async def _provide(self, spec: JudgeSpec, runner: Runner) -> None:
        project, threads, caches = self.project, spec.settings.threads, self._outside_git()
        patterns = *threads.copy, *provision.patterns_for(project, self._inputs)
        try:
            await provision.copy_into(project, self._source, patterns, spec.settings.gate.timeout)
            copied = self._outside_git()
            self._setup = await runner.run(project, "setup", threads.setup) if threads.setup else None
            commands = (command for _, command in spec.commands)
            await PythonImports(project, commands).isolate(has_setup=bool(threads.setup))
        except Stop as problem:
            raise Unfit(str(problem)) from None
        made = {path for path in self._outside_git() - copied if not self._is_cache(path) and "__pycache__" not in path}
        self._setup_builds = any(map(_BUILD_OUTPUT.search, made))
        self._environment = (copied - caches) | {path for path in made if not _BUILD_OUTPUT.search(path)}
        unknown = (path for path in made & self._environment if not kinds.is_by_product(self._git.top, path))
        self._had_leftovers |= not all(map(kinds.is_lock_file, unknown))  # they may be built from the code
        self._fingerprint = self._take_fingerprint()

    def written(self, *, green: bool) -> dict[str, Change]:
        if not self.is_intact:
            return {}
        listed = self._git.paths("ls-files", "-z", "-t", "--others", "--directory", "--modified")
        self._found = (outside := {row[2:] for row in listed if row[0] == "?"}), green
        new = (p for p in outside if not (self._is_environment(p) or kinds.is_by_product(self._git.top, p)))
        if len(listed) == len(outside) and not any(new):
            return {}
        return {p: change for p, change in scan(self._git).changes.items() if not self._is_environment(p)}

    @property
    def is_intact(self) -> bool:
        """False if a gate has removed `.git`: git would then act on whatever repository lies above."""
        return worktree.exists(self._git.top)

    def had_leftovers(self) -> bool:
        """Whether a gate here may have seen something that an earlier one built."""
        return self._had_leftovers or self._fingerprint != self._take_fingerprint()

    def _outside_git(self) -> set[str]:
        return set(self._git.paths("ls-files", "-z", "--others", "--directory"))

    def _is_environment(self, path: str) -> bool:
        folders = (path[: at + 1] for at, letter in enumerate(path) if letter == "/")
        return path in self._environment or not self._environment.isdisjoint(folders)

    def _is_cache(self, path: str) -> bool:
        return bool(_CACHE.search(path)) or os.path.exists(self._git.top / path / _CARGO_MARKER)

    def _sweep(self, outside: set[str], green: bool) -> None:
        """Remove what a gate has left. After a red one the environment stays only if it is as it was made."""
        top = self._git.top
        has_failed = self._setup and not self._setup.green
        if self._environment_for and not green and (has_failed or self._fingerprint != self._take_fingerprint()):
            self._had_leftovers = True
            self._drop_environment()
        for path in (path for path in outside if not self._is_environment(path)):
            if self._is_cache(path):
                self._had_leftovers = True
            elif green and (path.endswith("node_modules/") or os.path.exists(top / path / "pyvenv.cfg")):
                self._environment.add(path)  # the gate installs for itself, as `uv run` does
                self._had_leftovers, self._fingerprint = True, self._take_fingerprint()
            else:
                worktree.delete(top / path)
        self._is_swept = True
        if not all(os.path.lexists(top / path) for path in self._environment):
            self._drop_environment()

    def _drop_environment(self) -> None:
        self._environment_for, self._environment, self._is_swept = None, set(), False
        self._fingerprint = self._take_fingerprint()

    def _take_fingerprint(self) -> int:
        """A value that changes with any file of the environment, its caches aside."""

        def is_cache(folder: str) -> bool:
            self._had_leftovers |= (found := bool(_CACHE_IN_ENVIRONMENT.search(folder)))
            return found or folder.endswith("/__pycache__/")

        top = self._git.top
        files = (file for path in self._environment for file in files_under(top, path, skip=is_cache))
        return hash(frozenset((file, (s := os.lstat(f"{top}/{file}")).st_size, s.st_mtime_ns) for file in files))
