"""Recording which version of each spec the plan was made for.

The record holds a digest of each spec and decision. It is a committed file, so a shallow clone has it too.
"""

import difflib
import re

from vralphy.files import normalise, read_raw, write_file
from vralphy.paths import DECISIONS, PLANNED, SPECS
from vralphy.plan.specs import INLINE_CHARACTERS, Spec
from vralphy.project.decisions import Decisions
from vralphy.project.layout import Project
from vralphy.project.markdown import digest
from vralphy.repo.entry import Entry
from vralphy.repo.history import RUN_TRAILER
from vralphy.text import clip, one_line
from vralphy.utf8 import to_text

_HEADER = "# The specs as they were last planned. vralphy writes this file; commit it.\n"
_VERSIONS = 50  # how many commits of a spec are searched for the text that was planned


def _name(path: str) -> str:
    return one_line(path, 1000)


def has_record(project: Project) -> bool:
    return (project.root / PLANNED).is_file()


def record(project: Project, specs: list[Spec]) -> None:
    """Record that the plan covers these specs and all decisions so far."""
    lines = [f"decision {digest(entry)}\n" for entry in Decisions(project.root).for_planning()]
    if specs or lines or has_record(project):
        write_file(project.root / PLANNED, _spec_record(specs) + "".join(lines))


def start_record(project: Project, specs: list[Spec]) -> bool:
    """Record that only these specs are planned, before new specs or tasks are added.

    Does nothing and returns False if it is already known what was planned.
    """
    if _planned(project) is not None:
        return False
    write_file(project.root / PLANNED, _spec_record(specs))
    return True


def _spec_record(specs: list[Spec]) -> str:
    return _HEADER + "".join(f"{digest(spec.text)} {_name(spec.path)}\n" for spec in specs)


def _new_decisions(project: Project) -> list[str]:
    known = re.findall(r"(?m)^decision ([0-9a-f]{16})", normalise(read_raw(project.root / PLANNED) or ""))
    return [entry for entry in Decisions(project.root).for_planning() if digest(entry) not in known]


def _planned(project: Project) -> set[tuple[str, str]] | None:
    """The digest and path of each planned spec, or None if that is unknown.

    Without a record, the specs are those of the last commit in which a run changed the plan.
    """
    if (text := read_raw(project.root / PLANNED)) is not None:
        return set(re.findall(r"(?m)^([0-9a-f]{16}) (.*\S)", normalise(text)))
    git = project.git
    plan = f":(literal){project.plan_path}"
    commit = git.ask("rev-list", "-1", f"--grep=^{RUN_TRAILER}:", git.head, "--", plan)
    if not commit:
        return None
    rows = git.paths(
        "ls-tree",
        "-r",
        "-z",
        "--format=%(objectmode) %(objectname)%x09%(path)",
        commit,
        "--",
        *(project.prefix + path for path in (SPECS, *project.specs_beside_plan)),
    )
    files = {}
    for row in rows:
        item, _, path = row.partition("\t")
        if project.is_frozen(path):
            files[path] = Entry.parse(item)
    texts = (to_text(data) for data in git.read(files.values()))
    names = (_name(path.removeprefix(project.prefix)) for path in files)
    return {(digest(text), name) for text, name in zip(texts, names, strict=True) if text.strip()} or None


def changed_specs(project: Project, specs: list[Spec]) -> list[str]:
    """The paths of the specs that are new, changed or gone, and of the decisions file if it has a new decision.

    Before the first run, no spec has changed.
    """
    decisions = [DECISIONS] if _new_decisions(project) else []
    if (planned := _planned(project)) is None:
        return decisions
    changed = {spec.path for spec in specs if (digest(spec.text), _name(spec.path)) not in planned}
    gone = {path for _, path in planned} - {_name(spec.path) for spec in specs}
    return sorted(changed | gone) + decisions


def diff(project: Project, specs: list[Spec], paths: list[str]) -> str:
    """For a prompt: how these specs have changed since they were planned."""
    planned = _planned(project) or set()
    now = {spec.path: spec.text for spec in specs}
    parts = []
    for path in paths:
        if path == DECISIONS:
            parts.append("The user has made these decisions since:\n" + "\n".join(_new_decisions(project)))
            continue
        old = _old_text(project, path, {known for known, name in planned if name == _name(path)})
        if old is None:
            rest = f"It now says:\n{now[path]}" if path in now else "It has been deleted."
            parts.append(f"{path} has changed, and this clone lacks its earlier text. {rest}")
        else:
            lines = difflib.unified_diff(old.splitlines(), now.get(path, "").splitlines(), path, path, lineterm="")
            parts.append("\n".join(lines))
    return clip("\n\n".join(parts), INLINE_CHARACTERS)


def _old_text(project: Project, path: str, digests: set[str]) -> str | None:
    if not digests:
        return ""
    git = project.git
    path = project.prefix + path
    commits = git.ask("rev-list", f"-{_VERSIONS}", git.head, "--", f":(literal){path}") or ""
    for commit in commits.split():
        text = git.ask("cat-file", "blob", f"{commit}:{path}") or ""
        if digest(text) in digests:
            return normalise(text).strip()
    return None
