"""Holding endless output in bounded memory."""

from vralphy.utf8 import to_text


class Capture:
    """The first and the last `keep` bytes of a stream."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, block: bytes) -> bytes:
        """Take a block, and return the part of it that belongs to the head."""
        self._total += len(block)
        head = block[: self._keep - len(self._head)]
        self._head += head
        self._tail += block[len(head) :]
        del self._tail[: -self._keep]
        return head

    def rest(self) -> bytes:
        """The tail, after a marker that says how many bytes were cut, if any."""
        cut = self._total - len(self._head) - len(self._tail)
        marker = b"\n[... %d bytes cut ...]\n" % cut if cut else b""
        return marker + self._tail

    def text(self) -> str:
        return to_text(self._head + self.rest())


class Lines:
    """Turns blocks into whole lines, split on newline only and cut at `max_length` bytes."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._partial = bytearray()

    def add(self, block: bytes) -> bytes:
        """The lines that this block completes, each with its newline."""
        first, newline, rest = block.partition(b"\n")
        self._partial += first[: max(0, self._max_length - len(self._partial))]
        if not newline:
            return b""
        whole, last_newline, partial = rest.rpartition(b"\n")
        lines = b"".join((self._partial, newline, whole, last_newline))
        self._partial = bytearray(partial)
        return lines
