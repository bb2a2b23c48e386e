"""`vralphy blocked`: each blocked task, with all that the journal knows of it."""

from msgspec import Struct

from vralphy.journal import events as ev
from vralphy.journal.store import Journal
from vralphy.plan.task import Task
from vralphy.text import one_line
from vralphy.views.output import styled
from vralphy.views.report import last_lines
from vralphy.views.report_builder import answer_command, quoted_name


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
        blocked = BlockedTask(task=task.label, reason=task.why_blocked)
        found.append(blocked)
        if ending := endings.get(task.label):
            blocked.saved = ending.saved
            blocked.run = ending.run
            blocked.question = blocked.reason if ending.outcome == "blocked" else ""
            if reflected := reflections.get((ending.run, task.label)):
                blocked.diagnosis = reflected.summary
            own = [event for event in events if (event.run, event.task) == (ending.run, task.label)]
            first = next((event for event in own if isinstance(event, ev.Recovered)), None)
            if first and first.round > 1:  # The earlier recovery rounds were made by a run that was interrupted.
                earlier = [event for event in rounds if event.task == task.label and event.time < first.time]
                missing = first.round - 1
                own = [*earlier[-missing:], *own]
            for event in own:
                _add_event(blocked, event)
    return found


def _add_event(blocked: BlockedTask, event: ev.Event) -> None:
    match event:
        case ev.AttemptFailed():
            blocked.output = event.detail or blocked.output
            is_in_recovery = blocked.tried and blocked.tried[-1].startswith("round")
            if not is_in_recovery:
                blocked.tried.append(f"attempt {event.attempt}: {event.reason}")
        case ev.Recovered():
            blocked.tried.append(f"round {event.round} ({event.engine}): {event.action} -> {event.observation}")
            if event.thought != "not stated":
                blocked.diagnosis = event.thought
            blocked.question = event.question or blocked.question
        case ev.Notice(kind="question"):
            blocked.question = blocked.question or event.text


def as_text(blocked: BlockedTask, in_full: bool) -> str:
    retry = f"vralphy retry {quoted_name(blocked.task)}"
    if blocked.saved:
        retry += " --from-saved"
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
            label = f"{name}:" if index == 0 else ""
            lines.append(f"  {label:<12}{one_line(value, 1000)}")
    return "\n".join(lines)
