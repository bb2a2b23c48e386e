"""Where a project's files are."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vralphy.paths import (
    DECISIONS,
    FOLDER,
    GUIDE,
    IMPORTED,
    MANIFESTS,
    PLAN,
    PLANNED,
    PLAYBOOK,
    PROMPTS,
    RESEARCH,
    SPECS,
)
from vralphy.repo.git import Difference, Git
from vralphy.settings.loading import plan_file


@dataclass(frozen=True)
class Project:
    """A folder in a git work tree that vralphy works on, and the roles of its files.

    The methods that test a path take it from the top of the work tree, which may be above `root`.
    """

    git: Git
    root: Path
    home: "Project | None" = None  # the user's checkout, if this is a private one
    plan: str = PLAN  # relative to `root`
    is_mirror: bool = False  # a cluster worker's copy of the commits, with no files of its own

    @classmethod
    def at(cls, git: Git, root: Path) -> "Project":
        return cls(git=git, root=root, plan=plan_file(root))

    @classmethod
    def find(cls, start: Path) -> "Project":
        """The nearest folder above that holds `.vralphy/`, else the git root."""
        start = start.resolve()
        git = Git(start)
        inside = (folder for folder in (start, *start.parents) if folder.is_relative_to(git.top))
        root = next((folder for folder in inside if (folder / FOLDER).is_dir()), git.top)
        return cls.at(git, root)

    @classmethod
    def for_init(cls, start: Path) -> "Project":
        """As `find`, but a nearer folder with a manifest or specs is a project of its own."""
        found = cls.find(start)
        start = start.resolve()
        below = (f for f in (start, *start.parents) if f.is_relative_to(found.root))
        own = (f for f in below if any((f / name).exists() for name in (*MANIFESTS, SPECS)))
        return cls.at(found.git, next(own, found.root))

    @cached_property
    def prefix(self) -> str:
        """The project's folder as a path in the work tree, with a final slash."""
        return "" if self.root == self.git.top else f"{self.root.relative_to(self.git.top)}/"

    @property
    def plan_path(self) -> str:
        """The plan as a path in the work tree."""
        return self.prefix + self.plan

    @cached_property
    def specs_beside_plan(self) -> tuple[str, ...]:
        """The specs that Kiro, spec-kit and OpenSpec keep in the folder of their checklist, relative to `root`."""
        folder = self.plan.rpartition("/")[0]
        names = ("requirements.md", "design.md", "spec.md", "proposal.md") if folder else ()
        paths = (f"{folder}/{name}" for name in names)
        return tuple(path for path in paths if path != self.plan)

    @property
    def key(self) -> str:
        """A name that tells this project from others in the same repository, even after the repository has moved."""
        return self.home.key if self.home else f"{self.git.tree_name}/{self.prefix}"

    def is_note(self, path: str) -> bool:
        """Whether this is a file that the loop writes for itself, such as the plan, guide, playbook or research."""
        notes = self.plan_path, self.prefix + GUIDE, self.prefix + PLAYBOOK, self.prefix + PLANNED
        return path in notes or (path.startswith(f"{self.prefix}{RESEARCH}/") and path.endswith(".md"))

    def is_frozen(self, path: str) -> bool:
        """Whether this is a spec, a prompt, the decisions or an imported text. A run must not change those."""
        folders = (
            f"{self.prefix}{SPECS}/",
            f"{self.prefix}{PROMPTS}/",
            *(self.prefix + path for path in self.specs_beside_plan),
        )
        is_markdown = path.startswith(folders) and path.lower().endswith(".md") and path != self.plan_path
        return is_markdown or self.is_users_word(path)

    def is_users_word(self, path: str) -> bool:
        """Whether this holds decisions or imported text. Reviews trust those, so an engine's change is undone."""
        return path == self.prefix + DECISIONS or path.startswith(f"{self.prefix}{IMPORTED}/")

    def is_input(self, path: str) -> bool:
        """Whether this is one of vralphy's files, which may be uncommitted at the start of a run."""
        if not path.startswith(self.input_places):
            return False
        return self.is_note(path) or self.is_frozen(path) or self.in_folder(path)

    def diff_without_inputs(self, old: str | None, new: str | None) -> dict[str, Difference]:
        """What differs between two trees or commits, apart from vralphy's own files."""
        return {path: change for path, change in self.git.diff(old, new).items() if not self.is_input(path)}

    @cached_property
    def input_places(self) -> tuple[str, ...]:
        """The files and folders that hold all the inputs."""
        return tuple(self.prefix + name for name in (self.plan, FOLDER, SPECS, *self.specs_beside_plan))

    def in_folder(self, path: str) -> bool:
        """Whether a path is in this project's `.vralphy/`."""
        return path.startswith(f"{self.prefix}{FOLDER}/")

    def inputs_on_disk(self) -> list[str]:
        files = [self.root / self.plan, *(self.root / FOLDER).rglob("*"), *(self.root / SPECS).rglob("*")]
        files += [self.root / path for path in self.specs_beside_plan]
        paths = (str(file.relative_to(self.git.top)) for file in files if file.is_file())
        return sorted(set(filter(self.is_input, paths)))
