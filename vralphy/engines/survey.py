"""Which engines are ready for use, found without a model call."""

from dataclasses import dataclass
from pathlib import Path

import anyio

from vralphy.engines import registry
from vralphy.errors import Stop
from vralphy.repo.git import environment
from vralphy.settings.config import Config

_FAILS_TO_START = "it fails to start"


@dataclass
class EngineState:
    """What a check has found out about one engine. `cure` tells the user how to make it usable."""

    name: str
    installed: bool = False
    version: str | None = None
    logged_in: bool | None = None
    cure: str = ""

    def describe(self) -> str:
        if self.cure.startswith(_FAILS_TO_START):
            return self.cure
        login = {True: "logged in", False: "not logged in", None: ""}[self.logged_in]
        facts = [self.version or "installed", login] if self.installed else ["not installed"]
        summary = ", ".join(filter(None, facts))
        return "; ".join(filter(None, (summary, self.cure)))


async def check_engine(state: EngineState, config: Config, root: Path) -> None:
    try:
        engine = registry.load(state.name, config, root)
    except Stop as error:
        state.cure = str(error)
        return
    traits = engine.traits
    state.installed = await engine.is_available()
    env = environment() | {**engine.settings.env}
    install = f"run: {traits.install}" if traits.install else f"{engine.command()} was not found"
    if not state.installed:
        state.cure = install
        return
    try:
        state.version = await engine.version(env)
    except Stop as error:
        state.installed = False
        state.cure = f"{error}; {install}"
        return
    try:
        state.logged_in = await engine.logged_in(env)
    except Stop as error:
        state.cure = str(error)
    if state.logged_in is False:
        state.cure = f"run: {traits.login}" if traits.login else "log in with its own command"


async def check_engines(config: Config, root: Path) -> list[EngineState]:
    states = [EngineState(name) for name in registry.names(config)]
    async with anyio.create_task_group() as group:
        for state in states:
            group.start_soon(check_engine, state, config, root)
    return states
