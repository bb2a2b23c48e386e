"""Sending and receiving files that have a git filter, such as git-crypt or LFS.

A worker has such a file as git stores it: encrypted, or as a pointer. A work tree on this machine has the decoded
content.
"""

import os
import stat
from collections.abc import Iterable, Mapping

from vralphy.cluster.messages import Files
from vralphy.repo.entry import Entry
from vralphy.repo.git import Git

_HEADER = 10  # how many leading bytes identify a stored form, such as "\0GITCRYPT\0"


def to_send(git: Git, base: str, files: Files) -> Files:
    """Replace each filtered file whose content is in `base` by its stored form, so that it is not sent decrypted."""
    if not (paths := filtered(git, _regular(files))):
        return files
    known = set(_blobs(git, base).values())
    files = dict(files)
    for path, (mode, data) in _regular(files, paths).items():
        hashed = git.raw("hash-object", "--stdin", f"--path={path}", stdin=data)
        blob = hashed.stdout.decode().strip()
        if blob in known:
            files[path] = mode, git.read([Entry.file(blob)])[0]
    return files


def decoded(git: Git, base: str, files: Files) -> Files:
    """Decode the filtered files that a worker has moved or copied. Otherwise git would filter them a second time."""
    paths = filtered(git, _regular(files))
    known = set(_blobs(git, base).values()) if paths else ()
    found: Files = {}
    for path, (mode, data) in _regular(files, paths).items():
        blob = git.object_id(data)
        if blob in known:
            found[path] = mode, git.as_checked_out(path, Entry.file(blob))
    return found


def damaged(git: Git, base: str, files: Files) -> set[str]:
    """The files in which an engine has edited the stored form, which cannot be decoded any more."""
    if not (paths := filtered(git, files)):
        return set()
    blobs = _blobs(git, base)
    headers = set[bytes]()
    for path in paths & blobs.keys():
        item = Entry.file(blobs[path])
        header = git.read([item])[0][:_HEADER]
        if not git.as_checked_out(path, item).startswith(header):
            headers.add(header)
    edited = {p: data for p, (_, data) in _regular(files, paths).items() if data.startswith(tuple(headers))}
    return {path for path, data in edited.items() if git.object_id(data) not in blobs.values()}


def _regular(files: Files, only: set[str] | None = None) -> dict[str, tuple[int, bytes]]:
    """Return the files that are neither deleted nor symlinks. `only` limits them to these paths."""
    wanted = {path: file for path, file in files.items() if only is None or path in only}
    return {path: file for path, file in wanted.items() if file and not stat.S_ISLNK(file[0])}


def filtered(git: Git, paths: Iterable[str], index: Mapping[str, str] | None = None) -> set[str]:
    """Return the paths that have a filter. `index` is the environment of an index to read .gitattributes from."""
    names = b"".join(os.fsencode(path) + b"\0" for path in paths)
    if not names:
        return set()
    cached = ["--cached"] if index else []
    found = git.raw("check-attr", "-z", "--stdin", *cached, "filter", stdin=names, env=index)
    fields = os.fsdecode(found.stdout).split("\0")
    return {path for path, name in zip(fields[::3], fields[2::3], strict=False) if name not in ("unspecified", "unset")}


def _blobs(git: Git, commit: str) -> dict[str, str]:
    """Map each of the commit's files that has a filter to its blob's id."""
    rows = (row.split("\t", 1) for row in git.paths("ls-tree", "-r", "-z", commit) if row.startswith("100"))
    blobs = {path: fields.split()[2] for fields, path in rows}
    with git.scratch_index(commit) as index:
        return {path: blobs[path] for path in filtered(git, blobs, index)}
