"""Files with a git filter, such as git-crypt's. A worker has their stored form, and a work tree here the other."""

import os
import stat
from collections.abc import Iterable, Mapping

from vralphy.cluster.messages import Files
from vralphy.repo.entry import Entry
from vralphy.repo.git import Git

_HEADER = 10  # bytes that tell a stored form, such as "\0GITCRYPT\0"


def to_send(git: Git, base: str, files: Files) -> Files:
    """A moved or copied file goes as it is stored, so that no decrypted text travels."""
    if not (paths := filtered(git, _regular(files))):
        return files
    known = set(_blobs(git, base).values())
    files = dict(files)
    for path, (mode, data) in _regular(files, paths).items():
        if (blob := git.raw("hash-object", "--stdin", f"--path={path}", stdin=data).stdout.decode().strip()) in known:
            files[path] = mode, git.read([Entry.file(blob)])[0]
    return files


def decoded(git: Git, base: str, files: Files) -> Files:
    """Of a worker's files, the moved and copied ones as a checkout has them. Git would else filter them twice."""
    paths = filtered(git, _regular(files))
    known = set(_blobs(git, base).values()) if paths else ()
    found = ((path, mode, git.object_id(data)) for path, (mode, data) in _regular(files, paths).items())
    return {path: (mode, git.as_checked_out(path, Entry.file(blob))) for path, mode, blob in found if blob in known}


def damaged(git: Git, base: str, files: Files) -> set[str]:
    """The files in which an engine has edited the stored form, which cannot be decoded any more."""
    if not (paths := filtered(git, files)):
        return set()
    blobs = _blobs(git, base)
    headers = set[bytes]()
    for path in paths & blobs.keys():
        header = git.read([item := Entry.file(blobs[path])])[0][:_HEADER]
        if not git.as_checked_out(path, item).startswith(header):
            headers.add(header)
    edited = {p: data for p, (_, data) in _regular(files, paths).items() if data.startswith(tuple(headers))}
    return {path for path, data in edited.items() if git.object_id(data) not in blobs.values()}


def _regular(files: Files, only: set[str] | None = None) -> dict[str, tuple[int, bytes]]:
    return {p: file for p, file in files.items() if file and not stat.S_ISLNK(file[0]) and (only is None or p in only)}


def filtered(git: Git, paths: Iterable[str], index: Mapping[str, str] | None = None) -> set[str]:
    if not (names := b"".join(os.fsencode(path) + b"\0" for path in paths)):
        return set()
    found = git.raw("check-attr", "-z", "--stdin", *(["--cached"] if index else []), "filter", stdin=names, env=index)
    fields = os.fsdecode(found.stdout).split("\0")
    return {path for path, name in zip(fields[::3], fields[2::3], strict=False) if name not in ("unspecified", "unset")}


def _blobs(git: Git, commit: str) -> dict[str, str]:
    """By path, those of the commit's files that have a filter."""
    rows = (row.split("\t", 1) for row in git.paths("ls-tree", "-r", "-z", commit) if row.startswith("100"))
    blobs = {path: fields.split()[2] for fields, path in rows}
    with git.scratch_index(commit) as index:
        return {path: blobs[path] for path in filtered(git, blobs, index)}
