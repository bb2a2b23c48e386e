"""Who does an attempt's work: an engine with a prompt, or a workflow's shell command."""

import tempfile
from collections.abc import Callable

from vralphy.attempt.types import Assignment, AttemptSpec
from vralphy.calls.caller import Caller, Progress, Reply, Request
from vralphy.calls.prompts import Prompt
from vralphy.engines.protocol import Failure, FailureKind
from vralphy.gate.runner import Runner
from vralphy.masking import secrets_in
from vralphy.process.capture import Capture
from vralphy.text import clip, one_line
from vralphy.utf8 import to_bytes
from vralphy.workspace.workspace import Workspace


def task_prompt(assignment: Assignment, template: str, gate: tuple[str, ...], **values: object) -> Prompt:
    """The prompt for a task. The task's own checks are listed as part of the gate, if there is a gate."""
    values["gate"] = [*gate, *assignment.checks] if gate else []
    return Prompt(
        template=template, values=values, task=assignment.task, source=assignment.source, ending=assignment.advice
    )


async def call_engine(
    spec: AttemptSpec, workspace: Workspace, caller: Caller, after_call: Callable[[], Progress]
) -> Reply:
    """Call the engine with the prompt that fits this turn: a first attempt, a fix, or a recovery round."""
    assignment = spec.assignment
    title = spec.assignment.task.title
    if spec.failure and spec.failure.advice:
        caller.recorder.tell_engine(spec.failure.advice.replace("\n", "\n  "))
    values: dict[str, object] = {
        "failure": spec.failure,
        "record": spec.record,
        "subject": spec.wording.subject,
        "is_gate_slow": spec.is_gate_slow,
    }
    if recovery := spec.recovery:
        prompt = task_prompt(assignment, "recover.md", spec.gate, may_split=recovery.may_split, **values)
        request = Request(phase="recover", prompt=prompt, title=title, engine=recovery.engine)
        return await caller.call(request, workspace, after_call)
    if spec.failure:
        phase = "fix"
    elif assignment.kind == "session":
        phase = "session"
    else:
        phase = "build"
    if assignment.kind in ("task", "repair"):
        prompt = task_prompt(assignment, f"{phase}.md", spec.gate, **values)
    else:
        values |= {"gate": [*spec.gate, *assignment.checks], "must_change": assignment.kind == "prompt"}
        prompt = Prompt("session.md", values | {"request": assignment.source + assignment.advice})
    owns_errors = assignment.kind == "session" and not spec.had_code
    request = Request(
        phase=phase,
        prompt=prompt,
        title=title,
        attempt=spec.number,
        engine=assignment.engine,
        agent=assignment.agent,
        owns_errors=owns_errors,
    )
    return await caller.call(request, workspace, after_call)


async def run_shell(
    spec: AttemptSpec, workspace: Workspace, caller: Caller, after_call: Callable[[], Progress]
) -> Reply:
    """Run a workflow's shell command. Its output and its failure come back in the form of an engine's reply."""
    assignment = spec.assignment
    printed = Capture(100_000)
    env = {**assignment.variables, "VRALPHY_RUN": caller.recorder.run}
    workspace.git.user_env.setdefault("TMPDIR", tempfile.gettempdir())
    runner = Runner(
        config=spec.settings.gate, sandbox=caller.sandbox, transcripts=caller.transcripts, emit=caller.recorder.emit
    )
    title = assignment.task.title.removeprefix("Run: ")
    shown = title if secrets_in(to_bytes(assignment.shown)) else one_line(assignment.shown)
    workspace.expect_command()
    result = await runner.run(
        workspace.project, "shell", assignment.source, shown=shown, env=env, on_stdout=printed.add
    )
    workspace.take_commands_refs()
    after_call()
    error = f"`{shown}` failed ({result.status})\n{clip(result.output, 8000)}".strip()
    failure = None if result.green else Failure(FailureKind.OTHER, error)
    return Reply(engine="", text=printed.text().rstrip("\r\n"), failure=failure, used_tools=True)
