"""Filling the prompt templates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from vralphy.calls.pool import EngineSlot
from vralphy.files import read_text
from vralphy.project import specs
from vralphy.project.layout import GUIDE, PLAN, RESEARCH, Project
from vralphy.project.plan import Task
from vralphy.project.prompts import Prompts
from vralphy.text import clip, without_lint_markers

_MAX_GUIDE = _MAX_TASK = 12_000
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
    """Holds the templates and the specs as they were when it was made."""

    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._templates = Prompts(project.root)
        self.specs = specs.Specs(project.root)

    def render(self, prompt: Prompt, slot: EngineSlot) -> str:
        values: dict[str, object] = {
            "engine": slot.name,
            "model": slot.model or "",
            "executor": slot.executor or "",
            "skillsDir": slot.traits.skills_dirs[0],
            "agentsDir": slot.traits.agents_dirs[0],
            "guide": clip(without_lint_markers(read_text(self._root / GUIDE)), _MAX_GUIDE),
            "gate": [],
            "plan_path": PLAN,
            "spec_index": specs.index(self.specs.all, _PLANNING_INDEX),
        }
        if prompt.template == "plan.md":
            values["research_index"] = specs.index(specs.read_specs(self._root, RESEARCH), 50)
        source = clip(re.sub(r"\r\n?", "\n", prompt.source).rstrip(), _MAX_TASK)
        if task := prompt.task:
            own, others = self.specs.select(task, prompt.source)
            fields = {"id": task.id, "title": task.title, "section": task.section, "text": source}
            values |= {"task": fields, "specs": own, "spec_index": specs.index(others)}
        text = self._templates.render(prompt.template, values | dict(prompt.values))
        if task and source not in text and task.title not in text:  # a prompt from another loop names no task
            text += f"\n## Your task\n{source}\n"
        return text + prompt.ending
