"""Settings. Precedence: flag, VRALPHY_<KEY> variable, project file, user file, default."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import platformdirs

from vralphy import units
from vralphy.errors import BadFile, Exit, Stop
from vralphy.files import BOM, read_exact, read_raw, read_text, write_file
from vralphy.project.layout import CONFIG, FOLDER, PLAN

Parser = Callable[[Any], Any]
GATE_ORDER = ("build", "lint", "test")
PLACEHOLDER = re.compile(r"\$?\{\{? *(\w+) *\}?\}")
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class Typed(str):
    """Text from a flag or a variable, which may stand for a value of any type."""


def _text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"expected text in quotes, got {value!r}")
    return str(value).strip()


def _texts(value: Any) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, Typed) else value
    if not isinstance(items, list):
        raise ValueError(f'expected a list such as ["a", "b"], got {value!r}')
    return tuple(map(_text, items))


def _globs(value: Any) -> tuple[str, ...]:
    globs = tuple(glob.removeprefix("./") for glob in _texts(value))
    matcher(globs)
    return globs


def boolean(value: Any) -> bool:
    value = _BOOLEANS.get(value.lower(), value) if isinstance(value, Typed) else value
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, got {value!r}")
    return value


def _auto(value: Any) -> bool | None:
    try:
        return None if str(value).lower() == "auto" else boolean(value)
    except ValueError:
        raise ValueError(f'expected "auto", true or false, got {value!r}') from None


def _one_of(*words: str) -> Parser:
    def parse(value: Any) -> str:
        if str(value).lower() not in words:
            raise ValueError(f"expected {' or '.join(map(repr, words))}, got {value!r}".replace("'", '"'))
        return str(value).lower()

    return parse


def _whole(least: int) -> Parser:
    def parse(value: Any) -> int:
        value = int(value) if isinstance(value, Typed) and value.isdecimal() else value
        if type(value) is not int or value < least:
            raise ValueError(f"expected a whole number, {least} or more, got {value!r}")
        return value

    return parse


def _jobs(value: Any) -> int | None:
    try:
        return None if str(value).lower() == "auto" else int(_whole(1)(value))
    except ValueError:
        raise ValueError(f'expected "auto" or a whole number, 1 or more, got {value!r}') from None


def _setting(default: Any, parse: Parser) -> Any:
    return field(default=default, metadata={"parse": parse})


def _measure(default: float | None, parse: Callable[[str], float]) -> Any:
    return _setting(default, lambda value: parse(str(value)))


@dataclass(frozen=True)
class GateConfig:
    build: str = _setting("", _text)
    lint: str = _setting("", _text)
    test: str = _setting("", _text)
    timeout: float = _measure(20 * 60, units.parse_duration)
    retries: int = _setting(0, _whole(0))
    jobs: int | None = _setting(None, _jobs)  # None is "auto"
    protect: tuple[str, ...] = _setting((), _globs)
    exempt: tuple[str, ...] = _setting((), _globs)
    max_file_size: int = _measure(5 * 10**6, units.parse_amount)
    junit: tuple[str, ...] = _setting((), _globs)
    clean: bool | None = _setting(None, _auto)  # None is "auto"
    generated: tuple[str, ...] = _setting((), _globs)
    proof: str = _setting("review", _one_of("review", "tests", "report", "require"))

    @property
    def commands(self) -> dict[str, str]:
        return {name: command for name in GATE_ORDER if (command := getattr(self, name))}


@dataclass(frozen=True)
class Limits:
    attempts: int = _setting(3, _whole(1))
    rounds: int = _setting(5, _whole(1))
    iterations: int = _setting(100, _whole(1))
    time: float = _measure(12 * 3600, units.parse_duration)
    until: int | None = _measure(None, units.parse_time_of_day)
    cost: float | None = _measure(None, units.parse_dollars)
    tokens: int | None = _measure(None, units.parse_amount)
    reserve: float | None = _measure(None, units.parse_share)
    call: float = _measure(3600, units.parse_duration)
    idle: float = _measure(15 * 60, units.parse_duration)
    scenario: float = _measure(5 * 60, units.parse_duration)
    git: float = _measure(5 * 60, units.parse_duration)
    backoff: float = _measure(2, units.parse_duration)


def _side(value: Any) -> str | None:
    """None for off; otherwise the `engine:model` to use, or nothing for the usual one."""
    try:
        return "" if boolean(value) else None
    except ValueError:
        if not isinstance(value, str):
            raise ValueError(f'expected true, false or "engine:model", got {value!r}') from None
        return _text(value)


@dataclass(frozen=True)
class SideCalls:
    recover: str | None = _setting("", _side)
    review: str | None = _setting("", _side)
    accept: str | None = _setting("", _side)
    reflect: str | None = _setting("", _side)
    research: str | None = _setting("", _side)


def _paths(value: Any) -> tuple[str, ...]:
    paths = tuple(path.removeprefix("./").rstrip("/") for path in _texts(value))
    for path in paths:
        if not Path(path).parts or path.startswith(("/", "~")) or ".git" in Path(path).parts or "**" in path:
            raise ValueError(f'expected paths from the project root, such as ".env" or "apps/*/.env", got {path!r}')
    return paths


@dataclass(frozen=True)
class Threads:
    setup: str = _setting("", _text)
    copy: tuple[str, ...] = _setting((), _paths)
    stop_hooks: tuple[str, ...] = _setting((), _texts)
    stop_interval: float = _measure(60, units.parse_duration)


def _subject(value: Any) -> str:
    names = set(PLACEHOLDER.findall(template := _text(value)))
    if "subject" not in names or names - {"subject", "task", "branch", "ticket"} or "\n" in template:
        raise ValueError(
            f"expected one line with {{subject}}, and any of {{task}} {{branch}} {{ticket}}, got {value!r}"
        )
    return template


@dataclass(frozen=True)
class CommitConfig:
    trailers: bool = _setting(True, boolean)
    signoff: bool = _setting(False, boolean)
    subject: str = _setting("{subject}", _subject)


@dataclass(frozen=True)
class Hooks:
    before_task: str = _setting("", _text)
    after_task: str = _setting("", _text)
    timeout: float = _measure(60, units.parse_duration)


def tls_address(value: Any) -> str:
    found = re.fullmatch(r"tls://([\w.-]+|\[[\da-f:.]+\]):(\d{1,5})", address := _text(value).lower().rstrip("/"))
    if not found or int(found[2]) > 65535:
        raise ValueError(f"expected tls://HOST:PORT, got {value!r}")
    return address


def _cluster(value: Any) -> str:
    try:
        return word if (word := _text(value).lower()) in ("", "local") else tls_address(value)
    except ValueError:
        raise ValueError(f'expected "local" or tls://HOST:PORT, got {value!r}') from None


def _folder(value: Any) -> str:
    path = os.path.expanduser(_text(value))
    if path and not (os.path.isabs(path) or isinstance(value, Typed)):
        raise ValueError(f"expected a path that starts with / or ~/, got {value!r}")
    return path and os.path.abspath(path)


def _lease(text: str) -> float:
    if (seconds := units.parse_duration(text)) < 2:
        raise ValueError(f"expected 2s or more, got {text!r}")
    return seconds


@dataclass(frozen=True)
class ClusterConfig:
    address: str = _setting("", _cluster)
    keys: str = _setting("", _folder)
    lease: float = _measure(60, _lease)
    wait: float = _measure(10 * 60, units.parse_duration)

    @property
    def key_files(self) -> tuple[Path, ...]:
        """The authority's certificate, the one that each machine shows, and its key."""
        return tuple(Path(self.keys, name) for name in ("ca.pem", "cert.pem", "key.pem") if self.keys)


