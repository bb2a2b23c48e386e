"""What a git tree or index holds at one path."""

from msgspec import Struct

FILE = "100644"
EXECUTABLE = "100755"
LINK = "120000"
SUBMODULE = "160000"


class Entry(Struct, frozen=True, array_like=True):
    """A mode and an object id. An entry is falsy if there is nothing at the path."""

    mode: str
    oid: str

    @classmethod
    def of(cls, mode: str, oid: str) -> "Entry":
        """Make an entry from git's output, where a mode of zeros means that the path is absent."""
        return ABSENT if mode == "000000" else cls(mode=mode, oid=oid)

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """The reverse of `str`."""
        mode, _, oid = text.partition(" ")
        return cls(mode=mode, oid=oid)

    @classmethod
    def file(cls, oid: str) -> "Entry":
        return cls(mode=FILE, oid=oid)

    def __str__(self) -> str:
        return f"{self.mode} {self.oid}" if self else ""

    def __bool__(self) -> bool:
        return bool(self.mode)

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")

    @property
    def is_link(self) -> bool:
        return self.mode == LINK

    @property
    def is_submodule(self) -> bool:
        return self.mode == SUBMODULE


ABSENT = Entry(mode="", oid="")
