"""Test results from go and cargo: the launcher for their test binaries, and results that show only in their output."""

import os
import platform
import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from vralphy.gate.counts import without_colour
from vralphy.gate.results.records import Run
from vralphy.gate.types import Outcome

# `go run`, `cargo run` and doctests use the launcher too, so it hands only test binaries to the hook.
LAUNCHER = """#!/bin/sh
case $1 in *.test | */deps/*) exec {python} -ESB {hook} "$LC_CTYPE" "$@" ;; esac
exec "$@"
"""
_IS_MAC = sys.platform == "darwin"
_DOCTEST_OUTCOMES: dict[str, Outcome] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_LINE = re.compile(
    r"\n(?:FAIL\t(?P<package>\S+) \[(?:build|setup) failed\]"
    r"|error: could not compile `(?P<crate>[^`]+)`(?P<target> \([^)\n]+\))?"
    r"|test (?P<doctest>\S+ - .*?) ?\(line \d+\).* \.\.\. (?P<outcome>ok|FAILED|ignored))"
)


class OutputReader:
    """Finds build errors and doctests in a stream of whole lines."""

    def __init__(self) -> None:
        self.runs = [Run("go", ended=True), Run("cargo", ended=True)]
        self._seen = Counter[str]()

    def add(self, lines: str) -> None:
        go, cargo = self.runs
        for found in _LINE.finditer("\n" + without_colour(lines)):
            if found["package"]:
                go.add(found["package"], "unloadable")
            elif found["crate"]:
                cargo.add(found["crate"] + (found["target"] or ""), "unloadable")
            else:
                test = found["doctest"]
                self._seen[test] += 1
                if self._seen[test] > 1:
                    test += f" #{self._seen[test]}"
                cargo.add(test, _DOCTEST_OUTCOMES[found["outcome"]])


def go_settings_file(env: Mapping[str, str]) -> Path:
    """Where `go env -w` stores its settings."""
    home = env.get("HOME", "")
    xdg_folder = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    folder = f"{home}/Library/Application Support" if _IS_MAC else xdg_folder
    return Path(env.get("GOENV") or f"{folder}/go/env")


def cargo_runner_variables() -> list[str]:
    """The environment variables that tell cargo which program starts the binaries built for this machine."""
    machine = platform.machine().upper().replace("ARM64", "AARCH64")
    systems = ["APPLE_DARWIN"] if _IS_MAC else ["UNKNOWN_LINUX_GNU", "UNKNOWN_LINUX_MUSL"]
    return [f"CARGO_TARGET_{machine}_{system}_RUNNER" for system in systems]


def has_cargo_runner(root: Path, env: Mapping[str, str]) -> bool:
    """Whether the user has configured a `runner` for cargo, which vralphy's launcher must not replace."""
    home = Path(env.get("CARGO_HOME") or f"{env.get('HOME')}/.cargo")
    folders = [home, *(folder / ".cargo" for folder in (root, *root.parents)), *root.glob("*/.cargo")]
    files = (folder / name for folder in folders for name in ("config", "config.toml"))
    in_file = any(os.path.isfile(file) and b"runner" in file.read_bytes() for file in files)
    return in_file or any(name in env for name in cargo_runner_variables())
