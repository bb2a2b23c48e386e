"""Landing a job's candidate, with its review running at the same time as the gate."""

import math

from vralphy.attempt.types import Assignment, Candidate, Merge, Proof
from vralphy.context.run import Run
from vralphy.gate.types import Red
from vralphy.land.commit import Green
from vralphy.land.proof import Prover, reviews_are_on
from vralphy.land.queue import Ticket
from vralphy.land.review import Reviewer, refusal
from vralphy.process.task_group import together
from vralphy.text import listing
from vralphy.tip.state import Patch
from vralphy.workspace.workspace import Workspace


async def land(
    run: Run, assignment: Assignment, candidate: Candidate, workspace: Workspace, ticket: Ticket
) -> Red | None:
    """Land the candidate that `workspace` holds, or say why not. Raises MustWait if the review gives no answer."""
    reviewer = Reviewer(run.caller, workspace, assignment, tuple(run.gate.commands.values()))
    if assignment.merge:
        return await _land_merge(run, assignment.merge, candidate, reviewer)
    async with together() as group:
        prover = Prover(run.gate, candidate, reviewer, group)
        red = await run.train.prove_and_land(candidate, ticket, workspace, prover)
        group.cancel_scope.cancel()  # red work needs no review
    return red


async def _land_merge(run: Run, merge: Merge, resolution: Candidate, reviewer: Reviewer) -> Red | None:
    """The guards and the review see only the engine's resolution. The rest of the merge is other people's work."""
    git = run.project.git
    patch = resolution.patch
    paths = [f":(literal){path}" for path in merge.conflicts]
    marked = git.ask("grep", "-lE", "-e", "^(<{7} current|>{7} saved)", patch.tree, "--", *paths) if paths else ""
    if marked:
        files = [line.partition(":")[2] for line in marked.splitlines()]  # git prints TREE:PATH
        return Red(f"conflict markers are left in {listing(files)}")
    whole = Patch(base=merge.onto.tree, tree=patch.tree, plan_before=merge.onto.plan, plan_after=patch.plan_after)
    candidate = Candidate(
        patch=whole, subject=merge.subject, summary=resolution.summary, engine=resolution.engine, merges=merge.commit
    )
    gated = await run.train.verify(candidate)
    if isinstance(gated, Red):
        return gated
    if reviews_are_on(run.config):
        if not reviewer.known(resolution, Proof()):
            await reviewer.ask(resolution, Proof())
        verdict = reviewer.known(resolution, Proof())
        if verdict and not verdict.is_yes:
            return refusal(resolution, Proof(), verdict)
    return await run.train.land(candidate)


async def would_land(run: Run, assignment: Assignment, green: Green, workspace: Workspace) -> bool:
    """Whether green work passes its proof and its review. The verdict is stored, so `land` does not ask again."""
    reviewer = Reviewer(run.caller, workspace, assignment, tuple(run.gate.commands.values()))
    async with together() as group:
        prover = Prover(run.gate, green.candidate, reviewer, group)
        verdict = await prover.decide(green, run.train.baseline, patience=math.inf)
    return not isinstance(verdict, Red)
