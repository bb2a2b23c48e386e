"""The retrospective: a model looks back on a task with failed attempts, and its lessons go into the playbook."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.calls.replies import Line
from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.journal import events as ev
from vralphy.paths import PLAYBOOK
from vralphy.plan.plan import Plan
from vralphy.project.playbook import Playbook, global_file
from vralphy.repo.prompt_diff import prompt_diff
from vralphy.text import clip, count, one_line

CATEGORIES = "spec plan knowledge implementation tests environment other".split()
MANY_ATTEMPTS = 3


class Judgement(Struct):
    """The model's verdict on a playbook entry that the task's prompt included."""

    id: str
    verdict: Literal["helpful", "harmful", "neutral"]
    reword: Line | None = None


class Retrospective(Struct):
    summary: str
    causes: Annotated[list[ev.Cause], Meta(max_length=5)]
    lessons: Annotated[list[Line], Meta(max_length=3)] = []
    verdicts: list[Judgement] = []


def had_trouble(events: list[ev.Event]) -> bool:
    return any(isinstance(event, ev.AttemptFailed) for event in events)


def books(run: Run) -> list[Playbook]:
    """The project's playbook, then the user's own."""
    return [Playbook(run.tip.project.root / PLAYBOOK), Playbook(global_file())]


def _account(events: list[ev.Event]) -> Iterator[str]:
    """Yield a paragraph for each event that the retrospective's prompt tells of."""
    for event in events:
        match event:
            case ev.AttemptFailed():
                yield f"Attempt {event.attempt} failed: {event.reason}\n{clip(event.detail, 3000)}"
            case ev.Recovered():
                yield f"Recovery round {event.round}. Diagnosis: {event.thought} Action: {event.action}"
            case ev.CallEnded() if event.failure:
                yield f"The {event.phase} call ended early: {event.message}"
            case ev.Committed():
                yield f"Committed: {event.subject}"
            case ev.TaskEnded():
                yield f"The step ended as: {event.outcome} {event.reason}"


def _fixing_diff(run: Run, events: list[ev.Event]) -> str:
    """Show the diff from the last failed attempt to the landed commit, or that whole commit if the attempt is gone."""
    last = max((index for index, event in enumerate(events) if isinstance(event, ev.AttemptFailed)), default=0)
    failed = events[last]
    git = run.project.git
    landed = next((event for event in events[last:] if isinstance(event, ev.Committed)), None)
    if not landed:
        return ""
    ends = [landed.commit]
    if isinstance(failed, ev.AttemptFailed) and failed.commit and git.resolve(f"{failed.commit}^{{commit}}"):
        ends.insert(0, failed.commit)
    # Only the files that these commits touch are shown, since other tasks may have landed between the two.
    touched = (git.ask("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-only", end) or "" for end in ends)
    paths = {path for path in "\0".join(touched).split("\0") if not run.project.is_input(path)}
    old = ends[0] if len(ends) > 1 else git.resolve(f"{landed.commit}^")
    diff = prompt_diff(git, old, landed.commit, limit=8000, without=lambda path: path not in paths)
    what = "The change that fixed the last failure" if len(ends) > 1 else "The change that landed"
    return f"\n\n{what}:\n{diff}" if diff else ""


async def reflect(run: Run, events: list[ev.Event]) -> bool:
    """Hold a retrospective on one task's events. Return False, with nothing changed, if there is no valid answer."""
    shown: dict[str, str] = {}  # the playbook entries that the task's prompts included, by id
    for event in events:
        if isinstance(event, ev.Advised):
            shown |= event.entries
    account = clip("\n\n".join([f"The task: {events[0].task}", *_account(events)]), 24_000)
    prompt = Prompt(
        "reflect.md", {"events": account + _fixing_diff(run, events), "entries": shown, "categories": CATEGORIES}
    )
    request = Request(
        phase="reflect",
        prompt=prompt,
        title=Plan(f"- [ ] {events[0].task}").tasks[0].title,
        engine=run.config.side.reflect,
    )
    answer = await run.ask(request, Retrospective)
    judged = [judgement.id for judgement in answer.verdicts] if answer else []
    has_unknown_id = not set(judged) <= shown.keys()
    has_repeated_id = len(set(judged)) < len(judged)
    if not answer or has_unknown_id or has_repeated_id:
        run.recorder.notice("side", f"the retrospective on {events[0].task} gave no usable answer")
        return False
    playbooks = books(run)
    changes = _update_playbooks(playbooks, answer, events)
    run.train.carry_when_free(PLAYBOOK, "Update the playbook")
    causes = [
        ev.Cause(
            category=c.category if c.category in CATEGORIES else "other",
            cause=one_line(c.cause, 400),
            evidence=one_line(c.evidence, 400),
        )
        for c in answer.causes
    ]
    judged_entries = [(name, book.entries[name]) for book in playbooks for name in judged if name in book.entries]
    for name, entry in judged_entries:
        if entry.retired or entry.review:
            fate = "is retired" if entry.retired else "may do harm; vote on it with `vralphy playbook vote`"
            run.recorder.notice("playbook", f"[{name}] {fate}: {entry.text}")
    run.recorder.emit(
        ev.Reflected(about=events[0].run, summary=one_line(answer.summary, 1000), causes=causes, changes=changes)
    )
    return True


