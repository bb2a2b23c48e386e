"""The four kinds of work that a workflow's step can do: a session, a shell command, a decision and `build`."""

from dataclasses import dataclass

from vralphy.attempt.types import Assignment, Candidate
from vralphy.calls.ask import ask, read_only_call
from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.calls.replies import Choice, YesNo
from vralphy.engines.agents import Agent
from vralphy.errors import Exit, Stop
from vralphy.jobs.endings import TaskResult
from vralphy.learning.hooks import LearningHooks
from vralphy.plan.specs import Specs
from vralphy.prose.results import Entry
from vralphy.prose.steps import Step
from vralphy.run import build as build_loop
from vralphy.text import clip, one_line

MAX_ANSWER = 200_000


@dataclass(frozen=True)
class SessionRequest:
    request: str
    agent: Agent
    scope: tuple[str, ...] | None  # globs of the files that the session may change; None sets no limit
    read_only: bool


async def session(order: SessionRequest, step: Step) -> Entry:
    if not order.read_only:
        assignment = Assignment(
            kind="session", task=step.task, source=order.request, scope=order.scope, agent=order.agent
        )
        return await _run_assignment(assignment, step)
    prompt = Prompt("session.md", {"request": order.request, "failure": None})
    web = "web" not in order.agent.denied
    request = Request(
        phase="session", prompt=prompt, title=step.task.title, web=web, agent=order.agent, owns_errors=True
    )
    reply = await read_only_call(step.scheduler.run.caller, step.place.workspace, request)
    error = f"the call failed: {one_line(reply.failure.message, 400)}" if reply.failure else None
    return await _report_end(step, Entry(value=clip(reply.text.strip(), MAX_ANSWER), error=error))


async def shell(command: str, variables: dict[str, str], shown: str, step: Step) -> Entry:
    if not step.thread:
        # Commit pending changes to the plan and notes first: the command may tag, push, or need a clean checkout.
        run = step.scheduler.run
        with run.recorder.about(""):
            await run.train.commit_carried()
        if step.place.workspace.tip != run.tip.tip:
            await run.workspaces.move(step.place.workspace, run.tip.tip)
    return await _run_assignment(
        Assignment(kind="shell", task=step.task, source=command, variables=variables, shown=shown), step
    )


async def _run_assignment(assignment: Assignment, step: Step) -> Entry:
    async def before_landing(_: Candidate, answer: str) -> None:
        step.before_landing(clip(answer, MAX_ANSWER))

    result = await step.scheduler.do(assignment, step.place, before_landing)
    if step.thread:
        step.thread.result = result
    return Entry(value=clip(result.answer, MAX_ANSWER), error=result.error)


async def decide(question: str, material: str, options: list[str], step: Step) -> Entry:
    """Ask a model to judge. The entry's value is a number, a space and the reason.

    The number is the chosen option's index. Without options, it is 1 for yes and 0 for no.
    """
    caller = step.scheduler.run.caller
    workspace = step.place.workspace
    prompt = Prompt("judge.md", {"question": question, "material": material, "options": options})
    request = Request(phase="judge", prompt=prompt, title=step.task.title, owns_errors=True)
    for _ in range(2):
        if options:
            choice = await ask(caller, workspace, request, Choice, needed=True)
            index = choice.index_in(options) if choice else None
            if choice and index is not None:
                return await _report_end(step, Entry(f"{index} {one_line(choice.reason, 500)}"))
        elif answer := await ask(caller, workspace, request, YesNo, needed=True):
            return await _report_end(step, Entry(f"{answer.verdict:d} {one_line(answer.reason, 500)}"))
    return await _report_end(step, Entry(error=f"the judge gave no readable answer, twice, on: {one_line(question)}"))


async def build(step: Step) -> Entry:
    run = step.scheduler.run
    try:
        with run.recorder.about(""):
            if Specs(run.tip.project).all != run.caller.prompts.specs.all:
                run.recorder.notice("spec_changed", "`build` works from the specs as they are now, and commits them")
                run.read_inputs()
            entry = Entry(await build_loop.build(run, LearningHooks(run)))
    except Stop as stop:
        if stop.code != Exit.BLOCKED:
            raise
        entry = Entry(error=str(stop))
    return await _report_end(step, entry)


async def _report_end(step: Step, entry: Entry) -> Entry:
    """Tell the scheduler that a step has ended. A step that runs as an assignment does not need this."""
    result = TaskResult(outcome="answered" if entry.error is None else "failed", attempts=1, reason=entry.error or "")
    await step.scheduler.finish(result, step.place)
    if step.thread:
        step.thread.result = result
    return entry
