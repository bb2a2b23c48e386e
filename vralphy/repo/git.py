"""Running git's plumbing, whatever the user's settings are."""

import glob
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vralphy.errors import Stop
from vralphy.text import one_line

TIMEOUT = 300.0
LOCK_WAIT = 5.0
ABSENT = ""  # an entry is "<mode> <object id>", or this
# Set when vralphy is started from a hook; they would point every command at the wrong place.
_LOCATION_VARIABLES = ("GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY GIT_PREFIX").split()


class GitError(Stop):
    pass


def environment() -> dict[str, str]:
    """The environment for git, and for any command that may run git."""
    return {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}


def entry(mode: str, oid: str) -> str:
    return ABSENT if mode == "000000" else f"{mode} {oid}"


@dataclass(frozen=True)
class Difference:
    old: str
    new: str
    added: int
    removed: int


class Git:
    def __init__(self, start: Path) -> None:
        program = shutil.which("git")
        if not program:
            raise Stop("git is not installed; vralphy needs git 2.36 or later")
        self.program = program
        self.user_env = environment()  # for the engine, the gate and hooks in this work tree
        self.top = start
        places = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            found = self.run("rev-parse", "--path-format=absolute", *places).split("\n")
        except GitError as error:
            if "not a git repository" not in str(error):
                raise
            raise Stop(f"{start} is not in a git repository; run `git init` there, then `vralphy init`") from None
        if len(found) != len(places):
            raise Stop("this git is too old; vralphy needs git 2.36 or later")
        self.top, self.dir, self.common = (Path(line).resolve() for line in found[:3])
        self.empty_tree = hashlib.new(found[3], b"tree 0\0").hexdigest()
        self.state = self.common / "vralphy"
        self.tree_name = "main" if self.dir == self.common else f"linked-{self.dir.name}"

    @property
    def env(self) -> dict[str, str]:
        return self.user_env | {"GIT_TERMINAL_PROMPT": "0"}

    def raw(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, allow: Iterable[int] = ()
    ) -> subprocess.CompletedProcess[bytes]:
        """Run git; an exit code other than 0 or one in `allow` is an error."""
        deadline = time.monotonic() + LOCK_WAIT
        while True:
            try:
                done = subprocess.run(
                    [self.program, *args],
                    cwd=self.top,
                    env={**self.env, "LC_ALL": "C", **(env or {})},
                    input=stdin,
                    capture_output=True,
                    timeout=TIMEOUT,
                    start_new_session=True,  # Ctrl-C must not cut a write in half
                )
            except subprocess.TimeoutExpired:
                raise GitError(f"`git {args[0]}` gave no answer in {TIMEOUT:.0f}s") from None
            if done.returncode == 0 or done.returncode in allow:
                return done
            message = done.stderr.decode(errors="replace")
            if ".lock': File exists" not in message:
                raise GitError(f"`git {args[0]}` failed: {one_line(message, 500)}")
            if time.monotonic() > deadline:
                lock = message.partition("create '")[2].partition("': File exists")[0]
                raise GitError(f"{lock} is in the way; if no git command is running, delete it")
            time.sleep(0.1)

    def run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        done = self.raw(*args, stdin=os.fsencode(stdin), env=env)
        return os.fsdecode(done.stdout).removesuffix("\n")

    def ask(self, *args: str) -> str | None:
        """The output, or None where git answers no."""
        done = self.raw(*args, allow=(1, 128))
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def paths(self, *args: str) -> list[str]:
        return [path for path in self.run(*args).split("\0") if path]

    def resolve(self, name: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", name)

    def tree_of(self, commit: str | None) -> str:
        return self.run("rev-parse", f"{commit}^{{tree}}") if commit else self.empty_tree

    def contains(self, tip: str | None, commit: str | None) -> bool:
        if not (tip and commit):
            return commit is None
        return self.ask("merge-base", "--is-ancestor", commit, tip) is not None

    @cached_property
    def hooks(self) -> Path:
        return self.top / self.run("rev-parse", "--git-path", "hooks")

    def read(self, entries: Iterable[str]) -> list[bytes]:
        """The content behind each entry; empty for an absent one or a submodule."""
        oids = [item[7:] if item and not item.startswith("16") else None for item in entries]
        wanted = "".join(f"{oid}\n" for oid in oids if oid)
        data = self.raw("cat-file", "--batch", stdin=wanted.encode()).stdout if wanted else b""
        contents, position = [], 0
        for oid in oids:
            if oid:
                start = data.index(b"\n", position) + 1
                position = start + int(data[position:start].split()[2]) + 1
            contents.append(data[start : position - 1] if oid else b"")
        return contents

    def diff(self, old: str | None, new: str | None) -> dict[str, Difference]:
        trees = old or self.empty_tree, new or self.empty_tree
        fields = iter(self.paths("diff-tree", "-r", "-z", "--raw", "--numstat", *trees))
        entries, changes = {}, {}
        for field in fields:
            if field.startswith(":"):
                old_mode, new_mode, old_oid, new_oid, _ = field[1:].split()
                entries[next(fields)] = entry(old_mode, old_oid), entry(new_mode, new_oid)
            else:
                added, removed, path = field.split("\t", 2)
                lines = (0, 0) if added == "-" else (int(added), int(removed))
                changes[path] = Difference(*entries[path], *lines)
        return changes

    def stage(
        self, entries: Mapping[str, str], from_disk: Iterable[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        """Set index entries by name. No path is ever read as a pattern or an option."""
        if entries:
            gone = f"0 {'0' * len(self.empty_tree)}"
            lines = "".join(f"{item or gone}\t{path}\0" for path, item in entries.items())
            self.run("update-index", "-z", "--index-info", stdin=lines, env=env)
        if names := "".join(f"{path}\0" for path in from_disk):
            options = "--add", "--remove", "--replace", "-z", "--stdin"
            self.run("update-index", *options, stdin=names, env=env)

    @contextmanager
    def scratch_index(self, base: str | None) -> Iterator[dict[str, str]]:
        """The environment for an index that holds `base` and is not the user's."""
        with tempfile.TemporaryDirectory(prefix="vralphy-") as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index"}
            self.run("read-tree", base or self.empty_tree, env=env)
            yield env

    def make_tree(self, base: str | None, entries: Mapping[str, str], from_disk: Iterable[str] = ()) -> str:
        with self.scratch_index(base) as env:
            self.stage(entries, from_disk, env)
            return self.run("write-tree", env=env)

    def check_out(self, entries: Mapping[str, str]) -> None:
        """Make the index and the files match. The caller has saved what this overwrites."""
        for path in (path for path, item in entries.items() if not item):
            remove(self.top, path)
        self.stage(entries)
        if names := "".join(f"{path}\0" for path, item in entries.items() if item):
            self.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=names)


def paths_of(changes: Mapping[str, Difference], most: int = 100) -> tuple[list[str], list[str]]:
    """The first of the created paths, and of the others."""
    return [p for p, c in changes.items() if not c.old][:most], [p for p, c in changes.items() if c.old][:most]


def is_file(top: Path, path: str) -> bool:
    """Whether git would see a file or a link here; it does not look through linked folders."""
    file = top / path
    return (file.is_symlink() or file.is_file()) and file.parent.resolve() == file.parent


def remove(top: Path, path: str) -> None:
    """Delete a file, and the folders that this leaves empty."""
    if is_file(top, path):
        (top / path).unlink()
        for folder in Path(path).parents[:-1]:
            if any((top / folder).iterdir()):
                break
            (top / folder).rmdir()


def drop_bytecode(top: Path, paths: Iterable[str]) -> None:
    """Python trusts its cache if size and second match, and would test the code from before."""
    for file in (top / path for path in paths if path.endswith(".py")):
        for cached in (file.parent / "__pycache__").glob(f"{glob.escape(file.stem)}.*.pyc"):
            remove(top, str(cached.relative_to(top)))
