"""Running git's plumbing through GitPython, whatever the user's settings are."""

import glob
import hashlib
import os
import re
import shutil
import signal
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from subprocess import CompletedProcess

from vralphy.errors import Stop
from vralphy.files import delete
from vralphy.repo.entry import Entry
from vralphy.text import one_line
from vralphy.utf8 import to_text

TIMEOUT = 300.0
_CHECKOUT_TIMEOUT = 1800.0  # a first checkout may have to copy large files from LFS
LOCK_WAIT = 5.0  # seconds to wait for another git command to release a lock
_PIPE_WAIT = 5.0  # seconds after which a slow command is suspected of waiting at a named pipe
HELD = "refs/vralphy/held"  # keeps `git gc` away from the commits of a run that are on no branch yet
# Set when vralphy is started from a hook; they would point every command at the wrong place.
_LOCATION_VARIABLES = ("GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY GIT_PREFIX").split()
# These settings describe the user's own folder and index, and would mislead git about any other.
_PRIVATE_SETTINGS = (
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "index.sparse=false",  # to make an index sparse, git would fetch every blob that a blobless clone lacks
    "submodule.recurse=false",
)


class GitError(Stop):
    pass


def environment() -> dict[str, str]:
    """The environment for git, and for any command that may run git."""
    for name in _LOCATION_VARIABLES:  # removed from this process itself, since GitPython passes all of its variables on
        os.environ.pop(name, None)
    return dict(os.environ)


