"""Finding engines: configured, built in, or from another package."""

import shutil
from pathlib import Path

from vralphy.engines.base import CliEngine, Traits
from vralphy.engines.claude import Claude
from vralphy.engines.codex import Codex
from vralphy.engines.command import CommandEngine
from vralphy.engines.opencode import OpenCode
from vralphy.engines.protocol import Engine
from vralphy.errors import Exit, Stop
from vralphy.project.config import Config

ENTRY_POINT_GROUP = "vralphy.engines"
BUILT_IN: dict[str, type[CliEngine]] = {"claude": Claude, "opencode": OpenCode, "codex": Codex}
BUILT_IN_TRAITS = [(name, engine.traits) for name, engine in BUILT_IN.items()]


def names(config: Config) -> list[str]:
    from importlib.metadata import entry_points  # slow to import

    return list(dict.fromkeys([*BUILT_IN, *config.engines, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def load(name: str, config: Config, root: Path) -> Engine:
    if name in config.engines:
        return CommandEngine(name, config.engines[name], root)
    if name in BUILT_IN:
        return BUILT_IN[name]()
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            engine: Engine = entry_point.load()()
        except Exception as error:  # another package's code
            raise Stop(f"the engine {name} failed to load: {error!r}", Exit.NO_ENGINE) from None
        return engine
    raise Stop(f"there is no engine {name}; choose from {', '.join(names(config))}", Exit.NO_ENGINE)


def chosen_name(config: Config) -> str:
    """The configured engine, else the first installed built-in, else the first built-in."""
    return config.engine or next(filter(shutil.which, BUILT_IN), next(iter(BUILT_IN)))


def traits_of(engine: Engine) -> Traits:
    return engine.traits if isinstance(engine, CliEngine) else Traits()
