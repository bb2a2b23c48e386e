"""Loading the settings. A flag beats a variable, which beats the project's file, which beats the user's."""

import difflib
import os
import re
import tomllib
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from vralphy.errors import BadFile, Exit, Stop
from vralphy.files import BOM, read_exact, read_raw, read_text, write_file
from vralphy.paths import CONFIG, PLAN
from vralphy.settings.config import ENGINE_PARSERS, PARSERS, SECTIONS, Config
from vralphy.settings.values import Parser, Typed

_ENGINE_KEY = re.compile(rf"engines\.(.+)\.({'|'.join(ENGINE_PARSERS)})")


def user_file() -> Path:
    return platformdirs.user_config_path("vralphy") / "config.toml"


def from_environment() -> dict[str, Any]:
    """The settings from variables, by dotted key: VRALPHY_GATE_TEST sets `gate.test`."""
    variables = {key: f"VRALPHY_{key.upper().replace('.', '_')}" for key in PARSERS}
    return {
        key: _parse_typed(key, value, name, Exit.ERROR)
        for key, name in variables.items()
        if (value := os.environ.get(name))
    }


def load(root: Path | None, flags: Mapping[str, str], *, without: Container[str] = ()) -> Config:
    """Merge the settings from all sources.

    `flags` maps dotted keys to values as they were typed. The keys in `without` are ignored in the project's file.
    This checks no approval, so a command that acts on the settings uses `approval.load`.
    """
    in_file = read_file(root / CONFIG) if root else {}
    from_project = {key: value for key, value in in_file.items() if key not in without}
    from_flags = {key: _parse_typed(key, value, key, Exit.USAGE) for key, value in flags.items()}
    values: dict[str, Any] = {}
    for layer in (read_file(user_file()), from_project, from_environment(), from_flags):
        if "engine" in values and layer.get("engine", values["engine"]) != values["engine"]:
            # Models chosen along with one engine mean nothing to another.
            values = {key: v for key, v in values.items() if key not in ("model", "executor")}
        for key, value in layer.items():
            name, _, last = key.rpartition(".")
            if last == "env":
                layer[key] = values.get(key, {}) | value
            elif other := {"command": "acp", "acp": "command"}.get(last):
                # An engine has `command` or `acp`, so setting one replaces the other from a lower layer.
                values.pop(f"{name}.{other}", None)
        values |= layer
    return msgspec.convert(_nested(values), Config)


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into tables. An engine's name may hold dots of its own."""
    top: dict[str, Any] = {}
    for key, value in values.items():
        engine = _ENGINE_KEY.fullmatch(key)
        *tables, name = ("engines", *engine.groups()) if engine else key.split(".")
        table = top
        for inner in tables:
            table = table.setdefault(inner, {})
        table[name] = value
    return top


def plan_file(root: Path) -> str:
    """The plan's path. The settings are loaded only if they name it, so that `restore` works when they are broken."""
    is_set = any("plan_file" in (read_raw(file) or "") for file in (user_file(), root / CONFIG))
    if is_set or os.environ.get("VRALPHY_PLAN_FILE"):
        return load(root, {}).plan_file
    return PLAN


def _parse_typed(key: str, value: str, source: str, code: int) -> Any:
    try:
        return PARSERS[key](Typed(value))
    except ValueError as error:
        raise Stop(f"{source}: {error}", code) from None


def read_file(path: Path) -> dict[str, Any]:
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> dict[str, Any]:
    """A file's settings, by dotted key."""
    try:
        entries = list(_flatten(tomllib.loads(text), ""))
        repr(entries)  # a value too deep to show in an error message raises RecursionError here, where it is caught
    except RecursionError:
        raise BadFile(path, None, "is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        number = int(line[1]) if line else text.rstrip().count("\n") + 1
        raise BadFile(path, number, f"is not valid TOML: {error}") from None
    values = {}
    for key, value in entries:
        try:
            values[key] = _parser_for(key)(value)
            table = key.rpartition(".")[0]
            if f"{table}.command" in values and f"{table}.acp" in values:
                raise ValueError("an engine has `command` or `acp`, not both")
        except ValueError as error:
            raise BadFile(path, _line_of(key, text), f"{key}: {error}") from None
    return values


def _parser_for(key: str) -> Parser:
    if key in PARSERS:
        return PARSERS[key]
    if found := _ENGINE_KEY.fullmatch(key):
        return ENGINE_PARSERS[found[2]]
    if key == "engines" or f"{key}." in SECTIONS:
        raise ValueError(f"expected a [{key}] table")
    name = key.rpartition(".")[2].lower()
    keys = [*PARSERS, *(f"engines.NAME.{own}" for own in ENGINE_PARSERS)]
    close = [known for known in keys if known.rpartition(".")[2] == name] or difflib.get_close_matches(key, keys, 1)
    if close:
        raise ValueError(f"unknown key; did you mean {close[0]}?")
    raise ValueError("unknown key")


def _flatten(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = prefix + name
        is_setting = key in PARSERS or _ENGINE_KEY.fullmatch(key)
        if isinstance(value, dict) and not is_setting and (value or f"{key}." in SECTIONS):
            yield from _flatten(value, f"{key}.")
        elif (key, value) != ("engines", {}):
            yield key, value


def _line_of(key: str, text: str) -> int | None:
    """The number of the line that sets a dotted key, for an error message. tomllib does not keep positions."""
    section = ""
    for number, line in enumerate(text.split("\n"), 1):
        name = re.sub(r"[\s\"']", "", re.split("[=#]", line)[0])
        if name.startswith("["):
            section = name.strip("[]") + "."
            name = ""
        if f"{key}.".startswith(f"{section}{name}.") or f"{key}." == section:
            return number
    return None


def pin(root: Path, table: str, values: Mapping[str, object]) -> None:
    """Write values into config.toml, keeping its comments and layout."""
    import tomlkit  # slow to import

    document = tomlkit.parse(read_exact(root / CONFIG).removeprefix(BOM))
    document.setdefault(table, tomlkit.table()).update(values)
    write_file(root / CONFIG, tomlkit.dumps(document))
