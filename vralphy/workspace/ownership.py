"""Changes to files that are not the engine's: putting them back, or saying that they stay."""

import os
from collections.abc import Iterable

from vralphy.files import write_file
from vralphy.text import listing
from vralphy.workspace.state import Tree, read_raw


def protected_note(paths: Iterable[str]) -> str:
    return f"These files are protected, and your changes to them were put back: {listing(paths)}"


def mind_config(tree: Tree) -> bool:
    """By content and not through git, since `.vralphy/` may be ignored."""
    path, wanted = tree.config_path, tree.state.config
    file = tree.git.top / path
    if read_raw(file) == wanted:
        return False
    if file.exists():
        tree.save_version(path, f"changes to {path}")
    if wanted is None:
        file.unlink()
    else:
        write_file(file, wanted.encode(errors="surrogateescape"))
    tree.recorder.notice("protected", f"{path} was changed during the run, and has been put back")
    tree.recorder.tell_engine(protected_note([path]))
    return True


def mind_belongings(tree: Tree, by_gate: bool) -> bool:
    """Deleted files come back. Changed ones stay, since the user may be the one editing."""
    safe, recorder = tree.safe, tree.recorder
    gone, changed = safe.inspect()
    protected = [path for path in changed if tree.is_protected(path)]
    if protected:
        tree.save(protected, f"changes to protected files: {listing(protected)}")
        recorder.tell_engine(protected_note(protected))
    blocked = {}
    for path in (*gone, *protected):
        try:
            safe.put_back(path, changed.get(path))
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            blocked[path] = safe.copy_of(path)
    if blocked:
        tree.save_copies(blocked, f"your files, whose place is taken: {listing(blocked)}")
        tree.state.belongings.release(blocked)
    if gone:
        recorder.notice("user_files", f"your untracked files were deleted, and are back: {listing(gone)}")
    report_left_in_place(tree, changed)
    first_time = {
        path: copy
        for path, copy in changed.items()
        if path not in (*protected, *tree.reported, tree.config_path)
        if not tree.project.is_note(path)
    }
    if first_time:
        names = listing(first_time)
        tree.reported.update(first_time)
        tree.save_copies(first_time, f"your files, before they changed: {names}")
        recorder.notice("user_files", f"changed during the run, and never committed: {names}")
        recorder.tell_engine(f"These files are the user's and are never committed: {names}")
    if not by_gate and not all(map(tree.project.is_input, changed)):
        tree.state.code = os.urandom(16).hex()  # the gate may depend on them: no verdict holds
    safe.drop_unused(changed.values())
    return bool(gone or protected)


def report_left_in_place(tree: Tree, paths: Iterable[str]) -> None:
    for path in sorted(paths):
        if tree.project.is_frozen(path) and tree.freezes_specs and not tree.protects_specs:
            text = f"{path} was changed and stays uncommitted; this run keeps the old text"
            tree.recorder.notice("spec_changed", text)
        elif path.endswith("/") and not tree.state.belongings.includes(path, tracked=False):
            tree.recorder.notice("left_out", f"not committed: {path} is a repository of its own")
