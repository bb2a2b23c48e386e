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
from vralphy.plan.questions import open_questions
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
    """`which` is a part of one question's text. Without it the decision answers all of the task's questions."""
    if secrets_in(to_bytes(decision)):
        raise Stop(f"this looks like a secret, and {DECISIONS} is committed; put it in the environment, and say where")
    with closing(Journal(project.git.state, project.key)) as journal:
        if not runs.running(journal):
            sides.refresh_all(project, journal)
        plans = sides.plans(project, journal)
        tasks = [*sides.blocked(plans), *(task for _, plan in reversed(plans) for task in plan.validate().tasks)]
        asked = open_questions(project, journal, sides.blocked(plans))
        labels = matching(name, [*(task.label for task in tasks), *(q.task for q in asked), GENERAL])
        labels = [label for label in labels if any(q.task == label for q in asked)] or labels
        if len(labels) != 1:
            raise Stop(f"{name} matches several tasks: {listing(labels)}" if labels else f"no task is like {name}")
        task = next((task for task in tasks if task.label == labels[0]), None)
        if not (task and task.state == BLOCKED):
            _refuse_if_blocked_elsewhere(project, journal, labels[0])
        own = [question.text for question in asked if question.task == labels[0]]
        questions = [text for text in own if text == which] or [text for text in own if which.lower() in text.lower()]
        if which and not questions:
            raise Stop(f"no open question of {labels[0]} has the words {which}")
        if task and task.state == BLOCKED and task.reason and not questions:
            questions = [task.why_blocked]
        # The decision comes first, since a run may take the task up as soon as it is open.
        is_finished = task.state == DONE if task else labels[0] != GENERAL
        Decisions(project.root).add(labels[0] + FINISHED if is_finished else labels[0], questions, decision)
        if task and task.state == BLOCKED and (disputed := kept_for(ScenarioStore(project), task)):
            # The user's word settles a dispute, and the next scenario is written with it in hand.
            ScenarioStore(project).drop(disputed)
        if task and task.state == BLOCKED and (not which or task.why_blocked in questions):
            reopen(project, journal, task.label, from_saved)
            return Answered(task=labels[0], questions=questions, state="reopened")
    return Answered(task=labels[0], questions=questions, state=_STATES.get(task.state, "") if task else "")


def _refuse_if_blocked_elsewhere(project: Project, journal: Journal, label: str) -> None:
    """An answer here would not reach the branch on which the task waits."""
    git = project.git
    ending = next((e for e in journal.every(ev.TaskEnded)[::-1] if e.task == label), None)
    ready = journal.last(ending.run, ev.Ready) if ending and ending.outcome in ("blocked", "parked") else None
    if not ready or any(side and side.branch == ready.branch for side, _ in sides.plans(project, journal)):
        return
    is_merged = any(side.branch == ready.branch and side.is_merged for side in side_branches(journal, merged_too=True))
    if (
        not is_merged
        and (tip := git.resolve(f"refs/heads/{ready.branch}"))
        and not git.contains(git.resolve("HEAD"), tip)
    ):
        raise Stop(f"{label} is blocked on the branch {ready.branch}; merge that or switch to it, and then answer")
