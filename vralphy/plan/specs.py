"""The specs, and which of them a prompt gets."""

import re
from collections import Counter
from dataclasses import dataclass

from vralphy.files import read_text
from vralphy.paths import SPECS
from vralphy.plan.task import Task
from vralphy.project.layout import Project
from vralphy.text import clip, one_line

INLINE_CHARACTERS = 60_000
INDEX_ENTRIES = 10


@dataclass(frozen=True)
class Spec:
    path: str
    title: str
    text: str


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{3,}", text.lower())) - {"the", "and", "for", "spec", "specs"}


def read_specs(project: Project, folder: str = SPECS) -> list[Spec]:
    root = project.root
    specs = []
    beside = (root / path for path in project.specs_beside_plan if folder == SPECS)
    # spec-kit keeps its list of tasks among the specs, so the plan is left out.
    files = {*(root / folder).rglob("*"), *beside} - {root / project.plan}
    for file in sorted(files):
        if file.suffix.lower() != ".md" or not file.is_file():
            continue
        if text := read_text(file).strip():
            heading = re.search(r"^#+ +(.*)", text, re.MULTILINE)
            title = one_line(heading[1] if heading else text.partition("\n")[0], 80)
            specs.append(Spec(path=str(file.relative_to(root)), title=title, text=text))
    return specs


class Specs:
    """The specs as they were when the run started."""

    def __init__(self, project: Project) -> None:
        self.all = read_specs(project)
        self._beside_plan = project.specs_beside_plan
        self._words = [_words(f"{spec.path} {spec.title}") for spec in self.all]
        self._specs_per_word = Counter(word for words in self._words for word in words)

    def _named_by(self, task: Task, source: str) -> list[Spec]:
        """The specs that a task names in its `spec` field or anywhere in its text, and those beside the plan."""
        names = {
            name.strip("`'\" ").partition("#")[0].removeprefix(f"{SPECS}/").removesuffix(".md")
            for value in task.values("spec")
            for name in value.lower().split(",")
        }
        own = [
            spec
            for spec in self.all
            if spec.path.lower() in source.lower() or spec.path.lower()[len(SPECS) + 1 : -len(".md")] in names
        ]
        return own + [spec for spec in self.all if spec.path in self._beside_plan and spec not in own]

    def affected_by(self, task: Task, source: str) -> list[Spec]:
        """The specs that a task works on. A task that names no spec may work on any."""
        return self._named_by(task, source) or self.all

    def select(self, task: Task, source: str) -> tuple[list[Spec], list[Spec]]:
        """The task's specs, clipped to a fixed total size, and the other specs, most related first."""
        wanted = _words(source)
        # A shared word counts for more the fewer specs have it.
        scores = [sum(1 / self._specs_per_word[word] for word in words & wanted) for words in self._words]
        ranked = [self.all[i] for i in sorted(range(len(scores)), key=lambda i: -scores[i])]
        own = self._named_by(task, source)
        if not own and (len(ranked) == 1 or any(scores)):
            own = ranked[:1]
        share = INLINE_CHARACTERS // max(len(own), 1)
        others = [spec for spec in ranked if spec not in own]
        return [Spec(path=spec.path, title=spec.title, text=clip(spec.text, share)) for spec in own], others


def index(specs: list[Spec], most: int = INDEX_ENTRIES) -> str:
    lines = [f"- {spec.path}: {spec.title}" for spec in specs[:most]]
    if len(specs) > most:
        lines.append(f"- and {len(specs) - most} more beside them")
    return "\n".join(lines)