def _update_playbooks(playbooks: list[Playbook], answer: Retrospective, events: list[ev.Event]) -> list[str]:
    """Apply a retrospective to the playbooks, and list the changes.

    A verdict becomes a vote only if the task's outcome bears it out: "helpful" if the task did not fail, and "harmful"
    if it failed or took many attempts.
    """
    endings = [event.outcome for event in events if isinstance(event, ev.TaskEnded)]
    failed = endings[-1:] in (["parked"], ["blocked"])
    attempts = 1 + sum(isinstance(event, ev.AttemptFailed) for event in events)
    changes = []
    for judgement in answer.verdicts:
        book = next((book for book in playbooks if judgement.id in book.entries), None)
        if not book:
            continue
        entry = book.entries[judgement.id]
        if judgement.verdict == "helpful" and not failed:
            book.vote(entry, helpful=True)
            changes.append(f"{entry.id} helped")
        elif judgement.verdict == "harmful" and (failed or attempts >= MANY_ATTEMPTS):
            book.vote(entry, helpful=False)
            if not failed:
                entry.review = True
            if entry.retired:
                fate = ", and is retired"
            elif failed:
                fate = ""
            else:
                fate = ", and is flagged for review"
            changes.append(f"{entry.id} did harm{fate}")
        elif judgement.verdict == "harmful":
            changes.append(f"{entry.id} did not fit; only noted")
        # Only the project's playbook is reworded. The user's own serves other projects too.
        if judgement.reword and judgement.reword != entry.text and book is playbooks[0]:
            changes.append(f"{entry.id} reworded from: {entry.text}")
            book.reword(entry, judgement.reword)
    for lesson in answer.lessons:
        entry, is_new = playbooks[0].add(lesson)
        changes.append(f"{entry.id} {'added' if is_new else 'says this already'}: {entry.text}")
    for book in playbooks:
        book.save()
    return changes


async def on_demand(run: Run, about: str, label: str | None) -> str:
    """`vralphy reflect`: hold a retrospective on each task of the run `about` that had a failed attempt.

    `label` limits that to one task. A retrospective that exists already is only shown again.
    """
    recorder = run.recorder
    tasks = dict[str, list[ev.Event]]()
    for event in recorder.journal.events(about)[0]:
        if event.task and label in (None, event.task):
            tasks.setdefault(event.task, []).append(event)
    troubled = {task: events for task, events in tasks.items() if had_trouble(events)}
    if not troubled:
        where = "at that task" if label else f"in run {about}"
        return f"there is nothing to go on: no attempt failed {where}"
    known = {e.task: e for e in recorder.journal.every(ev.Reflected) if e.about == about}
    for task in troubled.keys() & known.keys():
        run.invocation.listener(known[task])
    if fresh := [task for task in troubled if task not in known]:
        for file in (run.project.root / PLAYBOOK, global_file()):
            Playbook(file)  # parsing it now reports a broken playbook before any engine is paid for
        await run.open()
    failures = 0
    for task in fresh:
        with recorder.about(task):
            if not await reflect(run, troubled[task]):
                failures += 1
    if failures:
        raise Stop(f"no usable answer for {count(failures, 'task')}; the playbook has nothing from those")
    return f"{count(len(fresh), 'new retrospective')}, {len(troubled) - len(fresh)} from before"
