"""The four kinds of work that a program asks for."""

from dataclasses import dataclass
from functools import partial

from vralphy.attempt.actors import PromptActor
from vralphy.attempt.attempt import Assignment
from vralphy.attempt.shell import ShellActor
from vralphy.calls.ask import Choice, Verdict, ask, read_only_call
from vralphy.calls.caller import Request
from vralphy.engines.agents import Agent
from vralphy.errors import Exit, Stop
from vralphy.journal.events import TaskEnded
from vralphy.learning.hooks import LearningHooks
from vralphy.project.specs import Specs
from vralphy.prose.memory import Entry
from vralphy.prose.stage import Slot
from vralphy.run import build as build_loop
from vralphy.text import clip, one_line

LONGEST_ANSWER = 200_000


@dataclass(frozen=True)
class Order:
    request: str
    agent: Agent
    scope: tuple[str, ...] | None
    read_only: bool


async def session(order: Order, slot: Slot) -> Entry:
    run, task = slot.run, slot.task
    if not order.read_only:
        assignment = Assignment(task, order.request, in_plan=False, scope=order.scope, agent=order.agent)
        return await _step(PromptActor(run, assignment, must_change=False), slot)
    prompt = partial(run.prompts.general, "session.md", gate=[], request=order.request, failure=None)
    web = "web" not in order.agent.denied
    reply = await read_only_call(
        run, Request("session", prompt, task.title, web=web, agent=order.agent, owns_errors=True)
    )
    error = f"the call failed: {one_line(reply.failure.message, 400)}" if reply.failure else None
    return _ended(slot, Entry(clip(reply.text.strip(), LONGEST_ANSWER), error))


async def shell(command: str, variables: dict[str, str], slot: Slot) -> Entry:
    return await _step(ShellActor(slot.run, Assignment(slot.task, command, in_plan=False), variables), slot)


async def _step(step: PromptActor, slot: Slot) -> Entry:
    step.on_work = lambda: None if step.error else slot.before_landing(clip(step.answer, LONGEST_ANSWER))
    await step.take()
    return Entry(clip(step.answer, LONGEST_ANSWER), step.error)


async def decide(question: str, material: str, options: list[str], slot: Slot) -> Entry:
    """The value is the option's number from 0, or for a condition 1 or 0; then the reason."""
    run = slot.run
    prompt = partial(run.prompts.general, "judge.md", gate=[], question=question, material=material, options=options)
    request = Request("judge", prompt, slot.task.title, owns_errors=True)
    for _ in range(2):
        if not options and (verdict := await ask(run, request, Verdict, None, needed=True)):
            return _ended(slot, Entry(f"{verdict.verdict:d} {one_line(verdict.reason, 500)}"))
        choice = await ask(run, request, Choice, None, needed=True) if options else None
        if choice and (index := choice.index_in(options)) is not None:
            return _ended(slot, Entry(f"{index} {one_line(choice.reason, 500)}"))
    return _ended(slot, Entry(error=f"the judge gave no readable answer, twice, on: {one_line(question)}"))


async def build(slot: Slot) -> Entry:
    run, branch = slot.run, slot.run.workspace.state.branch
    run.recorder.task = ""
    if Specs(run.project.root).all != run.prompts.specs.all:
        run.recorder.notice("spec_changed", "`build` works from the specs as they are now, and commits them")
        run.close()
        run.reopen(branch)
    try:
        entry = Entry(await build_loop.build(run, LearningHooks))
    except Stop as stop:
        if stop.code != Exit.BLOCKED:
            raise
        entry = Entry(error=str(stop))
    return _ended(slot, entry)


def _ended(slot: Slot, entry: Entry) -> Entry:
    outcome = TaskEnded("answered", 1) if entry.error is None else TaskEnded("failed", 1, entry.error)
    outcome.task = slot.task.label
    slot.run.recorder.emit(outcome)
    return entry
