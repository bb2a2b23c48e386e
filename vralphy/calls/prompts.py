"""Filling the prompt templates."""

import json
import re
from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

import msgspec

from vralphy.calls.pool import EngineSlot
from vralphy.files import read_text
from vralphy.project import specs
from vralphy.project.layout import GUIDE, PLAN, RESEARCH, Project
from vralphy.project.plan import Task
from vralphy.project.prompts import Prompts
from vralphy.text import clip, one_line

_LONGEST_GUIDE = _LONGEST_TASK = 12_000
_PLANNING_INDEX = 300
_MOST_OBJECTS = 5000
T = TypeVar("T")
_SUBJECT = re.compile(r"(?im)^[\s*_`>#-]*(?:commit subject|commit message|commit|subject)[*_]*:(.+)$")


class PromptBuilder:
    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._prompts = Prompts(project.root)
        self.specs = specs.Specs(project.root)

    def general(self, name: str, slot: EngineSlot, gate: Iterable[str], **values: object) -> str:
        common = {
            "engine": slot.name,
            "model": slot.model or "",
            "executor": slot.executor or "",
            "skillsDir": slot.traits.skills_dirs[0],
            "agentsDir": slot.traits.agents_dirs[0],
            "guide": clip(read_text(self._root / GUIDE).strip(), _LONGEST_GUIDE),
            "gate": list(gate),
            "plan_path": PLAN,
            "spec_index": specs.index(self.specs.all, _PLANNING_INDEX),
        }
        if name == "plan.md":
            common["research_index"] = specs.index(specs.read_specs(self._root, RESEARCH), 50)
        return self._prompts.render(name, common | values)

    def for_task(
        self, name: str, slot: EngineSlot, gate: Iterable[str], task: Task, source: str, **values: object
    ) -> str:
        own, others = self.specs.select(task, source)
        text = clip(re.sub(r"\r\n?", "\n", source).rstrip(), _LONGEST_TASK)
        fields = {"id": task.id, "title": task.title, "section": task.section, "text": text}
        values |= {"task": fields, "specs": own, "spec_index": specs.index(others)}
        prompt = self.general(name, slot, gate, **values)
        # A prompt from another loop leaves the choice of task to the engine.
        named = text in prompt or task.title in prompt
        return prompt if named else f"{prompt}\n## Your task\n{text}\n"


def subject_in(answer: str) -> str:
    """The commit subject that the engine ended with, if it did."""
    subjects = _SUBJECT.findall(answer[-4000:])
    subject = one_line(subjects[-1], 100).strip("* ") if subjects else ""
    if len(subject) > 1 and subject[0] == subject[-1] and subject[0] in "`\"'":
        subject = subject[1:-1]
    return "" if subject.startswith("<") else subject


def questions_in(answer: str) -> list[str]:
    found = re.findall(r"(?im)^[\s*_>-]*question[*_]*:[\s*_]*([^<\s].*)$", answer[-8000:])
    return [one_line(question, 500) for question in found[:5]]


def json_in(answer: str, shape: type[T]) -> T | None:
    """The answer's last JSON object, if it has this shape. An earlier one may be a quotation."""
    value, position = None, 0
    for start in islice(re.finditer(r'\{\s*"', answer), _MOST_OBJECTS):
        if start.start() >= position:
            try:
                value, position = json.JSONDecoder().raw_decode(answer, start.start())
            except (ValueError, RecursionError):
                value = None
    try:
        return msgspec.json.decode(json.dumps(value), type=shape)
    except (msgspec.DecodeError, RecursionError):
        return None
