"""The `accept` call: an engine uses the product in a throwaway checkout, and writes scenarios."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from vralphy import browser
from vralphy.calls.caller import Progress, Request
from vralphy.calls.machine import SCENARIOS_FOLDER
from vralphy.calls.prompts import Prompt
from vralphy.calls.replies import json_in
from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.files import delete
from vralphy.plan.specs import INLINE_CHARACTERS, Spec
from vralphy.scenarios import written
from vralphy.scenarios.written import Unusable, Written
from vralphy.text import clip, one_line
from vralphy.units import show_duration
from vralphy.workspace.workspace import Workspace

_TRIES = 2


@dataclass(frozen=True, kw_only=True)
class Question:
    """One of a spec's criteria, as the prompt shows it to the engine."""

    number: int
    text: str
    is_required: bool  # False if the existing scenarios are enough, so the engine may skip it
    suspicion: str = ""  # what the review thinks is wrong
    old_scripts: str = ""  # the text of earlier scenarios, which the new one adds to or replaces
    is_rewrite: bool = False  # the earlier scenarios fail and may be outdated, so the new one replaces them


@dataclass(kw_only=True)
class Answers:
    written: Written = field(default_factory=lambda: Written(files={}))
    reasons: dict[int, str] = field(default_factory=dict)  # by number, why a criterion cannot be tried
    start: str = ""  # the command that starts the product

    def covers(self, question: Question) -> bool:
        return question.number in self.reasons or bool(self.written.scenarios_for(question.number))


class _Untried(Struct):
    number: int
    reason: str


class _Reply(Struct):
    start: str | None = None
    untried: Annotated[list[_Untried], Meta(max_length=1000)] = []


async def ask_for_scenarios(run: Run, spec: Spec, questions: list[Question], *, tasks_left: list[str]) -> Answers:
    """Have an engine write scenarios. It is asked again if a required criterion gets neither scenario nor reason."""
    answers = Answers()
    values = {
        "spec": Spec(path=spec.path, title=spec.title, text=clip(spec.text, INLINE_CHARACTERS)),
        "criteria": questions,
        "tasks_left": tasks_left,
        "has_browser": not browser.what_is_missing(),
        "time_limit": show_duration(run.config.limits.scenario),
    }
    async with run.workspaces.lend_throwaway() as workspace:
        folder = workspace.project.root / SCENARIOS_FOLDER
        reminder = ""
        try:
            for _ in range(_TRIES):
                problem = await _call(run, workspace, Prompt("accept.md", values, ending=reminder), answers)
                required = [question.number for question in questions if question.is_required]
                missing = [number for number in required if not answers.covers(questions[number - 1])]
                if not (missing or problem):
                    break
                reminder = _reminder(missing, problem)
        except Stop as stop:
            if stop.code not in (Exit.LIMIT, Exit.NO_ENGINE):
                raise
            run.recorder.notice("side", f"no accept call: {stop}")
        finally:
            delete(folder)  # the engine that builds the product may get this checkout next, and must not see them
    return answers


async def _call(run: Run, workspace: Workspace, prompt: Prompt, answers: Answers) -> str:
    """Make one call, and add its results to `answers`. Return why its scenarios cannot be used, or "" if they can."""
    request = Request(phase="accept", prompt=prompt, optional=True, engine=run.config.side.accept)
    reply = await run.caller.call(request, workspace, lambda: Progress.NONE)
    if said := json_in(reply.text, _Reply):
        answers.start = one_line(said.start or "", 300) or answers.start
        answers.reasons |= {item.number: one_line(item.reason, 400) for item in said.untried if item.reason.strip()}
    try:
        answers.written = written.read(workspace.project.root / SCENARIOS_FOLDER, checkout=workspace.git.top)
    except Unusable as problem:
        return str(problem)
    return ""


def _reminder(missing: list[int], problem: str) -> str:
    text = "\n## This is the second call\nWhat the first has written is still in $VRALPHY_SCENARIOS.\n"
    if problem:
        return f"{text}vralphy cannot use that folder: {problem}.\n"
    numbers = ", ".join(map(str, missing))
    return f"{text}These criteria have neither a scenario nor a reason in `untried`: {numbers}.\n"
