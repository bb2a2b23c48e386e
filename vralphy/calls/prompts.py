"""Filling the prompt templates."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from vralphy.calls.pool import EngineSlot
from vralphy.calls.templates import DEFAULTS, Prompts
from vralphy.files import read_text
from vralphy.paths import GUIDE, RESEARCH
from vralphy.plan import specs
from vralphy.plan.task import Task
from vralphy.project.decisions import Decisions
from vralphy.project.layout import Project
from vralphy.text import clip, one_line, without_lint_markers

_MAX_GUIDE = 12_000
_MAX_TASK = 24_000
# Empty subjects and those of vralphy's own commits, which are no examples of the project's style.
_OWN_SUBJECT = re.compile(
    r"(?i)$|(chore: )?((Set aside|Block|Split|Reopen|Close|Drop) task|Revert|Work on):"
    r"|(chore: )?(Update the plan|Record the decisions|Extend the gate)$|Carried changes$"
)
# GitHub and GitLab add a number such as (#12) to a squashed merge. An engine that copied the style would make one up.
_PULL_REQUEST = re.compile(r"(\s*\([#!]\d+\))+\s*$")
_ROOT_GUIDES = "AGENTS.md", "CLAUDE.md"
_WITHOUT_DECISIONS = "gate.md", "init.md", "reflect.md"
_PLANNING_INDEX = 300


@dataclass(frozen=True)
class Prompt:
    """A template and its own variables. It is rendered once the engine is known."""

    template: str
    values: Mapping[str, object] = field(default_factory=dict)
    task: Task | None = None
    source: str = ""  # the task's lines in the plan
    ending: str = ""  # added after the template


class PromptBuilder:
    """Renders prompts from the templates and the specs as they were when this builder was made."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._root = project.root
        self._templates = Prompts(project.root)
        self.specs = specs.Specs(project)
        Decisions(project.root)  # a file that cannot be read is an error before any call

    @cached_property
    def _constants(self) -> dict[str, object]:
        """Variables that are read once, so that prompts keep the same start and an engine's cache can hold it."""
        project = self._project
        beside = (self._root / self._project.plan).parent
        folders = dict.fromkeys((self._root, project.git.top))
        guides = (folder / name for folder in folders for name in _ROOT_GUIDES)
        log = project.git.ask("log", "-30", "--no-merges", "--no-show-signature", "--format=%s", project.git.head, "--")
        subjects = [subject for subject in (log or "").split("\n") if not _OWN_SUBJECT.match(subject)]
        notes = sorted(beside.glob("*.md")) if beside != self._root else []
        note_paths = [str(file.relative_to(self._root)) for file in notes]
        return {
            "plan_path": project.plan,
            "root_guides": [os.path.relpath(file, self._root) for file in guides if file.is_file()],
            "beside_plan": [path for path in note_paths if path != project.plan][:8],
            "subjects": [one_line(_PULL_REQUEST.sub("", subject), 100) for subject in subjects[:8]],
        }

    def render(self, prompt: Prompt, slot: EngineSlot) -> str:
        values: dict[str, object] = {
            "engine": slot.name,
            "model": slot.model or "",
            "executor": slot.executor or "",
            "skillsDir": slot.traits.skills_dirs[0],
            "agentsDir": slot.traits.agents_dirs[0],
            "guide": clip(without_lint_markers(read_text(self._root / GUIDE)), _MAX_GUIDE),
            "gate": [],
            **DEFAULTS,
            **self._constants,
            "spec_index": specs.index(self.specs.all, _PLANNING_INDEX),
        }
        if prompt.template == "plan.md":
            values["research_index"] = specs.index(specs.read_specs(self._project, RESEARCH), 50)
        source = clip(re.sub(r"\r\n?", "\n", prompt.source).rstrip(), _MAX_TASK)
        if task := prompt.task:
            own, others = self.specs.select(task, prompt.source)
            fields = {"id": task.id, "title": task.title, "section": task.section, "text": source}
            values |= {"task": fields, "specs": own, "spec_index": specs.index(others)}
        text = self._templates.render(prompt.template, values | dict(prompt.values))
        # A template that was written for another tool may not mention the task.
        if task and source not in text and task.title not in text:
            text += f"\n## Your task\n{source}\n"
        if prompt.template not in _WITHOUT_DECISIONS:
            text += Decisions(self._root).for_prompt(task.label if task else "")
        return text + prompt.ending
