"""Every setting, with its default and its parser."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from vralphy import units
from vralphy.paths import PLAN
from vralphy.settings import values
from vralphy.settings.values import Parser, boolean

GATE_ORDER = ("build", "lint", "test")


def _setting(default: Any, parse: Parser) -> Any:
    return field(default=default, metadata={"parse": parse})


def _measure(default: float | None, parse: Callable[[str], float]) -> Any:
    """A setting that is parsed from text even if the file has a number, such as a duration or an amount."""
    return _setting(default, lambda value: parse(str(value)))


@dataclass(frozen=True)
class GateConfig:
    build: str = _setting("", values.parse_text)
    lint: str = _setting("", values.parse_text)
    test: str = _setting("", values.parse_text)
    timeout: float = _measure(20 * 60, units.parse_duration)
    retries: int = _setting(0, values.parse_whole_number(0))
    jobs: int | None = _setting(None, values.parse_jobs)  # None is "auto"
    protect: tuple[str, ...] = _setting((), values.parse_globs)
    exempt: tuple[str, ...] = _setting((), values.parse_globs)
    max_file_size: int = _measure(5 * 10**6, units.parse_amount)
    junit: tuple[str, ...] = _setting((), values.parse_globs)
    clean: bool | None = _setting(None, values.parse_auto_or_boolean)  # None is "auto"
    generated: tuple[str, ...] = _setting((), values.parse_globs)
    proof: str = _setting("review", values.parse_one_of("review", "tests", "report", "require"))

    @property
    def commands(self) -> dict[str, str]:
        return {name: command for name in GATE_ORDER if (command := getattr(self, name))}


@dataclass(frozen=True)
class Limits:
    attempts: int = _setting(3, values.parse_whole_number(1))
    rounds: int = _setting(5, values.parse_whole_number(1))
    iterations: int = _setting(100, values.parse_whole_number(1))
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


@dataclass(frozen=True)
class SideCalls:
    """Engine calls beside the tasks. Each is None if off, "" for the usual engine, or an `engine:model`."""

    recover: str | None = _setting("", values.parse_side_call)
    review: str | None = _setting("", values.parse_side_call)
    accept: str | None = _setting("", values.parse_side_call)
    reflect: str | None = _setting("", values.parse_side_call)
    research: str | None = _setting("", values.parse_side_call)


@dataclass(frozen=True)
class Threads:
    setup: str = _setting("", values.parse_text)
    copy: tuple[str, ...] = _setting((), values.parse_paths)
    stop_hooks: tuple[str, ...] = _setting((), values.parse_texts)
    stop_interval: float = _measure(60, units.parse_duration)


@dataclass(frozen=True)
class CommitConfig:
    trailers: bool = _setting(True, boolean)
    signoff: bool = _setting(False, boolean)
    subject: str = _setting("{subject}", values.parse_subject)


@dataclass(frozen=True)
class Hooks:
    before_task: str = _setting("", values.parse_text)
    after_task: str = _setting("", values.parse_text)
    timeout: float = _measure(60, units.parse_duration)


@dataclass(frozen=True)
class ClusterConfig:
    address: str = _setting("", values.parse_cluster_address)
    keys: str = _setting("", values.parse_folder)
    lease: float = _measure(60, values.parse_lease)
    wait: float = _measure(10 * 60, units.parse_duration)

    @property
    def key_files(self) -> tuple[Path, ...]:
        """The TLS files: the authority's certificate, the machines' certificate, and its private key."""
        return tuple(Path(self.keys, name) for name in ("ca.pem", "cert.pem", "key.pem") if self.keys)


@dataclass(frozen=True)
class EngineConfig:
    command: tuple[str, ...] = _setting((), values.parse_command)
    acp: tuple[str, ...] = _setting((), values.parse_command)
    args: tuple[str, ...] = _setting((), values.parse_texts)
    env: Mapping[str, str] = field(default_factory=dict, metadata={"parse": values.parse_variables})
    effort: str = _setting("", values.parse_word)


@dataclass(frozen=True)
class Config:
    plan_file: str = _setting(PLAN, values.parse_plan_file)
    engine: str = _setting("", values.parse_text)
    model: str = _setting("", values.parse_text)
    executor: str = _setting("", values.parse_text)
    fallback: tuple[str, ...] = _setting((), values.parse_texts)
    escalate: tuple[str, ...] = _setting((), values.parse_texts)
    push: bool = _setting(False, boolean)
    sandbox: bool | None = _setting(None, values.parse_auto_or_boolean)  # None is "auto", which also turns it on
    sandbox_readable: tuple[str, ...] = _setting((), values.parse_texts)
    sandbox_writable: tuple[str, ...] = _setting((), values.parse_texts)
    pass_env: tuple[str, ...] = _setting((), values.parse_texts)
    keep_awake: bool = _setting(True, boolean)
    notify: str = _setting("", values.parse_text)
    notify_urls: tuple[str, ...] = _setting((), values.parse_texts)
    gate: GateConfig = GateConfig()
    limits: Limits = Limits()
    side: SideCalls = SideCalls()
    threads: Threads = Threads()
    commit: CommitConfig = CommitConfig()
    hooks: Hooks = Hooks()
    cluster: ClusterConfig = ClusterConfig()
    engines: Mapping[str, EngineConfig] = field(default_factory=dict)


SECTIONS = {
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
    for prefix, section in SECTIONS.items()
    for setting in fields(section)
    if setting.metadata
}


ENGINE_PARSERS: dict[str, Parser] = {setting.name: setting.metadata["parse"] for setting in fields(EngineConfig)}
