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
    """Why tasks wait for a person, and then what engines have asked."""
    parked = {e.task: e.outcome == "parked" for e in journal.every(ev.TaskEnded)}
    tasks = (task for task in blocked if task.reason and not parked.get(task.label))
    return list(dict.fromkeys([*(Question(task.label, task.why_blocked) for task in tasks), *asked(project, journal)]))


def asked(project: Project, journal: Journal) -> list[Question]:
    """The latest that no decision answers. One from `spec` is also settled once no spec holds it."""
    events = [event for event in journal.every(ev.Notice) if event.kind == "question"][-_MAX_QUESTIONS:]
    starts = (journal.last(run, ev.RunStarted) for run in {event.run for event in events})
    from_spec = {start.run for start in starts if start and start.command == "spec"}
    specs = words(" ".join(s.text for s in read_specs(project))) if from_spec else ""
    decisions = Decisions(project.root)
    found = (
        Question(e.task or GENERAL, e.text)
        for e in events
        if e.run not in from_spec or words(e.text[:200].rpartition(" ")[0]) in specs
    )
    return [question for question in dict.fromkeys(found) if not decisions.answers(question.task, question.text)]
