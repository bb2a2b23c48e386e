"""From collected changes to a commit: guards, hook, gate. Nothing else in vralphy commits."""

from dataclasses import replace

from vralphy.attempt.types import Proposal, Red
from vralphy.errors import BadFile, Stop
from vralphy.gate import suite
from vralphy.gate.cases import is_test_file
from vralphy.gate.counts import Counts
from vralphy.gate.gate import WORKTREE_CURE, Verdict, why_not
from vralphy.gate.runner import Outcome
from vralphy.journal.events import Committed, Pushed
from vralphy.project.config import matcher
from vralphy.project.detect import detect
from vralphy.project.layout import CONFIG, GUIDE
from vralphy.repo import history
from vralphy.repo.commit import push_remote
from vralphy.repo.git import paths_of
from vralphy.run.context import Run
from vralphy.text import clip, listing, one_line
from vralphy.workspace.content import content_guard
from vralphy.workspace.workspace import Candidate, Changes

TRIED = Red("it is green, but was only a trial")
_MOST_ROUNDS = 6  # a person's commit, or a hook or a gate that rewrites files, starts another
_MOVING_IS_FINE = (
    "Put them back. Moving or renaming a test is fine if its body stays the same. If the task "
    "cannot be done without this, mark it [!] and ask for `allow: test-changes`."
)


async def land(run: Run, look: Changes, proposal: Proposal) -> Red | None:
    """Commit the work if it is green. Otherwise say why not, and leave it in place, unstaged."""
    if red := await _land(run, look, proposal):
        run.workspace.unstage()  # or a person's `git commit` would take it along
    return red


async def _land(run: Run, look: Changes, proposal: Proposal) -> Red | None:
    workspace, gate, recommitted = run.workspace, run.gate, False
    for round_number in range(_MOST_ROUNDS):
        candidate = await _prepare(run, look, proposal)
        if isinstance(candidate, Red):
            return candidate
        if run.outlet and not gate.commands:  # the merge finds one
            return await run.outlet.deliver(candidate, proposal)
        commands = gate.commands or _first_gate(run)
        if isinstance(commands, Red):
            return commands
        if workspace.state.belongings.rewritten_leftovers(run.project.git.top):
            gate.forget_red()
        runs = gate.runs
        verdict = await gate.judge(candidate.code, proposal.checks, commands)
        if gate.runs > runs:
            green = not verdict.red
            if not workspace.sweep(candidate, green=green, keep_fixes=round_number == 0):
                look = workspace.collect()
                continue
        unguarded = proposal.may_change_tests or workspace.branch.tests_moved
        if red := _objection(run, candidate, verdict, None if unguarded else gate.baseline):
            return red
        if not gate.commands:
            gate.pin(commands)
            workspace.accept_config()
            look = workspace.look()
            continue
        if proposal.trial:
            return TRIED
        if run.outlet:
            return await run.outlet.deliver(candidate, proposal)
        if candidate.tree == workspace.state.floor and not workspace.state.riders:
            return None  # nothing to commit: the plan is ignored by git
        if proposal.existing and candidate.tree == run.project.git.tree_of(proposal.existing):
            return _fast_forward(run, proposal.existing, candidate)
        outcome = await _commit(run, candidate, proposal, verdict)
        if isinstance(outcome, Red):
            return outcome
        if outcome:
            return None
        if recommitted:
            break
        look, recommitted = workspace.collect(), True
    return Red("what git commits keeps differing from what was gated; does a hook rewrite files?")


def file_problems(run: Run, look: Changes) -> dict[str, str]:
    guard, riders = content_guard(run.project, run.config.gate), run.workspace.state.riders
    problems = {
        path: f"{path} is a submodule, and vralphy commits nothing in or about one; undo that"
        if change.submodule
        else guard(path, riders.get(path, change.head))
        for path, change in look.work.items()
    }
    return {path: problem for path, problem in problems.items() if problem}


