"""Choosing the sandbox for a run."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vralphy.engines.base import CliEngine
from vralphy.engines.protocol import Engine
from vralphy.errors import Stop
from vralphy.process import sandbox
from vralphy.process.sandbox import Sandbox
from vralphy.project.config import Config
from vralphy.project.layout import Project
from vralphy.repo.git import environment


@dataclass(frozen=True)
class SandboxChoice:
    is_on: bool = False
    unavailable: str | None = None  # why, where a sandbox was welcome but cannot be had
    granted: tuple[str, ...] = ()

    @classmethod
    def choose(cls, config: Config) -> "SandboxChoice":
        if config.sandbox is False:
            return cls()
        if (reason := sandbox.unavailable_reason()) and config.sandbox:
            raise Stop(f"the sandbox is required, but {reason}; fix that or use --no-sandbox")
        return cls(not reason, reason, config.sandbox_writable)

    def wrapper(self, project: Project, engine: Engine | None = None, frozen: Iterable[Path] = ()) -> list[str]:
        """The arguments to put before a command that works in this project's work tree."""
        if not self.is_on:
            return []
        git = project.git
        (git.common / "hooks").mkdir(exist_ok=True)  # what does not exist cannot be made read-only
        guarded = [git.hooks, git.common / "hooks", git.common / "config", git.state, git.dir / "config.worktree"]
        guarded += [*git.common.glob("modules/*/config"), *git.common.glob("modules/*/hooks")]
        guarded += [git.top / ".git"] if (git.top / ".git").is_file() else []
        granted = ((project.home or project).root / Path(path).expanduser() for path in self.granted)
        state = engine.state_paths(environment()) if isinstance(engine, CliEngine) else []
        for path in state:
            if not path.suffix:
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Sandbox((git.top, git.common), tuple(guarded), tuple(granted)).wrapper(state, frozen)
