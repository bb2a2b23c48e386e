"""Whether two tasks may write the same file, going by their `files`."""

import re

from vralphy.globs import matcher

_WILDCARD = re.compile(r"[*?\[\\]")


def overlap(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Whether two tasks' `files` may name the same file. In doubt they do."""
    return any(_may_meet(one, other) or _may_meet(other, one) for one in ours for other in theirs)


def _may_meet(one: str, other: str) -> bool:
    """Whether two globs may match the same file. The test is not symmetric, so `overlap` tries both orders."""
    if "/" not in one.rstrip("/") and "/" in other.rstrip("/"):  # a bare name matches at any depth
        parts = other.strip("/").split("/")
        is_folder = "." not in parts[-1] or "**" in parts
        return is_folder or any(overlap((one,), (part,)) for part in parts)
    # `start` is a glob's literal text before its first wildcard. `rest` is empty if it has no wildcard.
    start, *rest = _WILDCARD.split(one.strip("/"))
    other_start, *other_rest = _WILDCARD.split(other.strip("/"))
    if not rest:
        return f"{other_start}/".startswith(f"{start}/") or matcher((other,))(start)
    if not other_rest:  # `other` is a plain path; if it is a folder, the wildcard may match inside it
        return other_start.startswith(start) and "." not in other_start
    # Both have wildcards. They are apart if their starts differ, or if they end in different file extensions.
    ending = rest[-1].rpartition("]")[2]
    other_ending = other_rest[-1].rpartition("]")[2]
    endings_agree = ending.endswith(other_ending) or other_ending.endswith(ending)
    both_have_extension = "." in ending and "." in other_ending
    return other_start.startswith(start) and (endings_agree or not both_have_extension)
