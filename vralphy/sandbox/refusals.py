"""Guessing from a failed command's output what the sandbox has refused it, and naming the setting that allows it.

Rerunning the command outside the sandbox would be surer, but would run an engine's code unconfined.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from vralphy.paths import CONFIG
from vralphy.project.layout import Project
from vralphy.sandbox.home import SHARED_FOLDERS
from vralphy.sandbox.kinds import Kind
from vralphy.sandbox.rules import Mode, Rules
from vralphy.text import listing

_WRITE_ERRORS = {
    Kind.BUBBLEWRAP: r"read-only file ?system|\bEROFS\b",
    Kind.LANDLOCK: r"permission denied|\bEACCES\b",
    Kind.SEATBELT: r"operation not permitted|\bEPERM\b",
}
_NOT_THERE = r"no such file|not found|\bENOENT\b|not exist|nonexistent|(cannot|can't|could not|unable to) (find|open)"
_PATH = re.compile(r"""['"`‘](~?/[^'"`’]+)['"`’]|(?<![^\s(=])(~?/[^:'"`(),]+?)(?=[:,)]| \(|$)""")
_NO_NAMESPACE = re.compile(r"(?m)^(bwrap|unshare): .*(namespace|uid.map|not permitted)|No usable sandbox")


def of_variables(output: str, withheld: Iterable[str]) -> str:
    """Advice if the output names a withheld variable; otherwise empty."""
    names = [name for name in withheld if re.search(rf"\b{re.escape(name)}\b", output)]
    if not names:
        return ""
    return f"it names {listing(names)}, which vralphy withholds; if it is safe to use, add it to pass_env in {CONFIG}"


def of_paths(output: str, rules: Rules, project: Project, kind: Kind) -> str:
    """Advice if the output points to a hidden path, a refused write or a nested sandbox; otherwise empty."""
    if _NO_NAMESPACE.search(output):
        return f"this sandbox allows no other sandbox or container inside it; set sandbox = false in {CONFIG}"
    looked_for = _paths(_lines(_NOT_THERE, output))
    if hidden := {path for path in looked_for if os.path.exists(path) and _is_out_of_sight(path, rules, project)}:
        return _cure(hidden, "sandbox_readable")
    if hidden := {p.parent for p in _paths(_lines("nonexistent", output)) if _is_out_of_sight(p, rules, project)}:
        return _cure(set(filter(Path.is_dir, hidden)), "sandbox_writable")
    lines = _lines(_WRITE_ERRORS[kind], output)
    if refused := set(_folders_to_open(_paths(lines), rules, project)):
        return _cure(refused, "sandbox_writable")
    names_no_path = lines and not any(_PATH.search(re.sub(r"^\S*sh: ", "", line)) for line in lines)
    if (names_no_path and kind is Kind.BUBBLEWRAP) or "write a readonly database" in output:
        cure = f"add the folder that it writes to to sandbox_writable in {CONFIG}"
        return f"the sandbox has probably refused it a write; {cure}"
    return ""


def _lines(error: str, output: str) -> list[str]:
    return [line for line in output.replace("\0", "").split("\n") if re.search(error, line, re.IGNORECASE)]


def _paths(lines: list[str]) -> list[Path]:
    """The last path of each line, since an earlier one is the program's own."""
    found = (quoted or bare for line in lines for quoted, bare in _PATH.findall(line)[-1:])
    return [Path(os.path.realpath(os.path.expanduser(path))) for path in found]


def _is_out_of_sight(path: Path, rules: Rules, project: Project) -> bool:
    return rules.mode_of(path) is Mode.HIDDEN and not project.git.top.is_relative_to(path)


def _folders_to_open(paths: list[Path], rules: Rules, project: Project) -> Iterator[Path]:
    """The folders to make writable, so that writes to these paths would succeed."""
    home = Path.home().resolve()
    never_suggested = Path("/proc"), Path("/sys"), Path("/dev"), project.git.top
    for path in paths:
        if any(map(path.is_relative_to, never_suggested)):
            continue
        folder = next(filter(os.path.isdir, (path, *path.parents)))
        is_shared = home.is_relative_to(folder) or folder in (home / name for name in SHARED_FOLDERS)
        is_writable_outside = os.access(folder, os.W_OK)
        if is_writable_outside and rules.mode_of(path) is not Mode.WRITABLE:
            # Of a folder that many programs share, suggest only the entry that leads to the path.
            yield folder.joinpath(*path.relative_to(folder).parts[:1]) if is_shared else folder


def _cure(paths: set[Path], setting: str) -> str:
    if not paths:
        return ""
    home = Path.home().resolve()
    names = (f"~/{path.relative_to(home)}" if path.is_relative_to(home) else str(path) for path in sorted(paths))
    listed = ", ".join(json.dumps(name, ensure_ascii=False) for name in names)
    create = "" if all(path.exists() for path in paths) else "create that and "
    return f"the sandbox keeps it from {listed}; {create}add it to {setting} in {CONFIG}"
