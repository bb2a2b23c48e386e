"""Making the copy of a virtual environment point at its own checkout."""

import os
import re
import shlex
from pathlib import Path

from vralphy.files import write_file

_PACKAGES = "lib/*/site-packages"
# The files that hold the environment's own path, or that of an editable install.
_FILES_WITH_PATHS = (
    "bin/*",
    *(f"{_PACKAGES}/{name}" for name in ("*.pth", "*.egg-link", "*editable*.py", "*/direct_url.json")),
)
_LARGEST_SCRIPT = 1_000_000


def relocate(venv: Path, old: Path, new: Path) -> None:
    """Replace the path `old` with `new` in a copied virtual environment.

    Otherwise its `pip` would install into the original, and its tests would import the original's code.
    """
    mention = re.compile(re.escape(os.fsencode(old)) + rb"(?![\w.-])")
    for file in (file for pattern in _FILES_WITH_PATHS for file in venv.glob(pattern)):
        if file.is_file() and file.resolve() == file and file.stat().st_size < _LARGEST_SCRIPT:
            data = file.read_bytes()
            if b"\0" not in data and mention.search(data):
                relocated = mention.sub(lambda _: os.fsencode(new), data)
                write_file(file, _with_working_shebang(relocated, new))


def _with_working_shebang(script: bytes, new: Path) -> bytes:
    """Replace a `#!` line that has a space or is too long for the kernel with a header valid in both sh and Python."""
    first, _, rest = script.partition(b"\n")
    names_new_path = first.startswith(b"#!" + os.fsencode(new))
    is_usable = b" " not in os.fsencode(new) and len(first) < 128
    if not names_new_path or is_usable:
        return script
    python = os.fsencode(shlex.quote(os.fsdecode(first[2:])))
    return b"#!/bin/sh\n'''exec' " + python + b""" "$0" "$@"\n' '''\n""" + rest
