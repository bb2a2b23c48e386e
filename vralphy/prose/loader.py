"""Finding and loading a workflow, with the programs and skills that it uses. Only local files are read."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from vralphy.errors import Stop
from vralphy.files import normalise
from vralphy.paths import FOLDER
from vralphy.prose.syntax.checker import Checker
from vralphy.prose.syntax.nodes import Definition, Program
from vralphy.prose.syntax.parser import parse
from vralphy.prose.syntax.source import Place, Problem, Source
from vralphy.text import listing
from vralphy.utf8 import to_text

SUFFIX = ".prose"
MAX_FILE_BYTES = 500_000
MAX_FILES = 20
_REMOTE = re.compile(r"@|[a-z][a-z+]*:", re.IGNORECASE)


def named(root: Path) -> dict[str, Path]:
    """The packaged workflows, and the project's own, which replace those of the same name."""
    folders = Path(__file__).with_name("workflows"), root / FOLDER / "workflows"
    return {file.stem: file for folder in folders for file in sorted(folder.glob(f"*{SUFFIX}"))}


class Loader:
    def __init__(self, root: Path, skills: Mapping[str, str]) -> None:
        """`skills` maps each installed skill's name to its file."""
        self._root = root
        self._skills = skills
        self._programs: dict[Path, Program] = {}
        self._loading: list[Path] = []

    @property
    def problems(self) -> list[Problem]:
        sources = [program.source for program in self._programs.values()]
        problems: list[Problem] = []
        for source in sources:
            distinct = {*source.errors, *source.warnings}
            problems += sorted(distinct, key=lambda problem: (problem.line, problem.column, problem.message))
        return problems

    def find(self, name: str, folder: Path) -> Path:
        """Resolve a path or a workflow's name. Raises Stop if it is neither."""
        known = named(self._root)
        for file in (folder / name, folder / (name + SUFFIX), known.get(name)):
            if file and os.path.isfile(file):
                return file
        raise Stop(f"there is no file {name}, and no such workflow among {listing(known)}")

    def load(self, file: Path) -> Program:
        """Parse and check a file and those that it uses. What is wrong with them is collected in `problems`."""
        path = file.resolve()
        if path not in self._programs:
            is_packaged = path.is_relative_to(Path(__file__).parent)
            source = _read(file, file.name if is_packaged else os.path.normpath(file))
            program = Program(source) if source.errors else parse(source)
            self._programs[path] = program
            if not source.errors or program.body:
                self._loading.append(path)
                self._link(program, path.parent if file.is_symlink() else file.parent)
                self._loading.pop()
                Checker(program).check()
        return self._programs[path]

    def _link(self, program: Program, folder: Path) -> None:
        program.skills = dict(self._skills)
        for skill in program.imports.values():
            self._resolve_import(program, skill, folder)
        for use in program.uses.values():
            try:
                program.programs[use.name] = self.load(self._resolve_use(use.text, folder))
            except Stop as problem:
                program.source.error(use.at, str(problem), 'name a file of your own, as in use "./review.prose"')

    def _resolve_use(self, name: str, folder: Path) -> Path:
        if _REMOTE.match(name):
            raise Stop(f"{name} is remote, and vralphy fetches nothing")
        file = self.find(name, folder)
        if file.resolve() in self._loading:
            raise Stop(f"{name} would use itself")
        if len(self._programs) >= MAX_FILES and file.resolve() not in self._programs:
            raise Stop(f"a workflow may have {MAX_FILES} files")
        return file

    def _resolve_import(self, program: Program, skill: Definition, folder: Path) -> None:
        places = () if _REMOTE.match(skill.text) else (folder / skill.text / "SKILL.md", folder / skill.text)
        if file := next(filter(os.path.isfile, places), None):
            program.skills[skill.name] = str(file.resolve())
        elif skill.name not in program.skills:
            hint = "vralphy fetches nothing; install it, or the sessions do without"
            program.source.warn(skill.at, f"the skill {skill.name} is not installed", hint)


def _read(file: Path, name: str) -> Source:
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    source = Source(name, normalise(to_text(data[:MAX_FILE_BYTES])))
    try:
        if len(data) > MAX_FILE_BYTES:
            source.error(Place(1, 1), f"a file may have {MAX_FILE_BYTES:,} bytes", "split it, with `use`")
        else:
            data.decode()
    except UnicodeDecodeError as error:
        before = normalise(data[: error.start].decode())
        at = Place(before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1)
        source.error(at, "this is not UTF-8 text", "save the file as UTF-8")
    return source
