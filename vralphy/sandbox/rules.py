"""What a confined command may do with each path, in a form that every kind of sandbox understands."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

_MAX_LINKS = 40  # as many as Linux follows for one path


class Mode(Enum):
    WRITABLE = auto()
    READ_ONLY = auto()
    HIDDEN = auto()


@dataclass(frozen=True, kw_only=True)
class Access:
    """What one program needs, or must not have, besides what every command gets."""

    variables: tuple[str, ...] = ()  # names, with * for any text
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()  # inside those that are writable
    hidden: tuple[Path, ...] = ()

    def is_in_writable(self, path: Path) -> bool:
        return not set(path.parents).isdisjoint(self.writable)


class Rules:
    """A path has the mode of the nearest folder that has one. Without any, it is read-only."""

    def __init__(self) -> None:
        self._modes: dict[Path, Mode] = {}
        self._links: dict[Path, str] = {}

    def set(self, mode: Mode, paths: Iterable[Path]) -> None:
        """Give these paths a mode, skipping those that do not exist."""
        for path in filter(os.path.exists, paths):
            self._modes[path.resolve()] = mode
            if mode is not Mode.HIDDEN:
                self._links.update(_links_on_the_way(path))

    def show(self, paths: Iterable[Path]) -> None:
        """Make paths readable if they are hidden. One that is writable stays so."""
        for path in filter(os.path.exists, paths):
            self._links.update(_links_on_the_way(path))
            real = path.resolve()
            if self.mode_of(real) is Mode.HIDDEN:
                self._modes[real] = Mode.READ_ONLY

    def mode_of(self, path: Path) -> Mode:
        places = (place for place in (path, *path.parents) if place in self._modes)
        return self._modes.get(next(places, path), Mode.READ_ONLY)

    def changes(self) -> list[tuple[Path, Mode]]:
        """The paths whose mode differs from that of their folder. A folder comes before what is in it."""
        ordered = sorted(self._modes.items(), key=lambda item: item[0].parts)
        return [(path, mode) for path, mode in ordered if path == path.parent or mode is not self.mode_of(path.parent)]

    def hidden_links(self) -> dict[Path, str]:
        """The links that lead to visible paths from inside hidden folders, each with its target."""
        return {link: target for link, target in self._links.items() if self.mode_of(link.parent) is Mode.HIDDEN}


def _links_on_the_way(path: Path) -> Iterator[tuple[Path, str]]:
    """Each symbolic link that is followed to reach this path, with its target."""
    pending = [path.absolute()]
    for _ in range(_MAX_LINKS):
        if not pending:
            return
        current = pending.pop()
        for link in filter(os.path.islink, (current, *current.parents)):
            folder = link.parent.resolve()
            target = os.readlink(link)
            yield folder / link.name, target
            pending.append(folder / target)
