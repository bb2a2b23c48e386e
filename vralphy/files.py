"""Reading and writing the files that people edit."""

import os
import shutil
import stat
from pathlib import Path

from vralphy.errors import BadFile
from vralphy.utf8 import to_bytes, to_text

MAX_BYTES = 2_000_000
BOM = "\ufeff"
TEMPORARY_PREFIX = ".vralphy-tmp-"


def decode(data: bytes, source: object) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadFile(source, line, "is not UTF-8 text; save it as UTF-8") from None


def normalise(text: str) -> str:
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")


def read_exact(path: Path, limit: int = MAX_BYTES) -> str:
    """The text with its BOM and line ends, for editing. A missing file is empty."""
    try:
        # Without O_NONBLOCK, opening a named pipe waits for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise BadFile(path, None, "is a pipe or a device; put a plain file here")
            data = file.read(limit + 1) or b""
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise BadFile(path, None, f"cannot be read: {error.strerror}") from None
    if len(data) > limit:
        raise BadFile(path, None, f"is over the limit of {limit // 10**6} MB; split it")
    return decode(data, path)


def read_text(path: Path) -> str:
    return normalise(read_exact(path))


def read_raw(file: Path) -> str | None:
    """Read any bytes as text that `write_raw` turns back into the same bytes. None if there is no plain file."""
    return to_text(file.read_bytes(), exact=True) if file.is_file() else None


def write_raw(file: Path, text: str) -> None:
    write_file(file, to_bytes(text, exact=True))


def write_file(path: Path, content: str | bytes) -> None:
    """Replace the file in one move, so that a crash or a full disk leaves the old one whole."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise BadFile(path, None, "is not a plain file, so it was not overwritten")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{TEMPORARY_PREFIX}{os.getpid()}")
    try:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def delete(path: Path) -> None:
    """Delete a file or a whole folder, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # package caches make folders read-only
        path.chmod(0o700)
        for child in path.iterdir():
            delete(child)
        path.rmdir()


def signature(file: Path | str) -> tuple[int, int, int] | None:
    """A value that changes whenever the file does; None if the file is gone."""
    try:
        found = os.lstat(file)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def data_folder() -> Path:
    """The folder for the user's data that belongs to no single repository."""
    import platformdirs  # slow to import

    return platformdirs.user_data_path("vralphy").resolve()
