"""Reading and merging the inputs (plan, specs and `.vralphy/`), which the user and a run may both change."""

from collections.abc import Mapping
from pathlib import Path

from vralphy.files import read_raw
from vralphy.plan.merge import merge_plans
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.merge import merge_text
from vralphy.utf8 import to_bytes, to_text

Texts = dict[str, str]
Edits = dict[str, str | None]  # None stands for a file that is deleted, or was never there


def read_inputs(project: Project) -> Texts:
    paths = (path for path in project.inputs_on_disk() if not kinds.in_dependency_folder(path))
    return {path: text for path in paths if (text := read_raw(project.git.top / path)) is not None}


def is_linked(top: Path, path: str) -> bool:
    """Whether a path is a link, or leads through one."""
    return (top / path).resolve() != top / path


def edits_between(old: Mapping[str, str], new: Mapping[str, str]) -> Edits:
    return {path: new.get(path) for path in {*old, *new} if old.get(path) != new.get(path)}


def with_edits(texts: Mapping[str, str], edits: Mapping[str, str | None]) -> Texts:
    return {path: text for path, text in {**texts, **edits}.items() if text is not None}


def committed_text(project: Project, commit: str, path: str) -> str | None:
    """A file's text as a checkout of the commit or tree would have it, with git's filters applied."""
    shown = project.git.raw("cat-file", "--filters", f"{commit or project.git.empty_tree}:{path}", allow=(128,))
    return None if shown.returncode else to_text(shown.stdout, exact=True)


def committed_edits(project: Project, old: str, new: str, *, but: str = "") -> Edits:
    """How the inputs change from one commit or tree to another, apart from symlinks and the path `but`."""
    changes = project.git.diff(old or None, new or None)
    paths = (path for path, change in changes.items() if project.is_input(path) and not change.new.is_link)
    return {path: committed_text(project, new, path) for path in paths if path != but}


def merge_input(project: Project, path: str, *, base: str | None, runs: str | None, users: str | None) -> str | None:
    """Merge the run's and the user's changes to one input. Raises BadFile for a plan that cannot be read or merged.

    In a conflict, notes such as the guide keep the lines of both sides. In any other file the user's version wins. An
    edit wins over a deletion.
    """
    if runs in (base, users):
        return users
    if users == base:
        return runs
    if users is None:
        return runs
    if runs is None:
        return users
    if path == project.plan_path:
        return merge_plans(*(Plan(text, project.plan) for text in (base or "", runs, users))).text
    merged, is_clean = merge_text(
        project.git,
        current=to_bytes(users, exact=True),
        base=to_bytes(base or "", exact=True),
        saved=to_bytes(runs, exact=True),
        union=project.is_note(path),
    )
    return to_text(merged, exact=True) if is_clean else users
