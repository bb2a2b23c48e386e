"""`vralphy answer`: recording the user's decisions."""

from dataclasses import dataclass

from vralphy.commands.retry import access, reopen
from vralphy.errors import Stop
from vralphy.journal import events as ev
from vralphy.journal.store import Journal
from vralphy.project.decisions import GENERAL, Decisions
from vralphy.project.layout import DECISIONS, Project
from vralphy.project.plan import BLOCKED, DONE, OPEN, Plan
from vralphy.repo.kinds import secrets_in
from vralphy.text import listing, matching

_MAX_QUESTIONS = 50
_STATES = {OPEN: "open", DONE: "done", BLOCKED: "blocked"}


@dataclass(frozen=True)
class Question:
    task: str
    text: str


@dataclass(frozen=True)
class Answered:
    task: str
    questions: list[str]
    state: str  # reopened, open, done, blocked, or empty if it is no task of the plan


def open_questions(project: Project, journal: Journal) -> list[Question]:
    """Why tasks wait for a person, and then the latest of what engines have assumed."""
    plan, decisions = Plan.of(project), Decisions(project.root)
    parked = {e.task: e.outcome == "parked" for e in journal.every(ev.TaskEnded)}
    blocked = [Question(t.label, t.why_blocked) for t in plan.having(BLOCKED) if t.reason and not parked.get(t.label)]
    notices = [Question(e.task or GENERAL, e.text) for e in journal.every(ev.Notice) if e.kind == "question"]
    asked = [q for q in dict.fromkeys(notices[-_MAX_QUESTIONS:]) if not decisions.answers(q.task, q.text)]
    return list(dict.fromkeys(blocked + asked))


def answer(project: Project, name: str, decision: str, which: str = "", from_saved: bool = False) -> Answered:
    """`which` is a part of one question's text. Without it the decision answers all of the task's questions."""
    if secrets_in(decision.encode(errors="replace")):
        raise Stop(f"this looks like a secret, and {DECISIONS} is committed; put it in the environment, and say where")
    with access(project, "answer") as journal:
        plan, asked = Plan.of(project).validate(), open_questions(project, journal)
        labels = matching(name, [*(task.label for task in plan.tasks), *(q.task for q in asked), GENERAL])
        labels = [label for label in labels if any(q.task == label for q in asked)] or labels
        if len(labels) != 1:
            raise Stop(f"{name} matches several tasks: {listing(labels)}" if labels else f"no task is like {name}")
        task = next((task for task in plan.tasks if task.label == labels[0]), None)
        own = [question.text for question in asked if question.task == labels[0]]
        questions = [text for text in own if text == which] or [text for text in own if which.lower() in text.lower()]
        if which and not questions:
            raise Stop(f"no open question of {labels[0]} has the words {which}")
        if task and task.state == BLOCKED and task.reason and not questions:
            questions = [task.why_blocked]
        Decisions(project.root).add(labels[0], questions, decision)
        if task and task.state == BLOCKED and (not which or task.why_blocked in questions):
            reopen(project, journal, task.label, from_saved)
            return Answered(labels[0], questions, "reopened")
    return Answered(labels[0], questions, _STATES.get(task.state, "") if task else "")
