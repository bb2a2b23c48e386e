"""Collecting one command's results: the environment that injects the hooks, and what they have recorded."""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from vralphy.gate.results import compiled
from vralphy.gate.results.records import Run, read_records

HOOKS = Path(__file__).resolve().parent / "hooks"


# A run that is not of the whole suite, or that forgives failures, must leave no success in a task runner's cache.
_NO_CACHING = {"NX_SKIP_NX_CACHE": "true", "TURBO_CACHE": "local:,remote:", "WIREIT_CACHE": "none", "MOON_CACHE": "off"}
_LOADS_ENV_FILE = re.compile(r"(?i)env[-_]?file|dotenv|env-cmd|\.env\b")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields of a `JudgeSpec` that are passed on to the test runners. They are explained there."""

    only_files: tuple[str, ...] = ()
    known_failures: frozenset[str] = frozenset()
    changed: tuple[str, ...] = ()
    may_pass: bool = False
    is_uncached: bool = False
    has_hooks: bool = True


class Collector:
    """Builds the environment variables that load the files in `hooks/` into test runners, and reads their records."""

    def __init__(self, root: Path, command: str, env: Mapping[str, str], request: Request, cleanup: ExitStack) -> None:
        self._root = root
        self._cleanup = cleanup
        self.env = dict(env)
        self._added: dict[str, str] = {}  # by variable, the text added here, which a hook removes before tests run
        self._recipes = f"{command}\n{_read(root / 'Makefile')}"
        self._records = self._temporary_file()
        self.output = compiled.OutputReader()
        self.env["VRALPHY_CHANGED_FILES"] = self._temporary_file("".join(f"{path}\n" for path in request.changed))
        if request.is_uncached or request.only_files or request.known_failures:
            self.env |= _NO_CACHING
        if request.has_hooks:
            self._add_hooks(request)

    def _add_hooks(self, request: Request) -> None:
        uses_node = (self._root / "package.json").exists() or shutil.which("node", path=self.env.get("PATH"))
        node_hooks = self._copy_node_hooks() if uses_node else f"{HOOKS}/node"
        settings = f"{node_hooks}/settings.json" if uses_node else self._temporary_file()
        self._set("VRALPHY_RESULTS", settings)
        if not self.env.get("PYTHONPATH"):
            self._set("VRALPHY_PYTHONPATH_WAS_EMPTY", "1")
        self._prepend("PYTHONPATH", f"{HOOKS}/python", os.pathsep)
        self._prepend("NODE_OPTIONS", "--require " + json.dumps(f"{node_hooks}/preload.cjs", ensure_ascii=False), " ")
        self._add_launcher()
        told = {
            "root": str(self._root),
            "records": self._records,
            "added": self._added,
            "only_files": request.only_files,
            "known_failures": list(request.known_failures),
            "may_pass": request.may_pass,
        }
        with open(settings, "ab") as file:
            file.write(json.dumps(told).encode())

    def _copy_node_hooks(self) -> str:
        """Copy the node hooks into a folder named node_modules, where coverage tools do not count them."""
        folder = tempfile.TemporaryDirectory(prefix="vralphy-results-", ignore_cleanup_errors=True)
        copy = f"{self._cleanup.enter_context(folder)}/node_modules"
        os.mkdir(copy)
        for hook in (HOOKS / "node").iterdir():
            shutil.copyfile(hook, f"{copy}/{hook.name}")
        return copy

    def runs(self) -> list[Run]:
        with suppress(OSError), open(self._records, "rb") as records:
            return [*read_records(records), *self.output.runs]
        return []

    def _temporary_file(self, text: str = "") -> str:
        """Create a temporary file. Files are not grouped in a folder, as removing one can outlast a quick gate."""
        descriptor, path = tempfile.mkstemp(prefix="vralphy-results-")
        self._cleanup.callback(Path(path).unlink, missing_ok=True)
        with open(descriptor, "wb") as file:
            file.write(os.fsencode(text))
        return path

    def _set(self, name: str, value: str) -> None:
        self.env[name] = self._added[name] = value

    def _prepend(self, name: str, value: str, separator: str) -> None:
        if old := self.env.get(name):
            self.env[name] = value + separator + old
            self._added[name] = value + separator
        elif not self._has_default(name):
            self._set(name, value)

    def _has_default(self, name: str) -> bool:
        """Whether the project gives a variable a default, as `PYTHONPATH ?= src` or an env file does.

        A default applies only while the variable is unset, so setting it here would change the project's tests.
        """
        if name in self._recipes and re.search(rf"{name}\s*\?=|\{{{name}:?[-=]|ifndef {name}", self._recipes):
            return True
        in_env_file = any(re.search(rf"(?m)^(export +)?{name} *=", _read(file)) for file in self._root.glob(".env*"))
        if not in_env_file:
            return False
        commands = [self._recipes, _read(self._root / "package.json"), *self.env]
        return any(map(_LOADS_ENV_FILE.search, commands))

    def _add_launcher(self) -> None:
        """Have `go test` and `cargo test` start their test binaries through `vralphy_binary.py`."""
        folders = [str(self._root)]
        with suppress(OSError):  # a root that is missing shows when the command starts
            folders += [entry.path for entry in os.scandir(self._root) if entry.is_dir()]

        def uses(command: str, manifest: str) -> bool:
            return command in self._recipes or any(os.access(f"{folder}/{manifest}", os.F_OK) for folder in folders)

        uses_go = uses("go test", "go.mod")
        uses_cargo = uses("cargo test", "Cargo.toml")
        if not (uses_go or uses_cargo):
            return
        python = shlex.quote(sys.executable)
        hook = shlex.quote(f"{HOOKS}/python/vralphy_binary.py")
        launcher = self._temporary_file(compiled.LAUNCHER.format(python=python, hook=hook))
        os.chmod(launcher, 0o700)
        if re.search(r"\s", launcher) or not os.access(launcher, os.X_OK):  # go and cargo could not start it
            return
        if uses_go and "wasm" not in self._recipes + self.env.get("GOARCH", ""):  # go has its own launcher for wasm
            self._add_go_flags(f"-exec={launcher} -count=1")  # a cached result would not reach the hook
        if uses_cargo and not compiled.has_cargo_runner(self._root, self.env):
            for name in compiled.cargo_runner_variables():
                self._set(name, launcher)

    def _add_go_flags(self, flags: str) -> None:
        """Pass flags to `go test`, if possible through a copy of go's settings file.

        $GOFLAGS is the second choice, since Makefiles pass it on to `go build`, which rejects these flags.
        """
        settings = _read(compiled.go_settings_file(self.env))
        if not self.env.get("GOFLAGS"):  # if the variable is set, go ignores the flags in its settings file
            stored_flags = re.findall(r"^GOFLAGS=(.*)", settings, re.MULTILINE)[-1:]
            flags = " ".join([flags, *stored_flags])
        if not (self.env.get("GOFLAGS") or self.env.get("GOENV")):
            self._set("GOENV", self._temporary_file(f"{settings}\nGOFLAGS={flags}\n"))
        elif "GOFLAGS" not in self._recipes:
            self._prepend("GOFLAGS", flags, " ")


@contextmanager
def collecting(root: Path, command: str, env: Mapping[str, str], request: Request) -> Iterator[Collector]:
    with ExitStack() as cleanup:
        yield Collector(root.resolve(), command, env, request, cleanup)


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
