"""The folders of a project's private checkouts. They outlive a run, so that a set-up is paid for once."""

import hashlib
import itertools
import os
import re
import stat
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from vralphy.checkouts.checkout import STATE, Checkout
from vralphy.errors import Stop
from vralphy.files import data_folder, delete, read_raw, write_file
from vralphy.journal.lock import take_slot, try_lock
from vralphy.project.layout import Project

KEPT_DAYS = 14
HOLDS_WORK = "holds-work"  # a marker file in STATE: the checkout may hold unsaved work, so do not reuse or delete it
_NEEDS_QUOTES = re.compile(r"[^\w@+./-]")
_LASTING_TEMP = Path("/var/tmp")  # unlike /tmp, it survives a reboot, and so does unfinished work


def checkouts_home(project: Project) -> Path:
    """The folder for all private checkouts, chosen so that its path does not disturb the project's tools.

    Makefiles and `activate` scripts fail on a path that needs quotes, and Express serves no file from a hidden folder.
    """
    for folder in (data_folder() / "checkouts", Path.home().resolve() / "vralphy-checkouts"):
        is_plain = not _NEEDS_QUOTES.search(str(folder)) and "/." not in str(folder)
        if is_plain and not folder.is_relative_to(project.git.top):
            return folder
    own = _LASTING_TEMP / f"vralphy-{os.getuid()}"
    own.mkdir(mode=0o700, exist_ok=True)
    found = own.lstat()  # another user of the machine could have created it first
    is_private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077
    if not is_private:
        raise Stop(f"{own} is not a private folder of yours; set XDG_DATA_HOME to a path with no space or dot")
    return own.resolve() / "checkouts"


class CheckoutStore:
    """Hands out a project's private checkouts. Each stays locked until `close`, since runs may overlap."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._name = _NEEDS_QUOTES.sub("_", project.git.top.name).lstrip(".") or "project"
        self._held = ExitStack()

    @property
    def folder(self) -> Path:
        digest = hashlib.sha256(os.fsencode(f"{self.project.git.dir}:{self.project.prefix}")).hexdigest()[:8]
        return checkouts_home(self.project) / f"{self._name}-{digest}"

    def take(self, use: str, *, with_slot: bool = True) -> Checkout:
        """Lock the first free checkout for a `use` such as "gate", or a new one.

        Uses never share a checkout, since each leaves different files behind.
        """
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        tops = (self.folder / f"{use}{number}" / self._name for number in itertools.count(1))
        free = (top for top in tops if not (top.parent / STATE / HOLDS_WORK).exists())
        checkout = next(filter(None, map(self.take_at, free)))
        if with_slot:
            self._give_slot(checkout)
        return checkout

    def take_at(self, top: Path) -> Checkout | None:
        """Lock the checkout at `top`. Returns None if it is in use."""
        checkout = Checkout(self.project, top)
        checkout.state.mkdir(parents=True, exist_ok=True)
        if not (lock := try_lock(checkout.state / "lock")):
            return None
        self._held.enter_context(lock)
        self._held.callback(delete, checkout.git_folder.path)  # it may hold the keys of git-crypt
        os.utime(lock.fileno())
        for stale in checkout.state.glob("*.lock"):  # git leaves its lock files behind if the machine goes down
            stale.unlink()
        return checkout

    def _give_slot(self, checkout: Checkout) -> None:
        """Give the checkout a $VRALPHY_SLOT number that no other checkout in use has.

        It gets its former number if that is free, since the set-up may have made a database for that number.
        """
        file = checkout.state / "slot"
        number, lock = take_slot(self.folder.parent / ".slots", preferred=int(read_raw(file) or 1))
        self._held.enter_context(lock)
        write_file(file, str(number))
        checkout.git.user_env["VRALPHY_SLOT"] = str(number)

    def all(self) -> list[Path]:
        return sorted(state.parent for state in self.folder.glob(f"*/{STATE}"))

    def remove_all(self) -> None:
        for folder in self.all():
            _remove_if_free(folder)

    def remove_unused(self) -> None:
        """Delete the checkouts that have not been used for KEPT_DAYS.

        This covers all projects, since one that was deleted or moved has no more runs to clean up after it.
        """
        for lock in self.folder.parent.glob(f"*/*/{STATE}/lock"):
            with suppress(OSError):  # another run may be removing it
                if time.time() - lock.stat().st_mtime > KEPT_DAYS * 24 * 3600:
                    _remove_if_free(lock.parents[1])

    def close(self) -> None:
        self._held.close()


def _remove_if_free(folder: Path) -> None:
    if (folder / STATE / HOLDS_WORK).exists():
        return
    if lock := try_lock(folder / STATE / "lock"):
        with lock:
            # The state goes first, so that a crash cannot leave it describing files that are gone.
            # The pattern spares the lock file until the folder itself goes.
            for path in (*(folder / STATE).glob("[!l]*"), folder):
                delete(path)
        with suppress(OSError):
            folder.parent.rmdir()
