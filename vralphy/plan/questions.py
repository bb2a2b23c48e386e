"""The questions that wait for the user."""

from dataclasses import dataclass

from vralphy.journal import events as ev
from vralphy.journal.store import Journal
from vralphy.plan.specs import read_specs
from vralphy.plan.task import Task
from vralphy.project.decisions import GENERAL, Decisions, words
from vralphy.project.layout import Project

_MAX_QUESTIONS = 50


@dataclass(frozen=True)
class Question:
    task: str
    text: str


def open_questions(project: Project, journal: Journal, blocked: list[Task]) -> list[Question]:
    """The reasons of the blocked tasks, and then what engines have asked.

    A task that vralphy has set aside itself (the outcome "parked") is blocked too, but it holds no question.
    """
    parked = {event.task: event.outcome == "parked" for event in journal.every(ev.TaskEnded)}
    tasks = (task for task in blocked if task.reason and not parked.get(task.label))
    reasons = [Question(task=task.label, text=task.why_blocked) for task in tasks]
    return list(dict.fromkeys([*reasons, *asked(project, journal)]))


def asked(project: Project, journal: Journal) -> list[Question]:
    """The engines' latest questions that no decision answers.

    A question from `vralphy spec` also counts as answered once no spec contains it any more.
    """
    events = [event for event in journal.every(ev.Notice) if event.kind == "question"][-_MAX_QUESTIONS:]
    starts = (journal.last(run, ev.RunStarted) for run in {event.run for event in events})
    from_spec = {start.run for start in starts if start and start.command == "spec"}
    specs = words(" ".join(s.text for s in read_specs(project))) if from_spec else ""
    decisions = Decisions(project.root)
    found = (
        Question(task=e.task or GENERAL, text=e.text)
        for e in events
        if e.run not in from_spec or words(e.text[:200].rpartition(" ")[0]) in specs
    )
    return [question for question in dict.fromkeys(found) if not decisions.answers(question.task, question.text)]
