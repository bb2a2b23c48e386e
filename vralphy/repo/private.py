"""Copies of files that must not enter git objects, readable by their owner only."""

import hashlib
import os
import shutil
import stat
import tempfile
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct


class Copy(Struct, frozen=True, array_like=True):
    digest: str
    mode: int

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


DELETED = Copy(digest="", mode=0)  # records a deleted file in a submodule, which no tree of the project can do


def add(store: Path, file: Path) -> Copy:
    """Copy a file or a link into a store, where it is named by its content."""
    mode = file.lstat().st_mode
    if stat.S_ISLNK(mode):
        return add_bytes(store, os.fsencode(os.readlink(file)), mode)
    if not os.access(file, os.R_OK):
        file.chmod(stat.S_IMODE(mode) | stat.S_IRUSR)
    with file.open("rb") as source:
        return Copy(digest=_write(store, source), mode=mode)


def add_bytes(store: Path, data: bytes, mode: int) -> Copy:
    return Copy(digest=_write(store, BytesIO(data)), mode=mode)


def _write(store: Path, source: BinaryIO) -> str:
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with tempfile.NamedTemporaryFile(dir=store, delete=False) as target:
        while block := source.read(1 << 20):
            digest.update(block)
            target.write(block)
    os.replace(target.name, store / digest.hexdigest())
    return digest.hexdigest()


def put(store: Path, copy: Copy, file: Path) -> None:
    """Write a copy back, replacing any file that is there."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    if copy.is_link:
        file.symlink_to(os.fsdecode((store / copy.digest).read_bytes()))
    elif copy != DELETED:
        file.touch(0o600)
        shutil.copyfile(store / copy.digest, file)
        file.chmod(stat.S_IMODE(copy.mode))
