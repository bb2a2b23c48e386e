"""The message, the git hooks and the journal's events for the commit of a tree that has passed the gate."""

from dataclasses import dataclass

from vralphy.attempt import staging
from vralphy.attempt.hooks import HookRefusals
from vralphy.attempt.types import Candidate
from vralphy.gate.cases import is_test_file
from vralphy.gate.types import GateReport, Red
from vralphy.journal.events import Committed
from vralphy.journal.recorder import Recorder
from vralphy.land.combine import Combined
from vralphy.land.message import body, conventional, message
from vralphy.project import dependencies
from vralphy.repo import history
from vralphy.repo.commit import identity
from vralphy.repo.git import Git, paths_of
from vralphy.sandbox.git_hooks import GitHooks
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings.config import Config
from vralphy.text import closing_nothing, issues_closed_by, listing, one_line
from vralphy.tip.state import Patch, Tip
from vralphy.workspace.workspace import Workspace

MESSAGE_REFUSED = "a git hook refused the commit or its subject"
HOOKS = "pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"


@dataclass(frozen=True, kw_only=True)
class Green:
    """A candidate that has passed the gate on top of a tip."""

    candidate: Candidate
    tip: Tip
    combined: Combined
    report: GateReport  # its tree is the one to commit


def messages(git: Git, config: Config, green: Green, *, branch: str, recorder: Recorder) -> list[str]:
    """The commit's message, and others to try if a hook refuses that."""
    candidate = green.candidate
    is_done = bool(candidate.assignment) and candidate.outcome == "done"
    trailers = {
        history.TASK_TRAILER: recorder.task if is_done else closing_nothing(recorder.task),
        "Vralphy-Engine": candidate.engine,
        "Vralphy-Gate": one_line(" && ".join(result.command for result in green.report.results), 300),
        history.RUN_TRAILER: recorder.run,
    }
    may_close = is_done and issues_closed_by(candidate.subject) <= issues_closed_by(recorder.task)
    subjects = [candidate.subject if may_close else closing_nothing(candidate.subject)]
    if not candidate.is_engines_subject:
        subjects.append(conventional(subjects[0]))
    signer = identity(git) if config.commit.signoff else ""
    text = body(candidate.summary, closes=candidate.closes, reverts=candidate.reverts)
    return [
        message(config.commit, subject, branch=branch, task=recorder.task, trailers=trailers, body=text, signer=signer)
        for subject in subjects
    ]


async def run_hooks(
    workspace: Workspace, sandbox: Sandbox, *, head: str | None, choices: list[str], refusals: HookRefusals
) -> str | Red | Patch:
    """Run the commit hooks on the staged work, with `head` as its parent. Returns the first message that they accept.

    Returns a patch if a hook has changed the files, which must then be gated again.
    """
    hooks = GitHooks(workspace.project, sandbox)
    gated = workspace.files.staged.tree
    workspace.expect_hooks(head=head)
    text = ""
    complaint = await hooks.run("pre-commit")
    if complaint is None:
        for choice in choices:
            text, complaint = await hooks.check_message(choice)
            if complaint is None:
                break
    # A hook that edits files, such as a formatter, either stages its edits or refuses the commit.
    if workspace.files.note_staged_inside() or complaint is not None:
        if red := staging.stage_after_hook(workspace, sandbox.config.gate, scope=None):
            return red
        if workspace.files.staged.tree != gated:
            workspace.recorder.notice("hook", "a hook changed the files being committed; gating them again")
            workspace.commit_staged("As a hook has left it")
            return workspace.patch(workspace.plan.text())
    return text if complaint is None else refusals.red(complaint, MESSAGE_REFUSED)


def event_for(git: Git, green: Green, *, commit: str, subject: str) -> Committed:
    changes = git.diff(green.tip.tree, green.report.tree)
    proof = green.candidate.proof
    created, changed = paths_of(changes)
    return Committed(
        commit=commit,
        subject=subject,
        files=len(changes),
        added=sum(change.added for change in changes.values()),
        removed=sum(change.removed for change in changes.values()),
        created=created,
        changed=changed,
        proof=proof.kind if proof else "",
        tests=[*proof.tests] if proof else [],
        only_loading=bool(proof and proof.only_loading),
        summary=green.candidate.summary,
        dependencies=dependencies.added(git, changes),
    )


def warn_of_weak_proof(git: Git, green: Green, *, commit: str, recorder: Recorder) -> None:
    """Tell the user if a commit has no proof, shrinks or edits the tests, or may switch off a lint rule."""
    changes = git.diff(green.tip.tree, green.report.tree)
    candidate = green.candidate
    proof = candidate.proof
    short = commit[:8]
    if proof and proof.is_lacking:
        recorder.notice("unproven", f"no test, check or review shows that {short} does its task")
    if proof and proof.lost:
        recorder.notice("tests_edited", f"{short} shrinks the suite, with a review's yes: {'; '.join(proof.lost)}")
    if proof and proof.rules:
        recorder.notice("lint_rules", f"in {short}, {listing(proof.rules)}")
    is_revert = candidate.may_change_tests and not candidate.engine
    if proof and proof.broken:
        text = f"{short} changes behaviour; these failed as they were: {listing(proof.broken)}"
        recorder.notice("tests_edited", text)
        return
    if is_revert or (proof and proof.lost):
        return
    edited = [path for path, change in changes.items() if change.removed and is_test_file(path)]
    if edited:
        recorder.notice("tests_edited", f"existing tests were edited in {short}: {listing(edited)}")
