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
    """One criterion, as the call is shown it."""

    number: int
    text: str
    is_required: bool  # False if a scenario covers it already
    suspicion: str = ""  # what the review thinks is wrong
    old_scripts: str = ""  # scenarios that the new one follows
    is_rewrite: bool = False  # those fail, and may be outdated


@dataclass(kw_only=True)
class Answers:
    written: Written = field(default_factory=lambda: Written(files={}))
    reasons: dict[int, str] = field(default_factory=dict)  # by number, why a criterion cannot be tried
    start: str = ""

    def covers(self, question: Question) -> bool:
        return question.number in self.reasons or bool(self.written.scenarios_for(question.number))


class _Untried(Struct):
    number: int
    reason: str


class _Reply(Struct):
    start: str | None = None
    untried: Annotated[list[_Untried], Meta(max_length=1000)] = []


async def ask_for_scenarios(run: Run, spec: Spec, questions: list[Question], *, tasks_left: list[str]) -> Answers:
    """A call that leaves a required criterion with neither scenario nor reason is made once more."""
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
                missing = [question.number for question in questions if question.is_required]
                missing = [number for number in missing if not answers.covers(questions[number - 1])]
                if not (missing or problem):
                    break
                reminder = _reminder(missing, problem)
        except Stop as stop:
            if stop.code not in (Exit.LIMIT, Exit.NO_ENGINE):
                raise
            run.recorder.notice("side", f"no accept call: {stop}")
        finally:
            delete(folder)  # a builder gets this checkout next
    return answers


async def _call(run: Run, workspace: Workspace, prompt: Prompt, answers: Answers) -> str:
    """Add what the call leaves to `answers`. Gives the reason if its folder cannot be used."""
    request = Request("accept", prompt, optional=True, engine=run.config.side.accept)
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
