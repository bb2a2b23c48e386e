"""Finding engines: configured, built in, or from another package.

A new built-in engine is a subclass of `CliEngine` in `BUILT_IN`. Its login files also belong in `sandbox/home.py`, and
its local settings in `checkouts/provision.py`.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from vralphy.engines.acp.profiles import Copilot, Gemini, OtherAgent, Qwen
from vralphy.engines.adapter import Adapter, Plugin
from vralphy.engines.base import CliEngine
from vralphy.engines.claude import Claude
from vralphy.engines.codex import Codex
from vralphy.engines.command import CommandEngine
from vralphy.engines.opencode import OpenCode
from vralphy.errors import Exit, Stop
from vralphy.settings.config import Config, EngineConfig

ENTRY_POINT_GROUP = "vralphy.engines"
BUILT_IN: dict[str, type[CliEngine]] = {e.name: e for e in (Claude, OpenCode, Codex, Gemini, Copilot, Qwen)}
BUILT_IN_TRAITS = [(name, engine.traits) for name, engine in BUILT_IN.items()]


def names(config: Config) -> list[str]:
    from importlib.metadata import entry_points  # slow to import

    return list(dict.fromkeys([*BUILT_IN, *config.engines, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def load(name: str, config: Config, root: Path) -> Adapter:
    settings = config.engines.get(name, EngineConfig())
    if settings.command or settings.acp:
        return _configured(name, settings, root)
    if name in BUILT_IN:
        return BUILT_IN[name](settings)
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
        if settings.args:
            raise Stop(f"the engine {name} is from another package, and takes no `args`", Exit.NO_ENGINE)
        try:
            return Plugin(entry_point.load()(), settings)
        except Exception as error:  # a plugin may raise anything
            raise Stop(f"the engine {name} failed to load: {error!r}", Exit.NO_ENGINE) from None
    if name in config.engines:
        raise Stop(f"[engines.{name}] names no built-in engine, so it needs `command` or `acp`", Exit.NO_ENGINE)
    raise Stop(f"there is no engine {name}; choose from {', '.join(names(config))}", Exit.NO_ENGINE)


def _configured(name: str, settings: EngineConfig, root: Path) -> Adapter:
    """The engine for a `command` or `acp` setting."""
    program = (settings.command or settings.acp)[0]
    built_in = BUILT_IN.get(Path(program).name)
    same_program = built_in(EngineConfig()) if built_in else None
    engine_type = OtherAgent if settings.acp else CommandEngine
    engine = engine_type(name, settings, root, same_program)
    if name in BUILT_IN:
        key = "command" if settings.command else "acp"
        caveat = f"`{key}` under [engines.{name}] replaces the built-in adapter, and with it what vralphy knows of "
        caveat += f"{name}'s limits, tokens and read-only mode; `args` and `env` would keep it"
        engine.traits = replace(engine.traits, caveat=caveat)
    return engine


def chosen_name(config: Config) -> str:
    """The configured engine, else the first installed built-in, else the first built-in."""
    return config.engine or next(filter(shutil.which, BUILT_IN), next(iter(BUILT_IN)))
