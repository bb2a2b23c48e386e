"""Where a project's files are."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vralphy.repo.git import Git

FOLDER = ".vralphy"
PLAN = "IMPLEMENTATION_PLAN.md"
GUIDE = f"{FOLDER}/AGENTS.md"
CONFIG = f"{FOLDER}/config.toml"
KNOWN_FAILURES = f"{FOLDER}/known-failures.txt"
PROMPTS = f"{FOLDER}/prompts"
PLAYBOOK = f"{FOLDER}/playbook.md"
RESEARCH = f"{FOLDER}/research"
SPECS = "specs"
MANIFESTS = (
    "pyproject.toml setup.py setup.cfg requirements.txt tox.ini package.json go.mod Cargo.toml "
    "pom.xml build.gradle build.gradle.kts Makefile"
).split()


@dataclass(frozen=True)
class Project:
    git: Git
    root: Path
    home: "Project | None" = None  # the user's checkout, if this is a worktree that vralphy made

    @classmethod
    def find(cls, start: Path) -> "Project":
        """The nearest folder above that holds `.vralphy/`, else the git root."""
        start = start.resolve()
        git = Git(start)
        inside = (folder for folder in (start, *start.parents) if folder.is_relative_to(git.top))
        return cls(git, next((f for f in inside if (f / FOLDER).is_dir()), git.top))

    @classmethod
    def for_init(cls, start: Path) -> "Project":
        """As `find`, but a nearer folder with a manifest or specs is a project of its own."""
        found, start = cls.find(start), start.resolve()
        below = (f for f in (start, *start.parents) if f.is_relative_to(found.root))
        own = (f for f in below if any((f / name).exists() for name in (*MANIFESTS, SPECS)))
        return cls(found.git, next(own, found.root))

    @cached_property
    def prefix(self) -> str:
        """The project's folder as a path in the work tree, with a final slash."""
        return "" if self.root == self.git.top else f"{self.root.relative_to(self.git.top)}/"

    @property
    def key(self) -> str:
        """Tells this project from others in the same repository, even after a move."""
        return self.home.key if self.home else f"{self.git.tree_name}/{self.prefix}"

    def in_worktree(self, top: Path) -> "Project":
        git = Git(top)
        return Project(git, git.top / self.prefix, self.home or self)

    def is_note(self, path: str) -> bool:
        """Whether this is a file that the loop writes for itself: plan, guide, playbook or research."""
        notes = self.prefix + PLAN, self.prefix + GUIDE, self.prefix + PLAYBOOK
        return path in notes or (path.startswith(f"{self.prefix}{RESEARCH}/") and path.endswith(".md"))

    def is_frozen(self, path: str) -> bool:
        """Specs and prompts: a run keeps the text it started with."""
        folders = f"{self.prefix}{SPECS}/", f"{self.prefix}{PROMPTS}/"
        return path.startswith(folders) and path.lower().endswith(".md")

    def is_input(self, path: str) -> bool:
        """Whether this is one of vralphy's files, which may be uncommitted at the start of a run."""
        return path.startswith(self._input_starts) and (
            self.is_note(path) or self.is_frozen(path) or self.in_folder(path)
        )

    @cached_property
    def _input_starts(self) -> tuple[str, ...]:
        """A quick first test, since each of the user's files is asked about several times per task."""
        return tuple(self.prefix + name for name in (PLAN, FOLDER, SPECS))

    def in_folder(self, path: str) -> bool:
        return path.startswith(f"{self.prefix}{FOLDER}/")

    def inputs_on_disk(self) -> list[str]:
        files = [self.root / PLAN, *(self.root / FOLDER).rglob("*"), *(self.root / SPECS).rglob("*")]
        paths = (str(file.relative_to(self.git.top)) for file in files if file.is_file())
        return sorted(filter(self.is_input, paths))
