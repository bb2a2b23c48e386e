"""Turns a scratch repository into one JSON file, and back again in any folder.

vralphy's state holds absolute paths, digests of them, inode numbers and file times. The JSON file has
placeholders for these, and `unpack` fills in what the release would have written in the new folder.
"""

import base64
import hashlib
import json
import os
import re
import sqlite3
import time
from contextlib import closing

JOURNAL = "project/.git/vralphy/journal.sqlite"
NO_SUCH_PID = 2**22 + 1  # above the highest that Linux and macOS give out
_LEFT_OUT = re.compile(r"project/\.git/(hooks|branches|description|vralphy/journal\.sqlite)")


def _paths(folder):
    """Everything in the repository and in vralphy's worktrees, by its name in the scratch folder."""
    found = [*(folder / "project").rglob("*"), *(folder / "home/.local/share/vralphy").rglob("*")]
    return {str(path.relative_to(folder)): path for path in sorted(found)}


def _place_values(folder):
    """What depends on the folder. The formulas are the release's: do not update them to follow the code."""
    workflow = str(folder / "project/flow.prose"), "main", []
    return {
        "@FOLDER@": str(folder),
        "@GIT_DIGEST@": hashlib.sha256(os.fsencode(folder / "project/.git")).hexdigest()[:8],
        "@WORKFLOW_DIGEST@": hashlib.sha256(ascii((workflow,)).encode()).hexdigest()[:24],
    }


def _stat_values(folder):
    """How a checkpoint recognises the user's files."""
    values = {}
    for name, path in _paths(folder).items():
        if name.startswith("project/") and not name.startswith("project/.git/"):
            stat = path.lstat()
            values[f"@SIGNATURE {name}@"] = json.dumps([stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
            values[f"@IDENTITY {name}@"] = json.dumps([stat.st_ino, stat.st_mtime_ns])
    return values


def _replace(text, pairs):
    for old, new in pairs:
        text = text.replace(old, new)
    return text


def _is_git_index(path):
    """vralphy keeps indexes of its own, under other names than git's."""
    return path.read_bytes().startswith(b"DIRC")


def pack(folder):
    pairs = [(value, placeholder) for placeholder, value in (_place_values(folder) | _stat_values(folder)).items()]
    with closing(sqlite3.connect(folder / JOURNAL)) as db:
        [version] = db.execute("PRAGMA user_version").fetchone()
        statements = ["PRAGMA journal_mode = WAL;", f"PRAGMA user_version = {version};", *db.iterdump()]
    journal = [re.sub(r'"pid": \d+', f'"pid": {NO_SUCH_PID}', _replace(line, pairs)) for line in statements]
    state = {"journal": journal, "empty folders": [], "text": {}, "base64": {}}
    for name, path in _paths(folder).items():
        name = _replace(name, pairs)
        if _LEFT_OUT.match(name):
            continue
        if path.is_dir():
            state["empty folders"] += [] if any(path.iterdir()) else [name]
        elif _is_git_index(path) or "/.git/objects/" in name:
            state["base64"][name] = base64.b64encode(path.read_bytes()).decode()
        else:
            state["text"][name] = re.sub(r"\(pid \d+\)", f"(pid {NO_SUCH_PID})", _replace(path.read_text(), pairs))
    return state


def unpack(state, folder):
    pairs = list(_place_values(folder).items())
    files = {name: base64.b64decode(data) for name, data in state["base64"].items()}
    files |= {name: _replace(text, pairs).encode() for name, text in state["text"].items()}
    for name in state["empty folders"]:
        (folder / _replace(name, pairs)).mkdir(parents=True)
    for name, content in files.items():
        path = folder / _replace(name, pairs)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    with closing(sqlite3.connect(folder / JOURNAL)) as db:
        db.executescript(_replace("\n".join(state["journal"]), [*pairs, *_stat_values(folder).items()]))
    # A file that is newer than the last heartbeat counts as a person's edit, and all of these are new.
    now = time.time_ns()
    for heartbeat in folder.glob("project/.git/vralphy/trees/*/heartbeat"):
        os.utime(heartbeat, ns=(now, now))