async def _prepare(run: Run, look: Changes, proposal: Proposal) -> Candidate | Red:
    """Stage the work, and let the pre-commit hook have its say; twice if it reformats."""
    workspace = run.workspace
    candidate = _stage(run, look, proposal)
    for _ in range(2):
        if isinstance(candidate, Red) or not run.committer.has_pre_commit:
            return candidate
        run.committer.keep_out(workspace.state.belongings.paths)
        complaint = await run.committer.pre_commit()
        previous, candidate = candidate, _stage(run, workspace.collect(), proposal)
        if complaint is None:
            return candidate
        if previous == candidate:
            break
    return Red("the pre-commit hook refused the commit", clip(complaint or "", 8000))


def _stage(run: Run, look: Changes, proposal: Proposal) -> Candidate | Red:
    workspace = run.workspace
    if fault := workspace.branch.fault:
        workspace.branch.fault = None
        return Red(fault)
    run.checkpoint(work=[*look.code])
    problems = list(file_problems(run, look).values())
    in_scope = matcher(proposal.scope or (), run.project.prefix)
    if proposal.scope is not None and (outside := [path for path in look.code if not in_scope(path)]):
        allowed = listing(proposal.scope, 30) or "nothing"
        problems.append(f"it may write to {allowed}, but changed {listing(outside)}; undo that")
    hidden, as_before = workspace.hidden(look)
    if as_before:
        run.recorder.notice("left_out", f"new source files that git ignores: {listing(as_before)}")
    if hidden:
        problems.append(f"a new ignore rule hides new source files: {listing(hidden)}")
    if problems:
        return Red(f"a guard stopped the commit: {problems[0]}", "\n".join(problems[1:30]))
    candidate = workspace.stage(look)
    if proposal.may_change_tests:
        return candidate
    if problems := suite.inspect_changes(run.project.git, candidate.changes):
        return Red(f"the suite may not shrink: {'; '.join(problems)}", _MOVING_IS_FINE)
    return candidate


def _first_gate(run: Run) -> dict[str, str] | Red:
    """In an empty project the first task supplies the commands."""
    try:
        commands = run.gate.in_guide()
    except BadFile as error:
        return Red(f"{str(error).partition(';')[0]}; name one test command in the guide")
    commands = commands if "test" in commands else detect(run.project).commands
    if "test" not in commands:
        return Red(f"there is no gate; add a test, and its command to {GUIDE} as - Test: `...`")
    return commands


def _objection(run: Run, candidate: Candidate, verdict: Verdict, before: Counts | None) -> Red | None:
    if red := verdict.red:
        return Red(red.summary, red.output)
    if not run.gate.commands:
        has_tests = any(map(is_test_file, candidate.changes))
        if not (verdict.counts.ran if verdict.counts else has_tests):
            return Red("the new test command runs no test; add one that does run")
    if problem := suite.compare_counts(before, verdict.counts):
        return Red(f"the suite may not shrink: {problem}", _MOVING_IS_FINE)
    return None


def _fast_forward(run: Run, commit: str, candidate: Candidate) -> Red | None:
    state = run.workspace.state
    history.move_branch(run.project.git, state.branch, commit, state.base, "fast-forward")
    run.workspace.committed(commit, candidate)
    run.recorder.emit(Committed(commit, f"fast-forward {state.branch}"))
    return None


