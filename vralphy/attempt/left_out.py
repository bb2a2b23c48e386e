"""Finding what lies in an engine's checkout and is not in its commit, so that a red gate can be explained."""

from itertools import islice

from msgspec import structs

from vralphy.gate.types import Red, missing_packages
from vralphy.repo import kinds
from vralphy.repo.git import files_under
from vralphy.text import listing
from vralphy.utf8 import to_text
from vralphy.workspace.files import Changes
from vralphy.workspace.workspace import Workspace

_CLEAN_CHECKOUT = "The gate ran in a clean checkout of your commit. It lacked these, which may be the cause:"
_MAX_FILES = 5000  # the most files that are looked at in one ignored folder or listing
_CURES = {
    "ignored by git": "if the project needs one, change .gitignore so that it is committed",
    "repositories of their own": "remove the .git inside, so that their files are committed",
    "empty folders": "git keeps none; put a file such as .gitkeep in each, or have the code create it",
    "the user's files": "they are never committed; do without them, or write your own under another name",
    "packages that no manifest names": "if you installed one, add it to the manifest and the lock file",
}


def written_outside_git(workspace: Workspace, changes: Changes) -> dict[str, list[str]]:
    """What the task has written that no commit will hold, by kind. Caches and installed packages do not count."""
    top = workspace.git.top
    project = workspace.project

    def is_by_product(path: str) -> bool:
        return kinds.is_by_product(top, path)

    def is_new(path: str) -> bool:
        return workspace.is_new(path) and not (path in changes.work or project.is_input(path))

    copied = workspace.checkout.copied
    places = [path for path in changes.ignored if not workspace.checkout.is_provided(path)]
    copies = (path for at in copied for path in islice(files_under(top, at, is_by_product), _MAX_FILES))
    ignored = (path for at in places for path in islice(files_under(top, at, is_by_product), _MAX_FILES))
    return {
        "ignored by git": [path for path in ignored if is_new(path) and not is_by_product(path)],
        "repositories of their own": [path for path in changes.touched if path.endswith("/") and is_new(path)],
        "the user's files": [path for path in copies if is_new(path) and not is_by_product(path)],
    }


def uncommittable_code(workspace: Workspace, changes: Changes) -> list[str]:
    """The source files that the task has written where git will not take them."""
    top = workspace.git.top
    ignored, nested_repositories, users_files = written_outside_git(workspace, changes).values()
    ignored_code = [path for path in ignored if kinds.is_source(path) and kinds.is_handmade(top, path)]
    nested_code = [file for path in nested_repositories for file in kinds.handmade(top, path)]
    return [*ignored_code, *nested_code, *users_files]


def explain(workspace: Workspace, red: Red, gate: tuple[str, ...]) -> Red:
    """Add to a gate's failure the files and packages that the engine had, and the gate's clean checkout lacked."""
    git = workspace.git
    files = workspace.files
    changes = files.changes(files.staged)
    found = written_outside_git(workspace, changes)
    folders = git.paths("ls-files", "-z", "--others", "--directory", "--exclude-standard", env=files.staged.index)
    found["empty folders"] = [path for path in folders if path.endswith("/") and not any(files_under(git.top, path))]
    code = (change.new for path, change in files.staged.changes.items() if kinds.is_source(path))
    text = "\n".join([red.output, *gate, *(to_text(data[:200_000]) for data in git.read(code))])
    untracked = [path for path, change in changes.touched.items() if change.untracked and path not in changes.work]
    # An earlier task may have left files too. Those count only if the failure, the gate or the code names them.
    older = (
        path
        for path in (*untracked, *changes.ignored)
        if not (workspace.project.is_input(path) or kinds.is_by_product(git.top, path))
    )
    for path in islice(older, _MAX_FILES):
        if not kinds.is_mentioned(path, text) or workspace.checkout.is_provided(path):
            continue
        is_listed = any(new.startswith(path) for paths in found.values() for new in paths)
        if not is_listed:
            kind = "repositories of their own" if path in untracked else "ignored by git"
            found[kind].append(path)
    found["the user's files"] += _users_files_named(workspace, text)
    found["packages that no manifest names"] = sorted(missing_packages(red.output))
    suspects = {path for paths in found.values() for path in paths if kinds.is_mentioned(path, text)}
    shown = {kind: suspects.intersection(paths) or set(paths) for kind, paths in found.items() if paths}
    lines = [f"- {kind}: {listing(paths, 20)} ({_CURES[kind]})" for kind, paths in shown.items()]
    if not lines:
        return red
    reason = red.reason
    if suspects:
        reason += f"; not in the commit: {listing(suspects)}"
    advice = "\n".join([red.advice, _CLEAN_CHECKOUT, *lines]).strip()
    return structs.replace(red, reason=reason, advice=advice)


def _users_files_named(workspace: Workspace, text: str) -> list[str]:
    """The files that `text` names and that only the user's checkout has. The plan or the guide may mention them."""
    home = workspace.checkout.home
    listed = islice(home.git.paths("ls-files", "-z", "--others", "--directory"), _MAX_FILES)
    absent = (path for path in listed if not (home.is_input(path) or (workspace.git.top / path).exists()))
    return [path for path in absent if kinds.is_mentioned(path, text) and not kinds.in_dependency_folder(path)]
