"""An engine as vralphy sees it: the public protocol, and capabilities that each have a default."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from vralphy.engines.access import State, access_for, choices_of, clouds_in_use
from vralphy.engines.protocol import Chunk, Engine, ExecuteOptions, ToolCall
from vralphy.sandbox.rules import Access
from vralphy.settings.config import EngineConfig


@dataclass(frozen=True)
class Traits:
    """Facts about an engine that the protocol does not need, but messages and the sandbox do."""

    model: str | None = None
    executor: str | None = None
    reports_tokens: bool = False
    reports_cost: bool = False
    reports_quota: bool = False
    is_reporting_unknown: bool = False  # it is not known whether the engine reports tokens, cost or quota
    install: str = ""  # the command that installs it; only built-in engines have one
    login: str = ""  # the command that logs in
    billed_keys: tuple[str, ...] = ()  # API key variables that override a subscription login
    variables: tuple[str, ...] = ()  # the environment variables that its login needs, with * for any text
    priced_as: str = ""  # the most expensive model that it may pick by itself
    denies_tools: bool = False
    reads_only: bool = False  # the CLI enforces read-only mode without vralphy's sandbox
    skills_dirs: tuple[str, ...] = (".agents/skills",)  # the project's own folder first
    agents_dirs: tuple[str, ...] = (".agents",)
    sets_effort: bool = False
    caveat: str = ""  # what the user must know before a run


@dataclass(frozen=True)
class Denial(ToolCall):
    """A tool call that was refused permission."""


class Adapter(Engine):
    """The base of all engines inside vralphy. A subclass overrides what it knows about its CLI."""

    traits = Traits()

    def __init__(self, settings: EngineConfig) -> None:
        self.settings = settings

    def environment(self, options: ExecuteOptions) -> dict[str, str]:
        """The whole environment for a call."""
        return {**options.env, **self.settings.env}

    def state(self, env: Mapping[str, str]) -> State:
        return State()

    def access(self, env: Mapping[str, str], model: str | None) -> Access:
        """What the engine needs in the sandbox, for a call with this environment."""
        state = self.state(env)
        traits = self.traits
        shared = (os.path.expanduser(name) for name in (*traits.skills_dirs, *traits.agents_dirs) if name[0] == "~")
        state = replace(state, readable=(*state.readable, *map(Path, shared)))
        return access_for(state, traits.variables, env, model)

    def billed(self, env: Mapping[str, str], model: str | None) -> list[str]:
        """The signs that the engine's calls are paid for one by one, and not by a subscription."""
        clouds = clouds_in_use(choices_of(self.state(env), self.traits.variables, env, model))
        of_providers = re.findall(r"""(?im)^[^#\n]*env_?key["']?\s*[=:]\s*["'](\w+)""", self.state(env).text)
        keys = [f"{key} is set" for key in dict.fromkeys((*self.traits.billed_keys, *of_providers)) if env.get(key)]
        stored = ["an API key is stored"] if self.has_stored_key(env) else []
        return [*keys, *stored, *(f"{words.rpartition('|')[2].title()} is chosen" for words in clouds)]

    def has_stored_key(self, env: Mapping[str, str]) -> bool:
        return False

    def own_model(self, env: Mapping[str, str]) -> str | None:
        """The model that the engine's own variables or settings choose."""
        in_settings = re.search(
            r"""(?m)(?:^model\s*=|"model"\s*:(?:\s*\{\s*"name"\s*:)?)\s*["']([^"']+)""", self.state(env).text
        )
        return env.get(f"{self.name.upper()}_MODEL") or (in_settings[1] if in_settings else None)

    async def version(self, env: Mapping[str, str]) -> str | None:
        """The CLI's version, or None if unknown. Raises Stop if the program is there, but fails to start."""
        return None

    async def logged_in(self, env: Mapping[str, str]) -> bool | None:
        """Whether it has credentials, which may still be stale. None if unknown. Raises Stop as `version` does."""
        return None

    async def prepare_unconfined(self, env: Mapping[str, str]) -> None:
        """Called before a run without vralphy's sandbox, so that an engine can check its own."""

    async def warm_up(self, env: Mapping[str, str]) -> None:
        """One-time setup that parallel calls would otherwise race to do."""


class Plugin(Adapter):
    """An engine from another package."""

    traits = Traits(is_reporting_unknown=True)

    def __init__(self, engine: Engine, settings: EngineConfig) -> None:
        super().__init__(settings)
        self._engine = engine
        self.name = engine.name

    def execute(self, prompt: str, options: ExecuteOptions) -> AbstractAsyncContextManager[AsyncIterator[Chunk]]:
        return self._engine.execute(prompt, replace(options, env=self.environment(options)))

    async def is_available(self) -> bool:
        return await self._engine.is_available()

    def flags(self, options: ExecuteOptions) -> list[str]:
        return self._engine.flags(options)

    def state(self, env: Mapping[str, str]) -> State:
        return State.of_program(self.command())

    def supports_interactive(self) -> bool:
        return self._engine.supports_interactive()

    def command(self) -> str:
        return self._engine.command()