@cache
def _check_version(program: str) -> None:
    """Before 2.38 there is no `git merge-tree --write-tree`."""
    done = subprocess.run([program, "version"], stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    found = re.search(r"(\d+)\.(\d+)[\d.]*", done.stdout)
    if found and (int(found[1]), int(found[2])) < (2, 38):
        raise Stop(f"git {found[0]} is too old; vralphy needs git 2.38 or later")


@dataclass(frozen=True)
class Difference:
    """How one path differs between two trees. `added` and `removed` count lines."""

    old: Entry
    new: Entry
    added: int
    removed: int


@dataclass(frozen=True, kw_only=True)
class _Layout:
    top: Path
    dir: Path
    common: Path  # differs from `dir` in a linked worktree
    object_format: str


class Git:
    """Runs git commands in one work tree. They block until git has ended."""

    def __init__(self, start: Path, *, origin: "Git | None" = None, index: Path | None = None) -> None:
        """Open the repository that `start` is in.

        With an `origin`, use that repository, with its settings and filters, and take `start` as its work tree.
        Git then uses `index` and ignores the `.git` in `start`, so nothing that an engine has done to it matters.
        """
        program = shutil.which("git")
        if not program:
            raise Stop("git is not installed; vralphy needs git 2.38 or later")
        from git.cmd import Git as GitPython  # slow to import, and it fails without git

        _check_version(program)
        self.program = program
        self._execute = GitPython("/").execute
        # The environment for any command that runs in this folder.
        self.user_env: dict[str, str] = dict(origin.user_env) if origin else environment()
        self.top = start.absolute()
        self.head = "HEAD"  # names the commit that these files belong to
        self._origin = origin
        self._location_options = [f"--git-dir={origin.dir}", f"--work-tree={self.top}"] if origin else []
        self._index = {"GIT_INDEX_FILE": str(index)} if index else {}
        self._layout: _Layout = origin._layout if origin else self._find_layout()
        if not origin:
            self.top = self._layout.top
        self.dir: Path = self._layout.dir
        self.common: Path = self._layout.common
        self.object_format = self._layout.object_format
        self.empty_tree = hashlib.new(self.object_format, b"tree 0\0").hexdigest()
        self.state = self.common / "vralphy"  # vralphy's own data for this repository
        self.tree_name = "main" if self.dir == self.common else f"linked-{self.dir.name}"
        self.tree_state = self.state / "trees" / self.tree_name

    def _find_layout(self) -> _Layout:
        places = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            top, own, common, object_format = self.run("rev-parse", "--path-format=absolute", *places).split("\n")
        except GitError as error:
            if "not a git repository" not in str(error):
                raise
            raise Stop(f"{self.top} is not in a git repository; run `git init` there, then `vralphy init`") from None
        return _Layout(
            top=Path(top).resolve(), dir=Path(own).resolve(), common=Path(common).resolve(), object_format=object_format
        )

    @property
    def env(self) -> dict[str, str]:
        return self.user_env | {"GIT_TERMINAL_PROMPT": "0"}

    def raw(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, allow: Iterable[int] = ()
    ) -> CompletedProcess[bytes]:
        """Run git; an exit code other than 0 or one in `allow` is an error."""
        deadline = time.monotonic() + LOCK_WAIT
        while True:
            done = self._run_once(args, stdin, {**self._index, **(env or {})})
            if done.returncode == 0 or done.returncode in allow:
                return done
            message = to_text(done.stderr)
            if ".lock': File exists" not in message:
                raise GitError(f"`git {args[0]}` failed: {one_line(message, 500)}")
            if time.monotonic() > deadline:
                lock = message.partition("create '")[2].partition("': File exists")[0]
                raise GitError(f"{lock} is in the way; if no git command is running, delete it")
            time.sleep(0.1)

    def _run_once(self, args: Sequence[str], stdin: bytes, env: Mapping[str, str]) -> CompletedProcess[bytes]:
        settings = _PRIVATE_SETTINGS if "GIT_INDEX_FILE" in env else ()
        options = [word for setting in settings for word in ("-c", setting)]
        timeout = _CHECKOUT_TIMEOUT if args[0] == "read-tree" else TIMEOUT
        may_meet_pipe = bool(self._location_options) and args[0] in ("status", "ls-files", "read-tree")
        handle = self._execute(
            # The folder is given with -C, since GitPython would replace a missing working folder with its own.
            [self.program, "-C", str(self.top), *self._location_options, *options, *args],
            istream=subprocess.PIPE if stdin else None,
            as_process=True,
            env={"GIT_TERMINAL_PROMPT": "0", **env},
            start_new_session=True,  # Ctrl-C must not cut a write in half
        )
        try:
            try:
                output = handle.communicate(stdin or None, _PIPE_WAIT if may_meet_pipe else timeout)
            except subprocess.TimeoutExpired:
                if not may_meet_pipe:
                    raise
                _remove_pipes(self.top)
                output = handle.communicate(None, timeout)
        except subprocess.TimeoutExpired:
            os.killpg(handle.pid, signal.SIGKILL)
            raise GitError(f"`git {args[0]}` gave no answer in {timeout:.0f}s") from None
        return CompletedProcess(args, handle.returncode, *output)

    def run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        done = self.raw(*args, stdin=os.fsencode(stdin), env=env)
        return os.fsdecode(done.stdout).removesuffix("\n")

    def ask(self, *args: str) -> str | None:
        """Run git and return its output, or None if it exits with 1 or 128, as for a missing ref or setting."""
        done = self.raw(*args, allow=(1, 128))
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def paths(self, *args: str, env: Mapping[str, str] | None = None) -> list[str]:
        """Run git and split its output at NUL bytes. The caller passes `-z`."""
        return [path for path in self.run(*args, env=env).split("\0") if path]

    def resolve(self, name: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", name)

    def tree_of(self, commit: str | None) -> str:
        """The id of a commit's tree. Pass a commit id and not a name, since the result is cached."""
        return (self._origin or self)._tree_of(commit) if commit else self.empty_tree

    @lru_cache(maxsize=64)  # noqa: B019 (the cache is small, and a Git object holds no resource)
    def _tree_of(self, commit: str) -> str:
        return self.run("rev-parse", f"{commit}^{{tree}}")

    @cached_property
    def signs_commits(self) -> bool:
        return self.ask("config", "--type=bool", "commit.gpgsign") == "true"

    def contains(self, tip: str | None, commit: str | None) -> bool:
        """Whether `commit` is `tip` or an ancestor of it. None, the state before the first commit, is in any tip."""
        if not (tip and commit):
            return commit is None
        if tip == commit:
            return True
        return self.ask("merge-base", "--is-ancestor", commit, tip) is not None

    @cached_property
    def hooks(self) -> Path:
        """The user's folder of hooks."""
        return self._origin.hooks if self._origin else self.top / self.run("rev-parse", "--git-path", "hooks")

    def has_hook(self, name: str) -> bool:
        return os.access(self.hooks / name, os.X_OK) or name in (self._origin or self)._configured_hooks

    @cached_property
    def _configured_hooks(self) -> set[str]:
        """The events that have a hook set as `hook.NAME.event`, which newer versions of git run too."""
        rows = self.ask("config", "-z", "--get-regexp", r"^hook\..*\.event$") or ""
        return {row.partition("\n")[2] for row in rows.split("\0")}

    def stored_size(self, path: str) -> int:
        """A file's size as git would store it: a filter such as LFS puts a pointer in its place."""
        name = self.run("check-attr", "-z", "filter", "--", f"./{path}").split("\0")[2]
        has_filter = self.ask("config", f"filter.{name}.clean") or self.ask("config", f"filter.{name}.process")
        if not has_filter:
            return (self.top / path).stat().st_size
        oid = self.run("hash-object", "-w", "--", f"./{path}")
        return int(self.run("cat-file", "-s", oid))

    def write_tree(self, env: Mapping[str, str] | None = None) -> str:
        """Write the index as a tree. Blobs are not checked, since a blobless clone would fetch them all for that."""
        return self.run("write-tree", "--missing-ok", env=env)

    def read(self, entries: Iterable[Entry]) -> list[bytes]:
        """The content behind each entry; empty for an absent one or a submodule."""
        oids = [item.oid if item and not item.is_submodule else None for item in entries]
        wanted = "".join(f"{oid}\n" for oid in oids if oid)
        data = self.raw("cat-file", "--batch", stdin=wanted.encode()).stdout if wanted else b""
        contents = []
        position = 0
        for oid in oids:
            if not oid:
                contents.append(b"")
                continue
            # Each object is a line "OID TYPE SIZE", then the content, then a newline.
            start = data.index(b"\n", position) + 1
            header = data[position:start].split()
            if header[1] == b"missing":
                raise GitError(f"git lacks the object {oid}; `git fsck` may say why")
            size = int(header[2])
            contents.append(data[start : start + size])
            position = start + size + 1
        return contents

    def diff(self, old: str | None, new: str | None) -> dict[str, Difference]:
        """The changes between two trees or commits. Pass ids and not names, since the result is cached."""
        if old == new:
            return {}
        repository = self._origin or self
        return dict(repository._diff(old or self.empty_tree, new or self.empty_tree))

    @lru_cache(maxsize=16)  # noqa: B019 (the cache is small, and a Git object holds no resource)
    def _diff(self, old: str, new: str) -> dict[str, Difference]:
        fields = iter(self.paths("diff-tree", "-r", "-z", "--raw", "--numstat", old, new))
        entries = {}
        changes = {}
        for field in fields:
            if field.startswith(":"):
                old_mode, new_mode, old_oid, new_oid, _ = field[1:].split()
                entries[next(fields)] = Entry.of(old_mode, old_oid), Entry.of(new_mode, new_oid)
            else:
                added, removed, path = field.split("\t", 2)
                old_entry, new_entry = entries[path]
                is_binary = added == "-"
                changes[path] = Difference(
                    old=old_entry,
                    new=new_entry,
                    added=0 if is_binary else int(added),
                    removed=0 if is_binary else int(removed),
                )
        return changes

    def stage(
        self, entries: Mapping[str, Entry], from_disk: Iterable[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        """Put `entries` and the files `from_disk` into the index. No path is ever read as a pattern or an option."""
        if entries:
            gone = f"0 {'0' * len(self.empty_tree)}"
            lines = "".join(f"{item or gone}\t{path}\0" for path, item in entries.items())
            self.run("update-index", "-z", "--index-info", stdin=lines, env=env)
        if names := "".join(f"{path}\0" for path in from_disk):
            options = "--add", "--remove", "--replace", "-z", "--stdin"
            self.run("update-index", *options, stdin=names, env=env)

    def staged(self, env: Mapping[str, str] | None = None) -> dict[str, Entry]:
        """Every entry of an index, by path."""
        rows = (row.partition("\t") for row in self.paths("ls-files", "--stage", "-z", env=env))
        return {path: Entry.parse(fields.rpartition(" ")[0]) for fields, _, path in rows}

    @contextmanager
    def scratch_index(self, base: str | None) -> Iterator[dict[str, str]]:
        """Yield the environment variables that select a temporary index, which starts with the tree `base`."""
        with tempfile.TemporaryDirectory(prefix="vralphy-") as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index"}
            if base:
                self.run("read-tree", base, env=env)
            yield env

    def make_tree(self, base: str | None, entries: Mapping[str, Entry], from_disk: Iterable[str] = ()) -> str:
        with self.scratch_index(base) as env:
            self.stage(entries, from_disk, env)
            return self.write_tree(env)

    def store(self, data: bytes, *options: str) -> str:
        """Write a blob, and return its id."""
        return self.raw("hash-object", "-w", "--stdin", *options, stdin=data).stdout.decode().strip()

    def object_id(self, data: bytes) -> str:
        """The id that a blob with this content would have. Nothing is written."""
        return hashlib.new(self.object_format, b"blob %d\0%b" % (len(data), data)).hexdigest()

    def holds_exactly(self, path: str, item: Entry) -> bool:
        """Whether an entry has the file's bytes, so that no filter or line-end conversion has changed them."""
        file = self.top / path
        if file.is_symlink():
            return item.is_link
        start = hashlib.new(self.object_format, b"blob %d\0" % file.stat().st_size)
        with file.open("rb") as source:
            return hashlib.file_digest(source, lambda: start).hexdigest() == item.oid

    def as_checked_out(self, path: str, item: Entry) -> bytes:
        return self.raw("cat-file", "--filters", f"--path={path}", item.oid).stdout if item else b""

    def filtered_out(self, entries: Mapping[str, Entry]) -> set[str]:
        """The files that a checkout of these entries would not bring back, as when a filter strips a notebook."""
        files = (path for path, item in entries.items() if item.is_file and is_file(self.top, path))
        differing = (p for p in files if not ((self.top / p).is_symlink() or self.holds_exactly(p, entries[p])))
        return {p for p in differing if self.as_checked_out(p, entries[p]) != (self.top / p).read_bytes()}

    def drop_refs(self, prefix: str) -> None:
        if deletions := self.run("for-each-ref", "--format=delete %(refname)", prefix):
            self.run("update-ref", "--stdin", stdin=deletions + "\n")

    def write_files(self, entries: Mapping[str, Entry]) -> None:
        """Make the files match these entries. The caller has saved what this overwrites.

        The new files are written to a temporary folder first, so if a filter fails, no file has changed.
        """
        wanted = {path: item for path, item in entries.items() if item and not item.is_submodule}
        self.state.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.state) as folder, self.scratch_index(None) as env:
            if wanted:
                self.stage(wanted, env=env)
                self.run("checkout-index", "--all", f"--prefix={folder}/", env=env)
            for path in (path for path, item in entries.items() if not item):
                remove(self.top, path)
            for path in wanted:
                make_room(self.top, path)
                shutil.move(f"{folder}/{path}", self.top / path)
        drop_bytecode(self.top, entries)


def _remove_pipes(top: Path) -> None:
    """Remove named pipes called `.gitignore` or `.gitattributes`, at which git would wait for a writer forever."""
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in (".git", "node_modules")]
        for file in (Path(folder, name) for name in {".gitignore", ".gitattributes"}.intersection(names)):
            if stat.S_ISFIFO(file.lstat().st_mode):
                writer = os.open(file, os.O_RDWR)  # closing this wakes the git that is waiting
                file.unlink()
                os.close(writer)


def paths_of(changes: Mapping[str, Difference], most: int = 100) -> tuple[list[str], list[str]]:
    """The created paths and the other changed paths, each cut to a length that suits an event in the journal."""
    created = [path for path, change in changes.items() if not change.old]
    changed = [path for path, change in changes.items() if change.old]
    return created[:most], changed[:most]


def is_file(top: Path, path: str) -> bool:
    """Whether git would see a file or a link here; it does not look through linked folders."""
    file = top / path
    return (file.is_symlink() or file.is_file()) and file.parent.resolve() == file.parent


def files_under(top: Path, path: str, skip: Callable[[str], bool] = lambda _: False) -> Iterator[str]:
    """The files and links at or below a path, without the folders that `skip` names. No link is followed."""
    pending = [path.rstrip("/")]
    while pending:
        with suppress(OSError):  # gone, or not readable
            current = pending.pop()
            mode = os.lstat(f"{top}/{current}").st_mode
            if stat.S_ISDIR(mode) and not skip(f"{current}/"):
                pending += [f"{current}/{name}" for name in os.listdir(f"{top}/{current}")]
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                yield current


def remove(top: Path, path: str) -> None:
    """Delete anything but a folder, and the folders that this leaves empty."""
    file = top / path
    if is_file(top, path) or (file.exists() and not file.is_dir() and file.parent.resolve() == file.parent):
        file.unlink()
        for folder in Path(path).parents[:-1]:
            if any((top / folder).iterdir()):
                break
            (top / folder).rmdir()


def make_room(top: Path, path: str) -> None:
    """Delete whatever keeps a plain file from being written at this path, and make its folders."""
    for folder in (top / parent for parent in reversed(Path(path).parents[:-1])):
        if folder.is_symlink() or not folder.is_dir():
            folder.unlink(missing_ok=True)
            folder.mkdir()
    if (top / path).is_symlink() or not (top / path).is_file():
        delete(top / path)


def in_the_way(top: Path, path: str) -> set[str]:
    """The files that keep a file from being written at this path: inside a folder there, or in place of a parent."""
    others = [*files_under(top, path), *map(str, Path(path).parents[:-1])]
    return {other for other in others if other != path and is_file(top, other)}


def drop_bytecode(top: Path, paths: Iterable[str]) -> None:
    """Delete the `.pyc` files of these paths. Python would run the old code if size and time, in seconds, match."""
    for file in (top / path for path in paths if path.endswith(".py")):
        for cached in (file.parent / "__pycache__").glob(f"{glob.escape(file.stem)}.*.pyc"):
            remove(top, str(cached.relative_to(top)))


def init_repository(folder: Path, *options: str) -> None:
    try:
        subprocess.run(["git", "init", "--quiet", *options], cwd=folder, env=environment(), timeout=60)
    except FileNotFoundError:
        raise Stop("git is not installed; vralphy needs git 2.38 or later") from None
