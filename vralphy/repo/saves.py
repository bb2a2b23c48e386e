"""Saved work, which `vralphy restore` brings back.

A save is a numbered commit under refs/vralphy/saved/. Files that must not or cannot go into git, such as secrets, are
kept as private copies in a folder with the same number.
"""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from vralphy.files import write_file
from vralphy.masking import secrets_in
from vralphy.repo import kinds, private
from vralphy.repo.entry import ABSENT, Entry
from vralphy.repo.git import Difference, Git, GitError, is_file
from vralphy.repo.private import Copy
from vralphy.text import one_line

Content = tuple[int, bytes]  # git's mode, and the bytes of a file or a link's target
PREFIX = "refs/vralphy/saved/"
_PROJECT = "\nProject: /"  # in a save's commit message, this stands between the task and the project's folder
_LARGEST_BLOB = 5_000_000
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "vralphy"), ("EMAIL", "saved@vralphy.invalid"))
}


@dataclass(frozen=True)
class Save:
    id: int
    time: int
    reason: str
    task: str
    commit: str
    base: str | None
    prefix: str | None  # the folder of the task's project, or None if the save does not say

    def is_for(self, prefix: str) -> bool:
        return self.prefix in (None, prefix)


class Saves:
    def __init__(self, git: Git, prefix: str = "") -> None:
        self.git = git
        self._prefix = prefix
        self.folder = git.state / "saved"

    def all(self) -> list[Save]:
        """Oldest first."""
        fields = "refname:lstrip=3", "committerdate:unix", "subject", "body", "objectname", "parent"
        layout = "".join(f"%({name})%00" for name in fields)
        output = self.git.run("for-each-ref", f"--format={layout}", PREFIX)
        values = [value.strip() for value in output.split("\0")]
        rows = zip(*[iter(values)] * len(fields), strict=False)  # one value for each field in a row
        saves = []
        for number, time, reason, body, commit, base in rows:
            if not number.isdecimal():
                continue
            task, marked, prefix = body.partition(_PROJECT)
            saves.append(
                Save(
                    id=int(number),
                    time=int(time),
                    reason=reason,
                    task=task,
                    commit=commit,
                    base=base or None,
                    prefix=prefix if marked else None,
                )
            )
        return sorted(saves, key=lambda save: save.id)

    def store(self, number: int) -> Path:
        """The folder that holds a save's private copies."""
        return self.folder / str(number)

    def copies(self, number: int) -> dict[str, Copy]:
        manifest = self.store(number) / "files.json"
        listed = json.loads(manifest.read_bytes()) if manifest.exists() else {}
        return msgspec.convert(listed, dict[str, Copy])

    def changes(self, number: int) -> dict[str, Difference]:
        return self.git.diff(self.git.resolve(f"{PREFIX}{number}^"), self.git.resolve(f"{PREFIX}{number}"))

    def files(self, save: Save) -> list[str]:
        return sorted({*self.git.diff(save.base, save.commit), *self.copies(save.id)})

    def save_files(
        self, base: str | None, paths: Iterable[str], reason: str, task: str = "", *, private_paths: Iterable[str] = ()
    ) -> int:
        """Save the paths byte for byte. Secrets, large files and what git would alter or refuse get private copies."""
        top = self.git.top
        private_paths = set(private_paths)
        hidden = {path for path in private_paths if is_file(top, path)}
        gone = {}
        public = []
        for path in set(paths) - hidden:
            if not is_file(top, path):
                gone[path] = ABSENT
            elif is_sensitive(top, path):
                hidden.add(path)
            else:
                public.append(path)
        tree = self._tree_with(base, gone, public)
        stored = self.git.diff(base, tree)
        unchanged_or_altered = {
            path for path in public if path not in stored or not self.git.holds_exactly(path, stored[path].new)
        }
        hidden |= unchanged_or_altered
        number = self._record(base, tree, reason, task)
        copies = dict.fromkeys(gone.keys() & private_paths, private.DELETED) if base else {}
        copies |= {path: private.add(self.store(number), top / path) for path in hidden}
        self._write_manifest(number, copies)
        return number

    def _tree_with(self, base: str | None, gone: Mapping[str, Entry], files: list[str]) -> str:
        """`base` with these changes. If git refuses a file, the others are added one by one."""
        with suppress(GitError):
            return self.git.make_tree(base, gone, files)
        with self.git.scratch_index(base) as env:
            self.git.stage(gone, env=env)
            for path in files:
                with suppress(GitError):
                    self.git.stage({}, [path], env)
            return self.git.write_tree(env)

    def save_entries(self, base: str | None, entries: Mapping[str, Entry], reason: str, task: str = "") -> int:
        """Save content that is in git already, keeping secrets out of reach of any ref."""
        secret = {
            path: data
            for path, data in zip(entries, self.git.read(entries.values()), strict=True)
            if data and _holds_secret(path, data)
        }
        public = {path: item for path, item in entries.items() if path not in secret}
        number = self._record(base, self.git.make_tree(base, public), reason, task)
        store = self.store(number)
        modes = {path: 0o120000 if entries[path].is_link else 0o100600 for path in secret}
        copies = {path: private.add_bytes(store, data, modes[path]) for path, data in secret.items()}
        self._write_manifest(number, copies)
        return number

    def save_contents(self, base: str | None, files: Mapping[str, Content | None], reason: str, task: str) -> int:
        """Save files that are neither on this disk nor in git. None stands for a deleted file."""
        hidden = {}
        entries = {}
        for path, file in files.items():
            if not file:
                entries[path] = ABSENT
                continue
            mode, data = file
            if len(data) > _LARGEST_BLOB or _holds_secret(path, data):
                hidden[path] = file
            else:
                entries[path] = Entry(mode=f"{mode:o}", oid=self.git.store(data))
        number = self._record(base, self.git.make_tree(base, entries), reason, task)
        store = self.store(number)
        copies = {path: private.add_bytes(store, data, mode) for path, (mode, data) in hidden.items()}
        self._write_manifest(number, copies)
        return number

    def _write_manifest(self, number: int, copies: Mapping[str, Copy]) -> None:
        if copies:
            write_file(self.store(number) / "files.json", json.dumps(msgspec.to_builtins(copies)))

    def _record(self, base: str | None, tree: str, reason: str, task: str) -> int:
        """Commit the tree under the next free number, and return that number."""
        self.git.state.mkdir(mode=0o700, exist_ok=True)
        body = one_line(task) + _PROJECT + self._prefix if task else ""
        commit = scratch_commit(self.git, base, tree, f"{one_line(reason)}\n\n{body}\n")
        while True:
            taken = self.git.run("for-each-ref", "--format=%(refname:lstrip=3)", PREFIX).split()
            taken += [path.name for path in self.folder.glob("*")]
            number = 1 + max((int(name) for name in taken if name.isdecimal()), default=0)
            try:
                self.git.run("update-ref", f"{PREFIX}{number}", commit, "", env=_IDENTITY)
            except GitError:
                if not self.git.resolve(f"{PREFIX}{number}"):  # if it exists, another work tree took the number
                    raise
            else:
                return number

    def drop_all(self) -> None:
        self.git.drop_refs(PREFIX)
        shutil.rmtree(self.folder, ignore_errors=True)


def scratch_commit(git: Git, base: str | None, tree: str, message: str) -> str:
    """A commit for vralphy's own use, which never joins the user's history."""
    parents = ("-p", base) if base else ()
    return git.run("commit-tree", "--no-gpg-sign", *parents, tree, stdin=message, env=_IDENTITY)


def is_sensitive(top: Path, path: str) -> bool:
    """Whether a file on disk must stay out of git objects."""
    file = top / path
    if file.is_symlink():
        return _holds_secret(path, os.fsencode(file.readlink()))
    if not file.is_file():
        return False
    if file.stat().st_size > _LARGEST_BLOB or not os.access(file, os.R_OK):
        return True
    return _holds_secret(path, file.read_bytes())


def _holds_secret(path: str, data: bytes) -> bool:
    return bool(kinds.has_secret_name(path) or secrets_in(os.fsencode(path)) or secrets_in(data))
