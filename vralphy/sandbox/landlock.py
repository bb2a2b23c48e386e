"""Confining writes with Landlock, which needs no user namespace. This runs as a script, before the command.

Its arguments are paths that start with + if they are writable and with - if not, then `--`, then the command.
It imports little, since every command waits for it.
"""

import ctypes
import os
import signal
import struct
import sys

# The numbers of Landlock's three system calls, which are the same on every architecture.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446

# Constants from <linux/landlock.h> and <linux/prctl.h>.
_ASK_VERSION = 1
_PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE = 1 << 1
_TRUNCATE = 1 << 14
_CHANGE_FOLDER = 0b11_1111_1111 << 4  # remove, make and move what is in it
_SIGNALS = 1 << 1
_libc = ctypes.CDLL(None, use_errno=True)


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    values = (ctypes.c_long(value) if isinstance(value, int) else value for value in (number, *arguments))
    result = int(_libc.syscall(*values))
    if result < 0:
        raise OSError(os.strerror(ctypes.get_errno()))
    return result


def _writable_parts(path: str, closed: list[str]) -> list[str]:
    """The paths to allow so that `path` is writable except for those in `closed`.

    Landlock cannot deny part of an allowed folder, so a folder with such a part is allowed entry by entry.
    """
    if path in closed:
        return []
    inside = [other for other in closed if other.startswith(path.rstrip("/") + "/")]
    if not inside:
        return [path]
    entries = os.scandir(path) if os.access(path, os.R_OK) else ()
    return [part for entry in entries if not entry.is_symlink() for part in _writable_parts(entry.path, inside)]


def _restrict(writable: list[str], closed: list[str]) -> None:
    version = _syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:
        raise OSError("before Linux 5.19 it lets no file move to another folder")
    on_files = _WRITE_FILE
    if version >= 3:
        on_files |= _TRUNCATE
    scopes = _SIGNALS if version >= 6 else 0  # no signals to processes outside the sandbox
    handled = struct.pack("QQQ", on_files | _CHANGE_FOLDER, 0, scopes)
    ruleset = _syscall(_CREATE_RULESET, handled, len(handled), 0)
    for path in (part for folder in writable for part in _writable_parts(folder, closed)):
        try:
            opened = os.open(path, os.O_PATH)
            rights = on_files
            if os.path.isdir(opened):
                rights |= _CHANGE_FOLDER
            _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
            os.close(opened)
        except OSError:  # the path has gone in the meantime, and so stays read-only
            continue
    _libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _syscall(_RESTRICT_SELF, ruleset, 0)


def main(arguments: list[str]) -> None:
    end = arguments.index("--")
    paths = arguments[:end]
    command = arguments[end + 1 :]
    try:
        _restrict(
            writable=["/dev", "/proc", *(path[1:] for path in paths if path[0] == "+")],
            closed=[path[1:] for path in paths if path[0] == "-"],
        )
    except OSError as error:
        sys.exit(str(error))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(sys.argv[1:])
