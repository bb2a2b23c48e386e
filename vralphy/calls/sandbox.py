"""Choosing the sandbox for a run."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vralphy.engines.adapter import Adapter
from vralphy.errors import Stop
from vralphy.files import data_folder
from vralphy.process import caches, refusals, sandbox
from vralphy.process.sandbox import Sandbox
from vralphy.project.config import Config
from vralphy.project.layout import CONFIG, Project
from vralphy.repo.git import environment
from vralphy.workspace.checkout import TOOLS


def local_keys() -> Path:
    """Where each `--cluster local` keeps its keys while it runs."""
    return data_folder() / "keys"


@dataclass(frozen=True)
class SandboxChoice:
    is_on: bool = False
    unavailable: str | None = None  # why, where a sandbox was welcome but cannot be had
    granted: tuple[str, ...] = ()
    hidden: tuple[Path, ...] = ()

    @classmethod
    def choose(cls, config: Config) -> "SandboxChoice":
        if config.sandbox is False:
            return cls()
        if (reason := sandbox.unavailable_reason()) and config.sandbox:
            raise Stop(f"the sandbox is required, but {reason}; fix that or use --no-sandbox")
        with suppress(OSError):  # what does not exist cannot be hidden
            local_keys().mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(not reason, reason, config.sandbox_writable, (local_keys(), *config.cluster.key_files))

    def wrapper(self, project: Project, engine: Adapter | None = None, frozen: Iterable[Path] = ()) -> list[str]:
        """The arguments to put before a command that works in this private checkout."""
        if not self.is_on:
            return []
        git = project.git
        state = engine.state_paths(environment() | {**engine.settings.env}) if engine else []
        for path in state:
            if not (path.suffix or path.exists()):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
        env = caches.pnpm_store(project.root, git.top)
        (tools := git.top.parent / TOOLS).mkdir(exist_ok=True)
        # The user's checkout is named, since it may lie in a folder that is writable, such as /tmp.
        users = (project.home.git.top, git.common) if project.home else ()
        confined = Sandbox(
            writable=(git.top, tools),
            read_only=(*users, git.top.parent),
            granted=self._granted(project),
            env=env,
            hidden=self.hidden,
        )
        return confined.wrapper(state, frozen)

    def _granted(self, project: Project) -> tuple[Path, ...]:
        return tuple((project.home or project).root / os.path.expanduser(path) for path in self.granted)

    def refusal(self, project: Project, output: str) -> str:
        """What the sandbox has refused a command that failed with this output, and the cure; or nothing."""
        if not self.is_on:
            return ""
        if refusals.needs_namespace(output):
            return f"the sandbox allows no other sandbox or container inside it; set sandbox = false in {CONFIG}"
        paths = sorted(refusals.refused_paths(output, (project.git.top, *self._granted(project))))
        if not paths:
            cure = f"add the folder that it writes to to sandbox_writable in {CONFIG}"
            return f"the sandbox has probably refused it a write; {cure}" * refusals.hides_path(output)
        home = Path.home().resolve()
        names = (f"~/{path.relative_to(home)}" if path.is_relative_to(home) else str(path) for path in paths)
        listed = ", ".join(json.dumps(name, ensure_ascii=False) for name in names)
        create = "" if all(path.exists() for path in paths) else "create that and "
        return f"the sandbox keeps it from {listed}; {create}add it to sandbox_writable in {CONFIG}"
