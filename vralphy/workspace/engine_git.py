"""What an engine or a command has done with git in a private checkout. It is read before that `.git` is thrown away."""

import os
from dataclasses import dataclass, field

from vralphy.checkouts.checkout import Checkout
from vralphy.repo.entry import Entry
from vralphy.repo.git import Git, is_file
from vralphy.repo.saves import Content
from vralphy.repo.status import unfinished_command

_MAX_COMMITS = 20  # how many of the engine's own stashes and branches are searched for files to save


@dataclass(kw_only=True)
class GitUse:
    fault: str = ""  # why the files cannot be taken as work on top of the base
    has_committed: bool = False
    hidden: dict[str, Content | None] = field(default_factory=dict)  # files that only its commits and stashes hold


def inspect(checkout: Checkout, base: str | None) -> GitUse:
    """Find out what an engine has done with git since HEAD was at `base`."""
    folder = checkout.git_folder
    use = GitUse()
    if command := unfinished_command(folder.path):
        use.fault = f"the engine left a {command} half done"
    inner = folder.open() if folder.has_moved_refs else None
    if not inner:
        return use
    head = inner.resolve("HEAD")
    since = []
    if head:
        revisions = f"{base}..{head}" if base else head
        since = (inner.ask("rev-list", revisions, "--") or "").split()
    use.has_committed = bool(since)
    if head and not inner.contains(head, base):
        use.fault = use.fault or "the engine rewound or rewrote history"
    elif len(_unknown_to_user(checkout, since)) < len(since):
        use.fault = use.fault or "the engine took the commits of another branch"
    for commit in _unknown_to_user(checkout, _tips(inner))[:_MAX_COMMITS]:
        use.hidden = _not_on_disk(checkout, inner, commit) | use.hidden
    return use


def _tips(inner: Git) -> list[str]:
    """The commits of every branch and stash. A stash keeps its untracked files in a third parent."""
    branches = (inner.ask("for-each-ref", "--format=%(objectname)", "refs/heads") or "").split()
    stashes = (inner.ask("rev-list", "--walk-reflogs", "refs/stash", "--") or "").split()
    others = (inner.resolve(name) for name in ("HEAD", *(f"{stash}^3" for stash in stashes)))
    return list(dict.fromkeys([*stashes, *filter(None, others), *branches]))


def _unknown_to_user(checkout: Checkout, commits: list[str]) -> list[str]:
    """Those of the commits that the user's repository lacks, which were therefore made in the checkout."""
    asked = "".join(f"{commit}\n" for commit in commits)
    # Unlike cat-file, this does not make a partial clone fetch what is missing.
    options = "--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin"
    known = checkout.git.run("rev-list", *options, stdin=asked).split() if commits else []
    return [commit for commit in commits if commit not in known]


def _not_on_disk(checkout: Checkout, inner: Git, commit: str) -> dict[str, Content | None]:
    """The files that a commit adds to the user's history, where the checkout now has something else."""
    line = inner.run("rev-list", "--first-parent", "-1000", commit, "--").split()
    own = _unknown_to_user(checkout, line)
    start = next((other for other in line if other not in own), None)
    files: dict[str, Content | None] = {}
    for path, change in inner.diff(start, commit).items():
        is_work = not (checkout.project.is_input(path) or checkout.is_provided(path) or change.new.is_submodule)
        if not (change.new and is_work):
            continue
        is_on_disk = is_file(checkout.top, path) and _holds(inner, path, change.new)
        if not is_on_disk:
            files[path] = int(change.new.mode, 8), inner.read([change.new])[0]
    return files


def _holds(inner: Git, path: str, item: Entry) -> bool:
    return inner.holds_exactly(path, item) or inner.ask("hash-object", "--", f"./{path}") == item.oid


def export_refs(checkout: Checkout, *, branch: str, base: str | None) -> str | None:
    """After a user's command in the checkout, copy its new tags, branches and fetched refs to their repository.

    Returns the commit that the command has moved `branch` forward to, if any.
    """
    git = checkout.home.git
    inner = checkout.git_folder.open() if checkout.git_folder.has_moved_refs else None
    if not inner:
        return None
    theirs = _refs(git)
    made = _refs(inner)
    head = made.pop(f"refs/heads/{branch}", None)
    fetched = [ref for ref in made if ref.startswith("refs/remotes/") and made[ref] != theirs.get(ref)]
    wanted = [f"{ref}:{ref}" for ref in {*fetched, *(made.keys() - theirs.keys())}]
    has_moved = head and head != base and inner.contains(head, base)
    if has_moved:
        wanted.append(f"refs/heads/{branch}")
    if wanted:
        options = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc", "--stdin"
        git.raw("fetch", *options, str(checkout.top), stdin=os.fsencode("\n".join(wanted) + "\n"), allow=(1,))
    return head if has_moved else None


def _refs(git: Git) -> dict[str, str]:
    form = "--format=%(refname) %(objectname) %(symref)"
    listed = git.run("for-each-ref", form, "refs/heads", "refs/tags", "refs/remotes")
    rows = (row.split() for row in listed.splitlines())
    return {name: target for name, target, *points_at in rows if not points_at}
