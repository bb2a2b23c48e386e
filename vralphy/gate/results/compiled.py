"""go and cargo: having their test binaries run by a hook, and reading what never passes through it."""

import os
import platform
import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from vralphy.gate.counts import without_colour
from vralphy.gate.results.records import Run

# `go run`, `cargo run` and doctests use the launcher too.
LAUNCHER = """#!/bin/sh
case $1 in *.test | */deps/*) exec {python} -ESB {hook} "$LC_CTYPE" "$@" ;; esac
exec "$@"
"""
_IS_MAC = sys.platform == "darwin"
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
                self._seen[test := found["doctest"]] += 1
                test += f" #{self._seen[test]}" if self._seen[test] > 1 else ""
                word = found["outcome"]
                cargo.add(test, "passed" if word == "ok" else "failed" if word == "FAILED" else "skipped")


def go_settings_file(env: Mapping[str, str]) -> Path:
    """Where `go env -w` stores its settings."""
    home = env.get("HOME", "")
    usual = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    return Path(env.get("GOENV") or f"{home + '/Library/Application Support' if _IS_MAC else usual}/go/env")


def cargo_runner_variables() -> list[str]:
    """The variables that name a runner for this machine's own targets."""
    machine = platform.machine().upper().replace("ARM64", "AARCH64")
    systems = ["APPLE_DARWIN"] if _IS_MAC else ["UNKNOWN_LINUX_GNU", "UNKNOWN_LINUX_MUSL"]
    return [f"CARGO_TARGET_{machine}_{system}_RUNNER" for system in systems]


def has_cargo_runner(root: Path, env: Mapping[str, str]) -> bool:
    """Whether the user has a runner of their own, which the variables would replace."""
    home = Path(env.get("CARGO_HOME") or f"{env.get('HOME')}/.cargo")
    folders = [home, *(folder / ".cargo" for folder in (root, *root.parents)), *root.glob("*/.cargo")]
    files = (folder / name for folder in folders for name in ("config", "config.toml"))
    in_file = any(os.path.isfile(file) and b"runner" in file.read_bytes() for file in files)
    return in_file or any(name in env for name in cargo_runner_variables())
