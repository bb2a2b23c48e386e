"""The full sandbox, on Linux: bubblewrap hides paths and processes, and can give a command a network of its own."""

import os
import shutil
from pathlib import Path

from vralphy.sandbox.rules import Mode, Rules

# Under /dev: KVM and the GPUs. Tests that need one would be skipped without it, and the gate would stay green.
_DEVICES = ("kvm", "dri", "nvidia*", "kfd", "dxg", "accel")


def wrapper(rules: Rules, *, has_own_network: bool, seals_hidden: bool) -> list[str]:
    """The bwrap arguments to put before a command.

    A hidden folder looks empty. Writes to it are lost when the command ends; with `seals_hidden` they fail instead.
    """
    argv = [shutil.which("bwrap") or "bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--cap-drop", "ALL"]
    argv += ["--unshare-pid", "--proc", "/proc"]
    if has_own_network:
        argv.append("--unshare-net")
    for device in (device for pattern in _DEVICES for device in Path("/dev").glob(pattern)):
        argv += ["--dev-bind-try", str(device), str(device)]
    emptied = []
    for path, mode in rules.changes():
        if mode is not Mode.HIDDEN:
            argv += ["--bind-try" if mode is Mode.WRITABLE else "--ro-bind-try", str(path), str(path)]
        elif path.is_dir():
            argv += ["--tmpfs", str(path)]
            emptied.append(path)
        else:
            argv += ["--dev-bind", os.devnull, str(path)]
    for link, target in rules.hidden_links().items():
        argv += ["--symlink", target, str(link)]
    if seals_hidden:
        for folder in emptied:
            argv += ["--remount-ro", str(folder)]
    return [*argv, "--"]
