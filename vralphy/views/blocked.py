"""The dead-letter list: each blocked task, with all that the journal knows of it."""

from msgspec import Struct

from vralphy.journal import events as ev
from vralphy.journal.store import Journal
from vralphy.project.plan import Task
from vralphy.text import one_line
from vralphy.views.output import styled
from vralphy.views.report import last_lines
from vralphy.views.story import quoted_name


class Letter(Struct):
    task: str
    reason: str
    diagnosis: str = ""
    question: str = ""
    tried: list[str] = []
    output: str = ""
    saved: int | None = None
    run: str | None = None


def letters(journal: Journal, tasks: list[Task]) -> list[Letter]:
    endings = {e.task: e for e in journal.every(ev.TaskEnded) if e.outcome in ("blocked", "parked")}
    reflections = {(e.about, e.task): e for e in journal.every(ev.Reflected)}
    runs = {endings[task.label].run for task in tasks if task.label in endings}
    events = [event for run in runs for event in journal.events(run)[0]]
    rounds = journal.every(ev.Recovered)
    found = []
    for task in tasks:
        found.append(letter := Letter(task.label, task.reason.partition("; `vralphy restore")[0]))
        if ending := endings.get(task.label):
            letter.saved, letter.run = ending.saved, ending.run
            letter.question = letter.reason if ending.outcome == "blocked" else ""
            if reflected := reflections.get((ending.run, task.label)):
                letter.diagnosis = reflected.summary
            own = [event for event in events if (event.run, event.task) == (ending.run, task.label)]
            first = next((event for event in own if isinstance(event, ev.Recovered)), None)
            if first and first.round > 1:  # a run was interrupted among its rounds
                own = [*[e for e in rounds if e.task == task.label and e.time < first.time][1 - first.round :], *own]
            for event in own:
                _read(letter, event)
    return found


def _read(letter: Letter, event: ev.Event) -> None:
    match event:
        case ev.AttemptFailed():
            letter.output = event.detail or letter.output
            if not (letter.tried and letter.tried[-1].startswith("round")):
                letter.tried.append(f"attempt {event.attempt}: {event.reason}")
        case ev.Recovered():
            letter.tried.append(f"round {event.round} ({event.engine}): {event.action} -> {event.observation}")
            letter.diagnosis = letter.diagnosis if event.thought == "not stated" else event.thought
            letter.question = event.question or letter.question
        case ev.Notice(kind="question"):
            letter.question = letter.question or event.text


def as_text(letter: Letter, in_full: bool) -> str:
    retry = f"vralphy retry {quoted_name(letter.task)}" + " --from-saved" * bool(letter.saved)
    rows = {
        "Why": [letter.reason] if letter.reason != letter.question else [],
        "Diagnosis": [letter.diagnosis],
        "Question": [letter.question],
        "Tried": letter.tried if in_full else letter.tried[-1:],
        "Output": last_lines(letter.output) if in_full else [],
        "Saved work": [f"vralphy restore {letter.saved}"] if letter.saved else [],
        "Try again": [retry],
    }
    lines = [styled(letter.task, bold=True)]
    for name, values in rows.items():
        for index, value in enumerate(filter(None, values)):
            lines.append(f"  {'' if index else name + ':':<12}{one_line(value, 1000)}")
    return "\n".join(lines)
