"""A diff for a prompt. Source and tests come first, and generated files are only named."""

import re
from collections.abc import Callable
from itertools import groupby

from vralphy.repo import kinds
from vralphy.repo.git import Git
from vralphy.text import clip, listing
from vralphy.utf8 import to_text

_GENERATED = re.compile(r"\.min\.(js|css)$|\.(map|svg)$|(_pb2(_grpc)?\.pyi?|\.pb\.\w+|[._](generated|gen)\.\w+)$")
_MAYBE_GENERATED = re.compile(r"(^|/)(dist|vendor|node_modules|(__)?generated(__)?)/")  # people use such names too
_SOURCE, _OTHER, _DOCUMENT, _LAST = range(4)  # the order in which files get room in the prompt
_MAX_PATHS = 1000  # the most paths whose patches are read from git
_LEAST_SHARE = 600  # characters; a smaller part of a file's diff shows nothing
_OPTIONS = "--no-color", "--no-ext-diff", "--find-renames", "--src-prefix=a/", "--dst-prefix=b/", "--no-relative"


def prompt_diff(git: Git, old: str | None, new: str | None, *, limit: int, without: Callable[[str], bool]) -> str:
    """The diff of two trees or commits, given by id, in about `limit` characters. `without` picks paths to omit."""
    changes = {path: change for path, change in git.diff(old, new).items() if not without(path)}
    wanted = sorted((path for path in changes if not _is_written_by_tool(path)), key=_rank)[:_MAX_PATHS]
    parts = list[str]()
    unseen = set(changes).difference(wanted)
    for rank, paths in groupby(wanted, key=_rank):
        # `.gitattributes` can make git treat a source file as binary, which would hide its changes.
        group = _patches(git, old or git.empty_tree, new or git.empty_tree, [*paths], as_text=rank == _SOURCE)
        shown = _fitted(group, limit - sum(map(len, parts)))
        parts += [shown[path] for path in group if path in shown]
        unseen |= group.keys() - shown.keys()
    names = [f"{path} (+{c.added} -{c.removed})" for path, c in changes.items() if path in unseen]
    ending = f"\nChanged too, and not shown: {listing(names, 100)}\n" if names else ""
    return "".join(parts) + ending


def _is_written_by_tool(path: str) -> bool:
    return kinds.is_lock_file(path) or bool(_GENERATED.search(path))


def _rank(path: str) -> int:
    if _MAYBE_GENERATED.search(path):
        return _LAST
    if kinds.is_source(path):
        return _SOURCE
    return _DOCUMENT if kinds.is_document(path) else _OTHER


def _patches(git: Git, old: str, new: str, paths: list[str], *, as_text: bool) -> dict[str, str]:
    """The patch for each path. Git lists names in the order of the patches, and gives two for a change of type."""
    between = old, new, "--", *(f":(literal){path}" for path in paths)
    form = "--text" if as_text else "--submodule=short"
    text = to_text(git.raw("diff", *_OPTIONS, form, "-p", *between).stdout).replace("\0", "")
    by_header: dict[str, str] = {}
    for patch in re.split(r"(?m)^(?=diff --git )", text)[1:]:
        header = patch.partition("\n")[0]
        by_header[header] = by_header.get(header, "") + patch
    names = git.paths("diff", *_OPTIONS, "--name-only", "-z", *between)
    return dict(zip(names, by_header.values(), strict=False))


def _fitted(patches: dict[str, str], room: int) -> dict[str, str]:
    """Small files are shown whole, and the large ones share the rest, so that none crowds the others out."""
    shown = {}
    for index, path in enumerate(sorted(patches, key=lambda path: len(patches[path]))):
        if room >= min(_LEAST_SHARE, len(patches[path])):
            share = room // (len(patches) - index)
            shown[path] = clip(patches[path], max(share, _LEAST_SHARE))
            room -= len(shown[path])
    return shown
