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
    sandbox: Sandbox | None = None
    obstacle: str | None = None  # set where a sandbox was welcome but cannot be had

    @classmethod
    def choose(cls, project: Project, config: Config) -> "SandboxChoice":
        if config.sandbox is False:
            return cls()
        if obstacle := sandbox.obstacle():
            if config.sandbox:
                raise Stop(f"the sandbox is required, but {obstacle}; fix that or use --no-sandbox")
            return cls(None, obstacle)
        return cls._around(project, config)

    def moved_to(self, project: Project, config: Config) -> "SandboxChoice":
        return self._around(project, config) if self.sandbox else self

    @classmethod
    def _around(cls, project: Project, config: Config) -> "SandboxChoice":
        git = project.git
        guarded = [git.hooks, git.common / "hooks", git.common / "config", git.state]
        guarded += [git.dir / "config.worktree", *git.common.glob("modules/*/config")]
        guarded += git.common.glob("modules/*/hooks")
        guarded += [git.top / ".git"] if (git.top / ".git").is_file() else []
        granted = ((project.home or project).root / Path(path).expanduser() for path in config.sandbox_writable)
        return cls(Sandbox((git.top, git.common), tuple(guarded), tuple(granted)))

    def prepare(self, project: Project) -> None:
        """What does not exist cannot be made read-only."""
        if self.sandbox:
            (project.git.common / "hooks").mkdir(exist_ok=True)

    def wrapper(self, engine: Engine | None = None, frozen: Iterable[Path] = ()) -> list[str]:
        if not self.sandbox:
            return []
        state = engine.state_paths(environment()) if isinstance(engine, CliEngine) else []
        for path in state:
            if not path.suffix:
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.sandbox.wrapper(state, frozen)