def _command(value: Any) -> tuple[str, ...]:
    if not (argv := _texts(value)):
        raise ValueError("expected the program and its arguments")
    return argv


def _variables(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or not all(re.fullmatch(r"[^=\0]+", name) for name in value):
        raise ValueError('expected a table such as { NAME = "value" }')
    if wrong := [name for name, text in value.items() if not isinstance(text, str) or "\0" in text]:
        raise ValueError(f"expected text in quotes for {wrong[0]}")  # without the value, which may be a secret
    return value


def _word(value: Any) -> str:
    if not re.fullmatch(r"\w[\w-]*", word := _text(value)):
        raise ValueError(f'expected one word, such as "high", got {value!r}')
    return word.lower()


@dataclass(frozen=True)
class EngineConfig:
    command: tuple[str, ...] = _setting((), _command)
    acp: tuple[str, ...] = _setting((), _command)
    args: tuple[str, ...] = _setting((), _texts)
    env: Mapping[str, str] = field(default_factory=dict, metadata={"parse": _variables})
    effort: str = _setting("", _word)


def _plan_file(value: Any) -> str:
    path = Path(_text(value))
    is_outside = path.is_absolute() or {"..", ".git", "~", FOLDER} & set(path.parts)
    if is_outside or path.suffix.lower() not in (".md", ".markdown", ".txt"):
        cure = "; for a JSON file, use `vralphy import`" * (path.suffix.lower() == ".json")
        raise ValueError(f'expected a Markdown file in the project, such as "docs/tasks.md", got {value!r}{cure}')
    return str(path)


@dataclass(frozen=True)
class Config:
    plan_file: str = _setting(PLAN, _plan_file)
    engine: str = _setting("", _text)
    model: str = _setting("", _text)
    executor: str = _setting("", _text)
    fallback: tuple[str, ...] = _setting((), _texts)
    escalate: tuple[str, ...] = _setting((), _texts)
    push: bool = _setting(False, boolean)
    sandbox: bool | None = _setting(None, _auto)  # None is "auto", which asks for it too
    sandbox_readable: tuple[str, ...] = _setting((), _texts)
    sandbox_writable: tuple[str, ...] = _setting((), _texts)
    pass_env: tuple[str, ...] = _setting((), _texts)
    keep_awake: bool = _setting(True, boolean)
    notify: str = _setting("", _text)
    notify_urls: tuple[str, ...] = _setting((), _texts)
    gate: GateConfig = GateConfig()
    limits: Limits = Limits()
    side: SideCalls = SideCalls()
    threads: Threads = Threads()
    commit: CommitConfig = CommitConfig()
    hooks: Hooks = Hooks()
    cluster: ClusterConfig = ClusterConfig()
    engines: Mapping[str, EngineConfig] = field(default_factory=dict)


_SECTIONS = {
    "": Config,
    "gate.": GateConfig,
    "limits.": Limits,
    "side.": SideCalls,
    "threads.": Threads,
    "commit.": CommitConfig,
    "hooks.": Hooks,
    "cluster.": ClusterConfig,
}
PARSERS: dict[str, Parser] = {
    prefix + setting.name: setting.metadata["parse"]
    for prefix, section in _SECTIONS.items()
    for setting in fields(section)
    if setting.metadata
}
ENGINE_PARSERS: dict[str, Parser] = {setting.name: setting.metadata["parse"] for setting in fields(EngineConfig)}
_ENGINE_KEY = re.compile(rf"engines\.(.+)\.({'|'.join(ENGINE_PARSERS)})")


def matcher(globs: tuple[str, ...], prefix: str = "") -> Callable[[str], bool]:
    """Tests work-tree paths against gitignore-style globs that start at `prefix`."""
    if not globs:
        return lambda _: False
    import pathspec  # slow to import

    spec = pathspec.GitIgnoreSpec.from_lines(globs)
    return lambda path: path.startswith(prefix) and spec.match_file(path[len(prefix) :])


def user_file() -> Path:
    return platformdirs.user_config_path("vralphy") / "config.toml"


def from_environment() -> dict[str, Any]:
    variables = {key: f"VRALPHY_{key.upper().replace('.', '_')}" for key in PARSERS}
    return {
        key: _parse_typed(key, value, name, Exit.ERROR)
        for key, name in variables.items()
        if (value := os.environ.get(name))
    }


def load(root: Path | None, flags: Mapping[str, str], *, without: Container[str] = ()) -> Config:
    """`flags` maps dotted keys to values as they were typed. The project's file counts `without` these keys.

    A command that acts on the settings uses `approval.load`.
    """
    projects = {key: value for key, value in (read_file(root / CONFIG) if root else {}).items() if key not in without}
    from_flags = {key: _parse_typed(key, value, key, Exit.USAGE) for key, value in flags.items()}
    values: dict[str, Any] = {}
    for layer in (read_file(user_file()), projects, from_environment(), from_flags):
        if "engine" in values and layer.get("engine", values["engine"]) != values["engine"]:
            # Models chosen along with one engine mean nothing to another.
            values = {key: v for key, v in values.items() if key not in ("model", "executor")}
        for key, value in layer.items():
            name, _, last = key.rpartition(".")
            if last == "env":
                layer[key] = values.get(key, {}) | value
            elif other := {"command": "acp", "acp": "command"}.get(last):
                values.pop(f"{name}.{other}", None)
        values |= layer

    def section(prefix: str) -> dict[str, Any]:
        names = {key.removeprefix(prefix): key for key in values if key.startswith(prefix)}
        return {name: values[key] for name, key in names.items() if "." not in name}

    return Config(
        **section(""),
        gate=GateConfig(**section("gate.")),
        limits=Limits(**section("limits.")),
        side=SideCalls(**section("side.")),
        threads=Threads(**section("threads.")),
        commit=CommitConfig(**section("commit.")),
        hooks=Hooks(**section("hooks.")),
        cluster=ClusterConfig(**section("cluster.")),
        engines={m[1]: EngineConfig(**section(f"engines.{m[1]}.")) for m in map(_ENGINE_KEY.fullmatch, values) if m},
    )


def plan_file(root: Path) -> str:
    """Commands such as `restore` must work with broken settings, unless those name the plan."""
    is_set = any("plan_file" in (read_raw(file) or "") for file in (user_file(), root / CONFIG))
    return load(root, {}).plan_file if is_set or os.environ.get("VRALPHY_PLAN_FILE") else PLAN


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
        repr(entries)  # as an error message would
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
            if {f"{key.rpartition('.')[0]}.{name}" for name in ("command", "acp")} <= values.keys():
                raise ValueError("an engine has `command` or `acp`, not both")
        except ValueError as error:
            raise BadFile(path, _line_of(key, text), f"{key}: {error}") from None
    return values


def _parser_for(key: str) -> Parser:
    if key in PARSERS:
        return PARSERS[key]
    if found := _ENGINE_KEY.fullmatch(key):
        return ENGINE_PARSERS[found[2]]
    if key == "engines" or f"{key}." in _SECTIONS:
        raise ValueError(f"expected a [{key}] table")
    name = key.rpartition(".")[2].lower()
    keys = [*PARSERS, *(f"engines.NAME.{own}" for own in ENGINE_PARSERS)]
    close = [known for known in keys if known.rpartition(".")[2] == name] or difflib.get_close_matches(key, keys, 1)
    raise ValueError("unknown key" + (f"; did you mean {close[0]}?" if close else ""))


def _flatten(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = prefix + name
        is_setting = key in PARSERS or _ENGINE_KEY.fullmatch(key)
        if isinstance(value, dict) and not is_setting and (value or f"{key}." in _SECTIONS):
            yield from _flatten(value, f"{key}.")
        elif (key, value) != ("engines", {}):
            yield key, value


def _line_of(key: str, text: str) -> int | None:
    section = ""
    for number, line in enumerate(text.split("\n"), 1):
        name = re.sub(r"[\s\"']", "", re.split("[=#]", line)[0])
        if name.startswith("["):
            section, name = name.strip("[]") + ".", ""
        if f"{key}.".startswith(f"{section}{name}.") or f"{key}." == section:
            return number
    return None


def pin(root: Path, table: str, values: Mapping[str, object]) -> None:
    """Write values into config.toml, keeping its comments and layout."""
    import tomlkit  # slow to import

    document = tomlkit.parse(read_exact(root / CONFIG).removeprefix(BOM))
    document.setdefault(table, tomlkit.table()).update(values)
    write_file(root / CONFIG, tomlkit.dumps(document))
