"""The inputs as texts by path: plan, specs and `.vralphy/`. The user and a run may both change them."""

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
    """As a checkout of the commit or tree would have it."""
    shown = project.git.raw("cat-file", "--filters", f"{commit or project.git.empty_tree}:{path}", allow=(128,))
    return None if shown.returncode else to_text(shown.stdout, exact=True)


def committed_edits(project: Project, old: str, new: str, *, but: str = "") -> Edits:
    """What changes in the inputs from one commit or tree to another. Links are left to git."""
    changes = project.git.diff(old or None, new or None)
    paths = (path for path, change in changes.items() if project.is_input(path) and not change.new.is_link)
    return {path: committed_text(project, new, path) for path in paths if path != but}


def merge_input(project: Project, path: str, *, base: str | None, runs: str | None, users: str | None) -> str | None:
    """Both sides' changes to one input. Raises BadFile for a plan that cannot be read, or merged.

    Notes keep the lines of both. In any other file the user's version wins a conflict.
    """
    if runs in (base, users):
        return users
    if users == base:
        return runs
    if runs is None or users is None:
        return runs if users is None else users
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