async def _commit(run: Run, candidate: Candidate, proposal: Proposal, verdict: Verdict) -> bool | Red:
    """True if the gated tree is on the branch; False if git committed another, now undone."""
    git, state, recorder = run.project.git, run.workspace.state, run.recorder
    gate = " && ".join(outcome.command for outcome in verdict.outcomes)
    trailers = {
        "Vralphy-Task": recorder.task,
        "Vralphy-Engine": proposal.engine,
        "Vralphy-Gate": one_line(gate, 300),
        history.RUN_TRAILER: recorder.run,
    }
    body = "".join(f"{name}: {value}\n" for name, value in trailers.items() if value)
    run.checkpoint(work=[*candidate.changes], intent=candidate.tree)
    complaint = await run.committer.commit(f"{proposal.subject}\n\n{body}")
    if complaint is not None and not proposal.engine:  # most commit-msg hooks want a type
        complaint = await run.committer.commit(f"chore: {proposal.subject.lower()}\n\n{body}")
    if complaint is not None:
        return Red("a git hook refused the commit or its subject", clip(complaint, 8000))
    made = history.commit_after(git, state.branch, state.base, None)
    if made is None or (made.tree != candidate.tree and not made.is_tip):
        raise Stop(f"{state.branch} changed while vralphy was committing; check `git log`")
    if made.tree != candidate.tree:
        history.move_branch(git, state.branch, state.base, made.id, "not the gated tree")
        recorder.notice("hook", "a hook changed the files being committed; gating them again")
        return False
    run.workspace.committed(made.id, candidate)
    run.gate.forget_all_but(candidate.code)
    changes = candidate.changes.values()
    lines = sum(change.added for change in changes), sum(change.removed for change in changes)
    recorder.emit(Committed(made.id, made.subject, len(changes), *lines, *paths_of(candidate.changes)))
    if edited := [p for p, c in candidate.changes.items() if c.removed and is_test_file(p)]:
        recorder.notice("tests_edited", f"existing tests were edited in {made.id[:8]}: {listing(edited)}")
    if state.prefix + GUIDE in candidate.changes:
        run.gate.mind_guide()
    return True


async def publish(run: Run) -> None:
    """Push what has been committed since the last push. A failure never stops the run."""
    state, commits = run.workspace.state, run.recorder.tally[Committed]
    if not run.config.push or not state.base or commits == run.pushed:
        return
    run.pushed = commits
    if remote := push_remote(run.project.git, state.branch):
        problem = await run.committer.push(remote, state.branch, state.base)
        run.recorder.emit(Pushed(remote, problem is None, problem or ""))
    else:
        run.recorder.notice("push", "nothing is pushed: the repository has no remote to push to")


async def land_notes(run: Run, subject: str) -> None:
    """Commit the plan and the guide if the code is green; otherwise they wait for a commit."""
    if run.outlet:
        return run.outlet.deliver_notes(subject)
    workspace = run.workspace
    look = workspace.collect(notes_only=True)
    if not (look.work or workspace.state.riders):
        return None
    red = await land(run, look, Proposal(subject)) if run.gate.commands else Red("there is no gate")
    if red:
        look = workspace.collect(notes_only=True)
        if problems := file_problems(run, look):
            raise Stop(next(iter(problems.values())))
        workspace.carry(workspace.stage(look))
        run.recorder.notice("waiting", f"the plan waits for the next green commit: {red.reason}")
    return run.checkpoint(work=[])


def carry_notes(run: Run) -> None:
    """Changes to plan and guide go with the next green commit, and are no task's work."""
    look = run.workspace.look()
    if look.work and not (look.code or file_problems(run, look)):
        run.workspace.carry(run.workspace.stage(look))
        run.checkpoint(work=[])


async def gate_as_it_stands(run: Run) -> Verdict:
    """Known already, except at the start and after a person's commit."""
    gate, workspace = run.gate, run.workspace
    runs = gate.runs
    verdict = await gate.judge(workspace.state.code)
    if gate.runs > runs:
        workspace.sweep(workspace.floor())
        run.checkpoint(work=[])
    gate.set_baseline(verdict)
    workspace.branch.tests_moved = False
    return verdict


async def check_gate_starts(run: Run, verdict: Verdict) -> None:
    """What is not installed is the user's to fix, and no repair for an engine."""
    if (red := verdict.red) and run.project.home and (red.obstacle or red.missing or await _passes_at_home(run, red)):
        raise Stop(f"in the new worktree, {why_not(red)}; {WORKTREE_CURE}")
    if red and red.obstacle:
        raise Stop(f"{why_not(red)}; install what it needs, or correct [gate] in {CONFIG}")


async def _passes_at_home(run: Run, red: Outcome) -> bool:
    home = run.project.home
    assert home
    wrapper = run.confinement.moved_to(home, run.config).wrapper
    runner = replace(run.gate.runner, project=home, wrapper=wrapper, emit=lambda _: None)
    return (await runner.run(red.name, red.command)).green
