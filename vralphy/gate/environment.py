"""A checkout's environment: the copies and the installed packages that stay in it from one commit to the next."""

import filecmp
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from itertools import islice

import anyio
from msgspec import Struct

from vralphy.checkouts import provision
from vralphy.checkouts.checkout import Checkout, is_within
from vralphy.checkouts.python_env import redirect_variables
from vralphy.files import delete, read_raw, write_file
from vralphy.gate.runner import Runner
from vralphy.gate.types import CommandResult
from vralphy.journal.store import from_json, to_json
from vralphy.repo import kinds
from vralphy.repo.entry import Entry
from vralphy.repo.git import drop_bytecode, files_under
from vralphy.settings.config import Config

# Build caches that notice a changed source by themselves. Cargo's is known by the file that it keeps there.
_CACHE = re.compile(r"(^|/)(\.mypy_cache|\.gradle|\.turbo|\.[tn]ox|\.zig-cache)/$")
_CARGO_MARKER = ".rustc_info.json"
_CACHE_IN_ENVIRONMENT = re.compile(r"/(\.cache|\.vite|\.vite-temp|\.vitest)/$")
# New paths that look like installed packages rather than build output.
_INSTALLED = re.compile(r"(^|/)(\.[^/]+/?|vendor/|deps/|Pods/|_version\.py)$")
_MAX_LISTED = 200  # a built folder with more files than this is recorded as one path, not file by file


class _Record(Struct, kw_only=True):
    """How the environment was made. It is stored beside the checkout, for the next run."""

    key: str  # a digest of all that it was made from
    setup: str
    copied: set[str]
    kept: set[str]  # what the set-up has installed
    built: set[str]  # the set-up's other output, which is deleted before the next commit is checked out
    must_repeat: bool  # the set-up builds from the sources, so it runs for every commit
    may_build: bool  # the set-up is more than a plain install, so it may build from the sources unnoticed
    has_failed: bool
    tree: str  # the tree that the set-up last ran on
    fingerprint: str = ""  # a digest of the files in `copied` and `kept`
    was_written: bool = False  # a command other than the set-up has changed those files


