"""Landing a job's candidate, with a review where tests and checks leave a question."""

from vralphy.attempt.actors import task_prompt
from vralphy.attempt.types import Assignment, Candidate
from vralphy.calls.ask import ask
from vralphy.calls.caller import Request
from vralphy.calls.replies import YesNo
from vralphy.gate.types import Red
from vralphy.land.proof import Findings, Question, certain_question
from vralphy.land.queue import Ticket
from vralphy.project.specs import INLINE_CHARACTERS
from vralphy.run.context import Run
from vralphy.text import clip
from vralphy.workspace.workspace import Workspace

_MAX_QUESTIONS = 4


async def land(
    run: Run, assignment: Assignment, candidate: Candidate, workspace: Workspace, ticket: Ticket
) -> Red | None:
    """A review is asked outside the queue, so that it holds no other task up. `workspace` has the candidate."""
    findings = Findings()
    # After a review the tip has moved and the gate runs again, so a thread asks first where it can.
    result = certain_question(run.gate, candidate, run.train.tip_tests) if run.recorder.thread else None
    for _ in range(_MAX_QUESTIONS):
        if result:
            findings.answers[result.broken] = await _review(run, assignment, candidate, workspace, result)
        if not isinstance(verdict := await run.train.prove_and_land(candidate, ticket, workspace, findings), Question):
            return verdict
        result = verdict
    return Red("each gate finds other old tests that fail on the new code")


async def _review(
    run: Run, assignment: Assignment, candidate: Candidate, workspace: Workspace, question: Question
) -> YesNo | None:
    options = "--no-color", "--no-ext-diff", "--find-renames", "--stat", "-p"
    diff = run.project.git.run(
        "diff", *options, question.base, question.tree, "--", f":(exclude,literal){run.project.plan_path}"
    )
    prompt = task_prompt(
        assignment,
        "proof.md",
        tuple(run.gate.commands.values()),
        diff=clip(diff, INLINE_CHARACTERS),
        broken=question.broken,
        output=question.output,
        is_partial=candidate.outcome != "done",
    )
    request = Request("review", prompt, assignment.task.title, engine=run.config.side.review)
    # Without the answer, changed tests would be refused; a spent budget should leave the task for the next run.
    needed = bool(question.broken) or run.config.gate.proof == "require"
    return await ask(run.caller, workspace, request, YesNo, needed=needed)
