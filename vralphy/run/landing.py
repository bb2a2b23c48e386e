"""Landing a job's candidate, with a review where tests and checks leave a question."""

from vralphy.attempt.actors import task_prompt
from vralphy.attempt.types import Assignment, Candidate
from vralphy.calls.ask import ask
from vralphy.calls.caller import Request
from vralphy.calls.replies import YesNo
from vralphy.gate.types import Red
from vralphy.land.proof import Question, settle, with_proof
from vralphy.land.train import Ticket
from vralphy.project.layout import PLAN
from vralphy.project.specs import INLINE_CHARACTERS
from vralphy.run.context import Run
from vralphy.text import clip
from vralphy.workspace.workspace import Workspace


async def land(
    run: Run, assignment: Assignment, candidate: Candidate, workspace: Workspace, ticket: Ticket | None
) -> Red | None:
    """The review is asked outside the queue, so that it holds no other task up. `workspace` has the candidate."""
    if not isinstance(question := await run.train.prove_and_land(candidate, ticket), Question):
        return question
    options = "--no-color", "--no-ext-diff", "--find-renames", "--stat", "-p"
    diff = run.project.git.run("diff", *options, question.base, question.tree, "--", f":!{run.project.prefix}{PLAN}")
    prompt = task_prompt(
        assignment,
        "proof.md",
        tuple(run.gate.commands.values()),
        diff=clip(diff, INLINE_CHARACTERS),
        broken=question.proof.broken if question.is_about_tests else (),
        output=question.output,
        is_partial=candidate.outcome != "done",
    )
    request = Request("review", prompt, assignment.task.title, engine=run.config.side.review)
    # Without the answer, changed tests would be refused; a spent budget should leave the task for the next run.
    needed = question.is_about_tests or run.config.gate.proof == "require"
    verdict = settle(question, await ask(run.caller, workspace, request, YesNo, needed=needed), run.config)
    return verdict if isinstance(verdict, Red) else await run.train.land(with_proof(candidate, verdict), ticket)
