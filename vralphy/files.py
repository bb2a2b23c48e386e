"""Reading and writing the files that people edit."""

import os
import shutil
from pathlib import Path

from vralphy.errors import BadFile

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
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise BadFile(path, None, f"cannot be read: {error.strerror}") from None
    if len(data) > limit:
        raise BadFile(path, None, f"is over the limit of {limit // 10**6} MB; split it")
    return decode(data, path)


def read_text(path: Path) -> str:
    return normalise(read_exact(path))


def write_file(path: Path, content: str | bytes) -> None:
    """Replace the file in one move, so that a crash or a full disk leaves the old one whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{TEMPORARY_PREFIX}{os.getpid()}")
    try:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
