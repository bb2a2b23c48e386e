"""Which text of each spec the plan was made for. The record is a committed file, so a shallow clone has it too."""

import difflib
import hashlib
import re

from vralphy.files import normalise, read_raw, write_file
from vralphy.project.layout import PLANNED, SPECS, Project
from vralphy.project.specs import INLINE_CHARACTERS, Spec
from vralphy.repo.history import RUN_TRAILER
from vralphy.text import clip, one_line

_HEADER = "# The specs as they were last planned. vralphy writes this file; commit it.\n"
_CODE = re.compile(r"(```.*?```|`[^`\n]+`)", re.DOTALL)
_VERSIONS = 50  # of a spec, in which to look for the text that was planned


def _digest(text: str) -> str:
    """Without what a checkout or a formatter changes: line ends, wrapping, bullets, escapes and signs of emphasis."""
    parts = _CODE.split(normalise(text))
    for index, prose in enumerate(parts[::2]):
        prose = re.sub(r"(?m)^[ \t]*[-+*][ \t]+", "- ", re.sub(r":?-{3,}:?", "---", prose))
        prose = re.sub(r" ?\| ?", "|", re.sub(r"\\(?=[^\w\s]|_)", "", " ".join(prose.split())))
        parts[2 * index] = re.sub(r"(?<![^\W_])_+(?=\S)|(?<=\S)_+(?![^\W_])", lambda found: "*" * len(found[0]), prose)
    bare = re.sub(r"(?m)[ \t]+$", "", "".join(parts))
    return hashlib.sha256(bare.encode(errors="replace")).hexdigest()[:16]


def _name(path: str) -> str:
    return one_line(path, 1000)


def has_record(project: Project) -> bool:
    return (project.root / PLANNED).is_file()


def record(project: Project, specs: list[Spec]) -> None:
    if specs or has_record(project):
        write_file(project.root / PLANNED, _HEADER + "".join(f"{_digest(s.text)} {_name(s.path)}\n" for s in specs))


def _planned(project: Project) -> set[tuple[str, str]] | None:
    """Digests with their paths. With no record, the specs of the last commit in which a run changed the plan."""
    if (text := read_raw(project.root / PLANNED)) is not None:
        return set(re.findall(r"(?m)^([0-9a-f]{16}) (.*\S)", normalise(text)))
    git, plan = project.git, f":(literal){project.plan_path}"
    if not (commit := git.ask("rev-list", "-1", f"--grep=^{RUN_TRAILER}:", git.head, "--", plan)):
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
    files = {path: item for item, _, path in (row.partition("\t") for row in rows) if project.is_frozen(path)}
    texts = (data.decode(errors="replace") for data in git.read(files.values()))
    names = (_name(path.removeprefix(project.prefix)) for path in files)
    return {(_digest(text), name) for text, name in zip(texts, names, strict=True) if text.strip()} or None


def changed_specs(project: Project, specs: list[Spec]) -> list[str]:
    """The paths of the specs that are new, changed or gone. None are, before the first run."""
    if (planned := _planned(project)) is None:
        return []
    changed = {spec.path for spec in specs if (_digest(spec.text), _name(spec.path)) not in planned}
    return sorted(changed | ({path for _, path in planned} - {_name(spec.path) for spec in specs}))


def diff(project: Project, specs: list[Spec], paths: list[str]) -> str:
    planned, now, parts = _planned(project) or set(), {spec.path: spec.text for spec in specs}, []
    for path in paths:
        old = _old_text(project, path, {digest for digest, name in planned if name == _name(path)})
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
    git, path = project.git, project.prefix + path
    for commit in (git.ask("rev-list", f"-{_VERSIONS}", git.head, "--", f":(literal){path}") or "").split():
        if _digest(text := git.ask("cat-file", "blob", f"{commit}:{path}") or "") in digests:
            return normalise(text).strip()
    return None
