"""The dead-letter list: each blocked task, with all that the journal knows of it."""

from msgspec import Struct

from vralphy.journal import events as ev
from vralphy.journal.store import Journal
from vralphy.plan.task import Task
from vralphy.text import one_line
from vralphy.views.output import styled
from vralphy.views.report import last_lines
from vralphy.views.story import answer_command, quoted_name


class BlockedTask(Struct):
    task: str
    reason: str
    diagnosis: str = ""
    question: str = ""
    tried: list[str] = []
    output: str = ""
    saved: int | None = None
    run: str | None = None


def blocked_tasks(journal: Journal, tasks: list[Task]) -> list[BlockedTask]:
    endings = {e.task: e for e in journal.every(ev.TaskEnded) if e.outcome in ("blocked", "parked")}
    reflections = {(e.about, e.task): e for e in journal.every(ev.Reflected)}
    runs = {endings[task.label].run for task in tasks if task.label in endings}
    events = [event for run in runs for event in journal.events(run)[0]]
    rounds = journal.every(ev.Recovered)
    found = []
    for task in tasks:
        found.append(blocked := BlockedTask(task.label, task.why_blocked))
        if ending := endings.get(task.label):
            blocked.saved = ending.saved
            blocked.run = ending.run
            blocked.question = blocked.reason if ending.outcome == "blocked" else ""
            if reflected := reflections.get((ending.run, task.label)):
                blocked.diagnosis = reflected.summary
            own = [event for event in events if (event.run, event.task) == (ending.run, task.label)]
            first = next((event for event in own if isinstance(event, ev.Recovered)), None)
            if first and first.round > 1:  # the earlier rounds belong to an interrupted run
                own = [*[e for e in rounds if e.task == task.label and e.time < first.time][1 - first.round :], *own]
            for event in own:
                _add_event(blocked, event)
    return found


def _add_event(blocked: BlockedTask, event: ev.Event) -> None:
    match event:
        case ev.AttemptFailed():
            blocked.output = event.detail or blocked.output
            if not (blocked.tried and blocked.tried[-1].startswith("round")):
                blocked.tried.append(f"attempt {event.attempt}: {event.reason}")
        case ev.Recovered():
            blocked.tried.append(f"round {event.round} ({event.engine}): {event.action} -> {event.observation}")
            blocked.diagnosis = blocked.diagnosis if event.thought == "not stated" else event.thought
            blocked.question = event.question or blocked.question
        case ev.Notice(kind="question"):
            blocked.question = blocked.question or event.text


def as_text(blocked: BlockedTask, in_full: bool) -> str:
    retry = f"vralphy retry {quoted_name(blocked.task)}" + (" --from-saved" if blocked.saved else "")
    rows = {
        "Why": [blocked.reason] if blocked.reason != blocked.question else [],
        "Diagnosis": [blocked.diagnosis],
        "Question": [blocked.question],
        "Tried": blocked.tried if in_full else blocked.tried[-1:],
        "Output": last_lines(blocked.output) if in_full else [],
        "Saved work": [f"vralphy restore {blocked.saved}"] if blocked.saved else [],
        "Answer": [answer_command(blocked.task)] if blocked.question else [],
        "Try again": [retry],
    }
    lines = [styled(blocked.task, bold=True)]
    for name, values in rows.items():
        for index, value in enumerate(filter(None, values)):
            lines.append(f"  {'' if index else name + ':':<12}{one_line(value, 1000)}")
    return "\n".join(lines)