class Environment:
    """Installs a checkout's packages, and reuses them until a manifest, the set-up command or a copy changes."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self._git = checkout.git
        self._top = checkout.top
        self._file = checkout.state / "environment.json"
        stored = read_raw(self._file)
        self._record = from_json(stored, _Record) if stored else None
        self.tree = ""  # the tree that was last checked out
        self.is_new = False  # whether the last `prepare` has made the environment
        self._manifests: dict[str, Entry] = {}  # by path, the entries that the environment depends on
        self._user_files: dict[str, str] = {}  # by path, a fingerprint of each copy beyond `[threads] copy`
        self._setup: CommandResult | None = None
        self._has_caches = False  # build caches from an earlier commit were kept
        self._drops_caches = False  # the next sweep deletes the build caches too
        self._inner_caches: list[str] = []  # cache folders inside the environment, such as node_modules/.cache/
        redirect_variables(checkout)

    @property
    def had_leftovers(self) -> bool:
        """Whether the last command here may have seen what was built for an earlier commit."""
        return self._has_caches or self._is_stale

    @property
    def _is_stale(self) -> bool:
        made = self._record
        if not made:
            return False
        may_hold_old_build = made.may_build and made.tree != self.tree
        return made.was_written or may_hold_old_build

    def start_afresh(self) -> None:
        """Make the next `prepare` remove all that was built for an earlier commit, including caches."""
        if self._is_stale or (self._record and self._record.has_failed):
            self._forget()
        self._has_caches = False
        self._drops_caches = True

    async def prepare(
        self,
        *,
        tree: str,
        commit: str,
        config: Config,
        runner: Runner,
        user_files: Iterable[str] = (),
        has_landed: bool,
        keeps_ignored: bool = False,
        before_sweep: Callable[[], None] = lambda: None,
    ) -> CommandResult | None:
        """Check out a tree with its packages and the `user_files`. Returns the set-up's result, if it has run.

        What the last command has written into the environment stays only if the commit that it ran on `has_landed`.
        """
        await self.move(tree, setup=config.threads.setup)
        copies, copies_digest = provision.wanted_copies(self.checkout.home, config.threads)
        parts = (
            config.threads.setup,
            copies_digest,
            sorted(self._manifests.items()),
            self._git.user_env.get("VRALPHY_SLOT"),
        )
        key = hashlib.sha256(ascii(parts).encode()).hexdigest()
        self._forget_if_invalid(key, has_landed=has_landed)
        must_sweep = not (keeps_ignored and self._record)
        if must_sweep:
            before_sweep()
            self._sweep(set(user_files), has_landed=has_landed)
        self.is_new = not self._record
        if not self._record:
            copied = await provision.copy_into(self.checkout, copies, config.gate.timeout)
            setup = provision.setup_command(self.checkout.project, config.threads)
            await self._make(key=key, setup=setup, copied=copied, commit=commit, runner=runner)
        elif self._record.must_repeat and must_sweep:
            await self._run_setup_again(commit, runner)
        has_new_files = await self._copy_user_files(user_files, config.gate.timeout)
        if has_new_files and self._record and self._record.has_failed:
            await self._run_setup_again(commit, runner)
        self._tell_checkout()
        return self._setup

    async def move(self, tree: str, *, setup: str) -> None:
        """Check out the tracked files of a tree, and note the manifests among them.

        The first checkout of a large repository is slow, so it runs in a thread while other jobs go on.
        """
        checkout = self.checkout
        named = provision.files_named_in(self.checkout.project, setup)
        if self.tree:
            checkout.move(tree)
            entries = {path: change.new for path, change in checkout.home.git.diff(self.tree, tree).items()}
            drop_bytecode(self._top, entries)
        else:
            await anyio.to_thread.run_sync(checkout.move, tree)
            entries = self._git.staged()
        paths = {*provision.dependency_files(entries), *(named & entries.keys())}
        paths |= {path for path, item in entries.items() if item.is_submodule}
        manifests = self._manifests | {path: entries[path] for path in paths}
        self._manifests = {path: item for path, item in manifests.items() if item}
        self.tree = tree
        checkout.reset_submodules()

    def _forget_if_invalid(self, key: str, *, has_landed: bool) -> None:
        """Forget an environment that is outdated, damaged, or changed by work that has not landed."""
        if not (made := self._record):
            return
        is_whole = all(os.path.lexists(self._top / path) for path in made.copied | made.kept)
        fingerprint = self._fingerprint()
        is_written = fingerprint != made.fingerprint
        is_spoiled = not has_landed and (is_written or made.has_failed)
        if made.key != key or not is_whole or is_spoiled:
            self._forget()
        elif is_written:
            made.was_written = True
            made.fingerprint = fingerprint
            self._store()

    def _forget(self) -> None:
        self._record = None
        self._setup = None
        self._file.unlink(missing_ok=True)

    def _sweep(self, user_files: set[str], *, has_landed: bool) -> None:
        """Remove all that is outside git, other than the environment, safe caches and unchanged copies."""
        top = self._top
        made = self._record
        earlier_copies = set(self._user_files)
        self._user_files = {
            path: known
            for path, known in self._user_files.items()
            if made and path in user_files and known == provision.fingerprint(top, [path])
        }
        for link in (path for path in top.parent.iterdir() if path.is_symlink()):
            link.unlink()
        keeps_inner_caches = has_landed and not self._drops_caches
        if not keeps_inner_caches:
            for folder in self._inner_caches:
                delete(top / folder)
        self._has_caches = bool(made and keeps_inner_caches and self._inner_caches)
        keep = set(self._user_files)
        if made:
            keep |= made.copied | made.kept
        for path in (path for path in self.checkout.outside_git() if not is_within(path, keep)):
            is_installed = path.endswith("node_modules/") or os.path.exists(top / path / "pyvenv.cfg")
            if self._is_cache(path) and not self._drops_caches:
                self._has_caches = True
            elif is_installed and path not in earlier_copies and has_landed and made:
                # A command of the gate has installed these packages itself, as `uv run` does.
                made.kept.add(path)
                made.was_written = True
                self._store()
            else:
                self._remove(path, keep)
        self._drops_caches = False

    def _remove(self, path: str, keep: set[str]) -> None:
        """Delete a path, except for what lies inside it and is in `keep`."""
        holds_kept_path = path.endswith("/") and any(other.startswith(path) for other in keep)
        if not holds_kept_path:
            delete(self._top / path)
            return
        for entry in os.scandir(self._top / path):
            inner = path + entry.name
            if entry.is_dir(follow_symlinks=False):
                inner += "/"
            if inner not in keep:
                self._remove(inner, keep)

    def _is_cache(self, path: str) -> bool:
        return bool(_CACHE.search(path)) or os.path.exists(self._top / path / _CARGO_MARKER)

    async def _make(self, *, key: str, setup: str, copied: set[str], commit: str, runner: Runner) -> None:
        """Run the set-up command, and record which of its new files are packages and which are build output."""
        git = self._git
        top = self._top
        made: set[str] = set()
        as_copied = provision.fingerprint(top, copied) if setup else ""
        if setup:
            before = self.checkout.outside_git()
            await self._run_setup(setup, commit, runner)
            made = self.checkout.outside_git() - before
        made = {path for path in made if not self._is_cache(path) and "__pycache__" not in path}
        kept = {p for p in made if _INSTALLED.search(p) or kinds.is_lock_file(p) or kinds.is_by_product(top, p)}
        has_installed = bool(kept) or (bool(setup) and as_copied != provision.fingerprint(top, copied))
        has_built = bool(setup) and bool(made - kept or git.paths("ls-files", "-z", "--modified"))
        must_repeat = has_built or (has_installed and self._holds_sources(kept | copied))
        self._record = _Record(
            key=key,
            setup=setup,
            copied=copied,
            kept=kept,
            built={file for path in made - kept for file in self._listed(path)},
            must_repeat=must_repeat,
            may_build=has_installed and not provision.only_installs(self.checkout.project, setup),
            has_failed=bool(self._setup and not self._setup.green),
            tree=self.tree,
        )
        self._store()

    def _listed(self, path: str) -> list[str]:
        files = list(islice(files_under(self._top, path), _MAX_LISTED + 1))
        return files if len(files) <= _MAX_LISTED else [path]

    def _holds_sources(self, places: set[str]) -> bool:
        """Whether the set-up has copied the project's own code, as `pip install .` does. Tests would run that copy."""
        top = self._top
        by_ending = {}
        for path in filter(kinds.is_source, self._git.staged()):
            if os.path.isfile(top / path) and os.path.getsize(top / path) and "vendor/" not in path:
                by_ending[tuple(path.split("/")[-2:])] = path
                by_ending["site-packages", os.path.basename(path)] = path
        for file in (file for place in places for file in files_under(top, place)):
            source = by_ending.get(tuple(file.split("/")[-2:]))
            if source and not os.path.islink(top / file) and filecmp.cmp(top / file, top / source):
                return True
        return False

    async def _run_setup(self, command: str, commit: str, runner: Runner) -> None:
        self._file.unlink(missing_ok=True)  # an environment that a crash has cut short must not count as made
        self.checkout.renew_git(head=commit)
        self._setup = await runner.run(self.checkout.project, "setup", command)

    async def _run_setup_again(self, commit: str, runner: Runner) -> None:
        assert self._record
        await self._run_setup(self._record.setup, commit, runner)
        self._record.tree = self.tree
        self._record.has_failed = bool(self._setup and not self._setup.green)
        self._store()

    async def install_for_work(self, *, commit: str, config: Config, runner: Runner) -> None:
        """Run the set-up on the files as they are, after an engine's work has changed a manifest."""
        if setup := provision.setup_command(self.checkout.project, config.threads):
            await self._run_setup(setup, commit, runner)

    async def _copy_user_files(self, paths: Iterable[str], timeout: float) -> bool:
        """Copy those of the user's files that the checkout lacks, and return whether there were any.

        A folder beside the user's checkout, such as `../library`, gets a symlink beside this one instead.
        """
        source = self.checkout.home.git.top
        missing = []
        for path in (path for path in paths if not os.path.lexists(self._top / path)):
            if path.startswith("../"):
                (self._top.parent / path.removeprefix("../")).symlink_to((source / path).resolve())
            else:
                missing.append(path)
        for path in await provision.copy_into(self.checkout, missing, timeout):
            self._user_files[path] = provision.fingerprint(self._top, [path])
        return bool(missing)

    def _tell_checkout(self) -> None:
        """Tell the checkout which of its paths are copies or the set-up's output, and so not anyone's work."""
        assert self._record
        self.checkout.copied = self._record.copied | self._user_files.keys()
        self.checkout.installed = self._record.kept | self._record.built

    def _store(self) -> None:
        assert self._record
        self._record.fingerprint = self._fingerprint()
        write_file(self._file, to_json(self._record))

    def _fingerprint(self) -> str:
        """A digest of the environment's files without the tools' caches, which it lists in `_inner_caches`."""
        assert self._record
        self._inner_caches = []

        def is_cache(folder: str) -> bool:
            found = bool(_CACHE_IN_ENVIRONMENT.search(folder))
            if found:
                self._inner_caches.append(folder)
            return found

        return provision.fingerprint(self._top, self._record.copied | self._record.kept, skip=is_cache)
