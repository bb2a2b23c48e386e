"""Who does an attempt's work: an engine with a prompt, or a workflow's shell command."""

import tempfile
from collections.abc import Callable

from vralphy.attempt.types import Assignment, AttemptSpec
from vralphy.calls.caller import Caller, Progress, Reply, Request
from vralphy.calls.prompts import Prompt
from vralphy.engines.protocol import Failure, FailureKind
from vralphy.gate.runner import Runner
from vralphy.process.capture import Capture
from vralphy.repo.fence import command_environment
from vralphy.text import clip
from vralphy.workspace.workspace import Workspace


def task_prompt(assignment: Assignment, template: str, gate: tuple[str, ...], **values: object) -> Prompt:
    values["gate"] = [*gate, *assignment.checks] if gate else []
    return Prompt(template, values, assignment.task, assignment.source, assignment.advice)


async def call_engine(
    spec: AttemptSpec, workspace: Workspace, caller: Caller, after_call: Callable[[], Progress]
) -> Reply:
    assignment, title = spec.assignment, spec.assignment.task.title
    if recovery := spec.recovery:
        values = {"failure": spec.failure, "record": recovery.record, "may_split": recovery.may_split}
        prompt = task_prompt(assignment, "recover.md", spec.gate, **values)
        return await caller.call(Request("recover", prompt, title, engine=recovery.engine), workspace, after_call)
    phase = "fix" if spec.failure else "session" if assignment.kind == "session" else "build"
    if assignment.kind in ("task", "repair"):
        prompt = task_prompt(assignment, f"{phase}.md", spec.gate, failure=spec.failure)
    else:
        text = assignment.source + assignment.advice
        prompt = Prompt("session.md", {"gate": list(spec.gate), "request": text, "failure": spec.failure})
    owns_errors = assignment.kind == "session" and not spec.had_code
    request = Request(
        phase, prompt, title, spec.number, engine=assignment.engine, agent=assignment.agent, owns_errors=owns_errors
    )
    return await caller.call(request, workspace, after_call)


async def run_shell(
    spec: AttemptSpec, workspace: Workspace, caller: Caller, after_call: Callable[[], Progress]
) -> Reply:
    assignment, git, printed = spec.assignment, workspace.git, Capture(100_000)
    env = {"TMPDIR": tempfile.gettempdir(), **command_environment(git, git.tree_state / "hooks")}
    env |= {**assignment.variables, "VRALPHY_RUN": caller.recorder.run}
    runner = Runner(spec.settings.gate, caller.sandbox, caller.transcripts, caller.recorder.emit)
    shown = assignment.task.title.removeprefix("Run: ")
    workspace.expect_changes()
    result = await runner.run(
        workspace.project, "shell", assignment.source, shown=shown, env=env, on_stdout=printed.add
    )
    after_call()
    error = f"`{shown}` failed ({result.status})\n{clip(result.output, 8000)}".strip()
    failure = None if result.green else Failure(FailureKind.OTHER, error)
    return Reply("", printed.text().rstrip("\r\n"), failure=failure, used_tools=True)
