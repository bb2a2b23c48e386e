"""Whether two tasks may write the same file, going by their `files`."""

import re

from vralphy.globs import matcher

_WILDCARD = re.compile(r"[*?\[\\]")


def overlap(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Whether two tasks' `files` may name the same file. In doubt they do."""
    return any(_may_meet(one, other) or _may_meet(other, one) for one in ours for other in theirs)


def _may_meet(one: str, other: str) -> bool:
    if "/" not in one.rstrip("/") and "/" in other.rstrip("/"):  # a bare name matches at any depth
        parts = other.strip("/").split("/")
        is_folder = "." not in parts[-1] or "**" in parts
        return is_folder or any(overlap((one,), (part,)) for part in parts)
    (start, *rest), (other_start, *other_rest) = (_WILDCARD.split(glob.strip("/")) for glob in (one, other))
    if not rest:
        return f"{other_start}/".startswith(f"{start}/") or matcher((other,))(start)
    if not other_rest:  # a wildcard that may match inside a folder
        return start in ("", *(other_start[: at + 1] for at in range(len(other_start)))) and "." not in other_start
    ends = sorted((rest[-1].rpartition("]")[2], other_rest[-1].rpartition("]")[2]), key=len)
    return other_start.startswith(start) and (ends[1].endswith(ends[0]) or not all("." in end for end in ends))
