"""Collecting one command's results: the environment that injects the hooks, and what they have recorded."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from vralphy.gate.results.records import Run, read_records

HOOKS = Path(__file__).resolve().parent / "hooks"


@dataclass(frozen=True)
class Request:
    """The fields of a `JudgeSpec` that a command's runners are told."""

    only_files: tuple[str, ...] = ()
    known_failures: frozenset[str] = frozenset()
    changed: tuple[str, ...] = ()


class Collector:
    def __init__(self, folder: Path, root: Path, command: str, env: Mapping[str, str], request: Request) -> None:
        self._folder, self._root, self._command, self._request = folder, root, command, request
        self.env = dict(env)
        self._added: dict[str, str] = {}  # by variable, the text that a hook takes out before tests run
        self._recipes = command + _read(root / "Makefile")
        self._inject()

    def _inject(self) -> None:
        folder, request = self._folder, self._request
        self._set("VRALPHY_RESULTS", str(folder / "settings"))
        if not self.env.get("PYTHONPATH"):
            self._set("VRALPHY_PYTHONPATH_WAS_EMPTY", "1")
        self._prepend("PYTHONPATH", f"{HOOKS}/python", os.pathsep)
        self.env["VRALPHY_CHANGED_FILES"] = str(folder / "changed")
        settings = {
            "root": str(self._root),
            "records": str(folder / "records"),
            "only_files": request.only_files,
            "known_failures": list(request.known_failures),
            "added": self._added,
        }
        (folder / "settings").write_bytes(json.dumps(settings).encode())
        (folder / "changed").write_bytes(os.fsencode("".join(f"{path}\n" for path in request.changed)))
        (folder / "records").write_bytes(b"")

    def _set(self, name: str, value: str) -> None:
        self.env[name] = self._added[name] = value

    def _prepend(self, name: str, value: str, separator: str) -> None:
        if old := self.env.get(name):
            self.env[name], self._added[name] = value + separator + old, value + separator
        # A default, as in `PYTHONPATH ?= src`, applies only while the variable is unset.
        elif not re.search(rf"{name}\s*\?=|\{{{name}:?[-=]|ifndef {name}", self._recipes):
            self._set(name, value)

    def runs(self) -> list[Run]:
        with suppress(OSError), (self._folder / "records").open("rb") as records:
            return read_records(records)
        return []


@contextmanager
def collecting(root: Path, command: str, env: Mapping[str, str], request: Request) -> Iterator[Collector]:
    with tempfile.TemporaryDirectory(prefix="vralphy-results-", ignore_cleanup_errors=True) as folder:
        yield Collector(Path(folder), root.resolve(), command, env, request)


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
