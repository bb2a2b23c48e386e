"""Making the copy of a virtual environment point at its own checkout."""

import os
import re
import shlex
from pathlib import Path

from vralphy.files import write_file

# Where the environment's own path is written down, or that of an editable install.
_PACKAGES = "lib/*/site-packages"
_HOLDERS = "bin/*", *(f"{_PACKAGES}/{name}" for name in ("*.pth", "*.egg-link", "*editable*.py", "*/direct_url.json"))
_LARGEST_SCRIPT = 1_000_000


def relocate(venv: Path, old: Path, new: Path) -> None:
    """Or its `pip` would install into the original, and its tests would import the original's code."""
    mention = re.compile(re.escape(os.fsencode(old)) + rb"(?![\w.-])")
    for file in (file for pattern in _HOLDERS for file in venv.glob(pattern)):
        if file.is_file() and file.resolve() == file and file.stat().st_size < _LARGEST_SCRIPT:
            data = file.read_bytes()
            if b"\0" not in data and mention.search(data):
                write_file(file, _startable(mention.sub(lambda _: os.fsencode(new), data), new))


def _startable(script: bytes, new: Path) -> bytes:
    """A `#!` line can hold no space, and little length. This form is valid in both sh and Python."""
    first, _, rest = script.partition(b"\n")
    if not first.startswith(b"#!" + os.fsencode(new)) or (b" " not in os.fsencode(new) and len(first) < 128):
        return script
    python = os.fsencode(shlex.quote(os.fsdecode(first[2:])))
    return b"#!/bin/sh\n'''exec' " + python + b""" "$0" "$@"\n' '''\n""" + rest
