"""An engine as vralphy sees it: the public protocol, and capabilities that each have a default."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from vralphy.engines.protocol import Chunk, Engine, ExecuteOptions, ToolCall
from vralphy.project.config import EngineConfig


@dataclass(frozen=True)
class Traits:
    """Facts about an engine that the protocol does not need, but messages and the sandbox do."""

    model: str | None = None
    executor: str | None = None
    reports_tokens: bool = False
    reports_cost: bool = False
    reports_quota: bool = False
    may_report: bool = False  # tokens, cost or quota, though that is not known
    install: str = ""
    login: str = ""
    billed_keys: tuple[str, ...] = ()  # API key variables that override a subscription login
    denies_tools: bool = False
    reads_only: bool = False  # the CLI enforces read-only mode without vralphy's sandbox
    skills_dirs: tuple[str, ...] = (".agents/skills",)  # the project's own folder first
    agents_dirs: tuple[str, ...] = (".agents",)
    confinement: str = "nothing is confined"
    sets_effort: bool = False
    caveat: str = ""  # what the user must know before a run


@dataclass(frozen=True)
class Denial(ToolCall):
    """A tool call that was refused permission."""


class Adapter(Engine):
    traits = Traits()

    def __init__(self, settings: EngineConfig) -> None:
        self.settings = settings

    def environment(self, options: ExecuteOptions) -> dict[str, str]:
        """The whole environment for a call."""
        return {**options.env, **self.settings.env}

    def state_paths(self, env: Mapping[str, str]) -> list[Path]:
        """Where the engine keeps its own state. A path with a suffix is a file; any other is a folder."""
        return []

    async def version(self, env: Mapping[str, str]) -> str | None:
        """None if unknown. Raises Stop if the program is there, but fails to start."""
        return None

    async def logged_in(self, env: Mapping[str, str]) -> bool | None:
        """Whether it has credentials, which may still be stale. None if unknown. Raises Stop as `version` does."""
        return None

    async def prepare(self, env: Mapping[str, str], *, must_confine: bool) -> str:
        """Before a run without vralphy's sandbox. Gives the reason, with its cure, if no call could work here."""
        return ""

    async def warm_up(self, env: Mapping[str, str]) -> None:
        """One-time setup that parallel calls would otherwise race to do."""


class Plugin(Adapter):
    """An engine from another package."""

    traits = Traits(may_report=True)

    def __init__(self, engine: Engine, settings: EngineConfig) -> None:
        super().__init__(settings)
        self._engine, self.name = engine, engine.name

    def execute(self, prompt: str, options: ExecuteOptions) -> AbstractAsyncContextManager[AsyncIterator[Chunk]]:
        return self._engine.execute(prompt, replace(options, env=self.environment(options)))

    async def is_available(self) -> bool:
        return await self._engine.is_available()

    def flags(self, options: ExecuteOptions) -> list[str]:
        return self._engine.flags(options)

    def supports_interactive(self) -> bool:
        return self._engine.supports_interactive()

    def command(self) -> str:
        return self._engine.command()
