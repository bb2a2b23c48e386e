"""Landing a job's candidate, with its review beside the gate."""

import math

from vralphy.attempt.types import Assignment, Candidate
from vralphy.gate.types import Red
from vralphy.land.commit import Green
from vralphy.land.proof import Prover
from vralphy.land.queue import Ticket
from vralphy.land.review import Reviewer
from vralphy.process.task_group import together
from vralphy.run.context import Run
from vralphy.workspace.workspace import Workspace


async def land(
    run: Run, assignment: Assignment, candidate: Candidate, workspace: Workspace, ticket: Ticket
) -> Red | None:
    """`workspace` has the candidate. Raises MustWait if the review gives no answer."""
    reviewer = Reviewer(run.caller, workspace, assignment, tuple(run.gate.commands.values()))
    async with together() as group:
        prover = Prover(run.gate, candidate, reviewer, group)
        red = await run.train.prove_and_land(candidate, ticket, workspace, prover)
        group.cancel_scope.cancel()  # red work needs no review
    return red


async def would_land(run: Run, assignment: Assignment, green: Green, workspace: Workspace) -> bool:
    """Whether the short runs and the review accept green work. `land` does not ask that review again."""
    reviewer = Reviewer(run.caller, workspace, assignment, tuple(run.gate.commands.values()))
    async with together() as group:
        prover = Prover(run.gate, green.candidate, reviewer, group)
        verdict = await prover.decide(green, run.train.baseline, patience=math.inf)
    return not isinstance(verdict, Red)
