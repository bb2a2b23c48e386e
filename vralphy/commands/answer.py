"""`vralphy answer`: recording the user's decisions."""

from contextlib import closing
from dataclasses import dataclass

from vralphy.commands.retry import reopen
from vralphy.errors import Stop
from vralphy.jobs.scenario_tasks import kept_for
from vralphy.journal import events as ev
from vralphy.journal import runs
from vralphy.journal.store import Journal
from vralphy.journal.threads import side_branches
from vralphy.masking import secrets_in
from vralphy.paths import DECISIONS
from vralphy.plan.line import BLOCKED, DONE, OPEN, PROPOSED
from vralphy.plan.questions import Question, open_questions
from vralphy.plan.task import Task
from vralphy.project.decisions import FINISHED, GENERAL, Decisions
from vralphy.project.layout import Project
from vralphy.scenarios.store import ScenarioStore
from vralphy.text import listing, matching
from vralphy.tip import side as sides
from vralphy.utf8 import to_bytes

_STATES = {OPEN: "open", DONE: "done", BLOCKED: "blocked", PROPOSED: "proposed"}


@dataclass(frozen=True)
class Answered:
    task: str
    questions: list[str]
    state: str  # reopened, open, done, blocked, proposed, or empty if it is no task of the plan


def answer(project: Project, name: str, decision: str, which: str = "", from_saved: bool = False) -> Answered:
    """Record the decision for the task called `name`, and reopen the task if it is blocked.

    `which` is a part of one question's text. Without it the decision answers all of the task's questions.
    """
    if secrets_in(to_bytes(decision)):
        raise Stop(f"this looks like a secret, and {DECISIONS} is committed; put it in the environment, and say where")
    with closing(Journal(project.git.state, project.key)) as journal:
        if not runs.running(journal):
            sides.refresh_all(project, journal)
        plans = sides.plans(project, journal)
        tasks = list(sides.blocked(plans))
        for _, plan in reversed(plans):
            tasks += plan.validate().tasks
        asked = open_questions(project, journal, sides.blocked(plans))
        label = _label_for(name, tasks, asked)
        task = next((task for task in tasks if task.label == label), None)
        blocked = task if task and task.state == BLOCKED else None
        if not blocked:
            _refuse_if_blocked_elsewhere(project, journal, label)
        questions = _questions_for(label, which, asked)
        if blocked and blocked.reason and not questions:
            questions = [blocked.why_blocked]
        # Write the decision before reopening the task, since an active run may start it as soon as it is open.
        is_finished = task.state == DONE if task else label != GENERAL
        Decisions(project.root).add(label + FINISHED if is_finished else label, questions, decision)
        if blocked:
            if disputed := kept_for(ScenarioStore(project), blocked):
                # The task was to make a scenario pass. Drop that, so that a new one is written from the decision.
                ScenarioStore(project).drop(disputed)
            if not which or blocked.why_blocked in questions:
                reopen(project, journal, blocked.label, from_saved)
                return Answered(task=label, questions=questions, state="reopened")
    state = _STATES.get(task.state, "") if task else ""
    return Answered(task=label, questions=questions, state=state)


def _label_for(name: str, tasks: list[Task], asked: list[Question]) -> str:
    """Find the one task that `name` means. Among several matches, those with an open question win."""
    asking = [question.task for question in asked]
    labels = matching(name, [*(task.label for task in tasks), *asking, GENERAL])
    labels = [label for label in labels if label in asking] or labels
    if not labels:
        raise Stop(f"no task is like {name}")
    if len(labels) > 1:
        raise Stop(f"{name} matches several tasks: {listing(labels)}")
    return labels[0]


def _questions_for(label: str, which: str, asked: list[Question]) -> list[str]:
    own = [question.text for question in asked if question.task == label]
    exact = [text for text in own if text == which]
    questions = exact or [text for text in own if which.lower() in text.lower()]
    if which and not questions:
        raise Stop(f"no open question of {label} has the words {which}")
    return questions


def _refuse_if_blocked_elsewhere(project: Project, journal: Journal, label: str) -> None:
    """Stop if the task is blocked on another, unmerged branch, which an answer recorded here would not reach."""
    git = project.git
    ending = next((event for event in reversed(journal.every(ev.TaskEnded)) if event.task == label), None)
    if not ending or ending.outcome not in ("blocked", "parked"):
        return
    ready = journal.last(ending.run, ev.Ready)
    if not ready:
        return
    if any(side and side.branch == ready.branch for side, _ in sides.plans(project, journal)):
        return  # The plan on that branch is one of those that `answer` can edit.
    if any(side.branch == ready.branch and side.is_merged for side in side_branches(journal, merged_too=True)):
        return
    tip = git.resolve(f"refs/heads/{ready.branch}")
    if tip and not git.contains(git.resolve("HEAD"), tip):
        raise Stop(f"{label} is blocked on the branch {ready.branch}; merge that or switch to it, and then answer")
