"""Merging another branch into the run's tip, in a gated merge commit. An engine is called only if git cannot do it."""

from vralphy.attempt.types import Assignment, Candidate, Merge
from vralphy.context.run import Run
from vralphy.gate.types import Red
from vralphy.jobs.running import run_job
from vralphy.jobs.scheduler import Scheduler
from vralphy.journal.events import TaskStarted
from vralphy.land.combine import Combined, combine, has_own_merge, keeps_both_sides
from vralphy.plan.task import Task
from vralphy.project.layout import Project
from vralphy.repo.merge import merge_text
from vralphy.repo.saves import scratch_commit
from vralphy.text import clip, listing, one_line
from vralphy.tip.inputs import committed_text
from vralphy.tip.state import Patch, Tip

_REQUEST = """\
Finish the merge of {name} into {branch}.

The files hold what git has made of the two. In a conflict, "current" is {branch} and "saved" is {name}.
`git log {base:.12}..{commit:.12}` shows what {name} has done. Keep what each side meant, and drop no test of either.
Change nothing that the merge does not need. A merge needs no new test.

The trouble: {trouble}
"""


def _changes_of(project: Project, commit: str, *, since: str) -> Patch:
    return Patch(
        base=project.git.tree_of(since),
        tree=project.git.tree_of(commit),
        plan_before=committed_text(project, since, project.plan_path) or "",
        plan_after=committed_text(project, commit, project.plan_path) or "",
    )


def has_conflict(run: Run, commit: str) -> bool:
    """Whether plain git, as a host such as GitHub runs it, finds a conflict between this commit and the tip."""
    merged = run.project.git.raw("merge-tree", "--write-tree", run.tip.tip.head or commit, commit, allow=(1, 128))
    return merged.returncode == 1


async def merge_commit(run: Run, commit: str, *, name: str) -> str | None:
    """Merge `commit`, which the user calls `name`, into the tip. Returns the reason if the merge has not landed."""
    project = run.project
    tip = run.tip.tip
    base = project.git.ask("merge-base", tip.head, commit) if tip.head else None
    if not base:
        return f"{name} has no commit in common with this branch, or the clone is too shallow to show one"
    theirs = _changes_of(project, commit, since=base)
    if own_files := _conflicts_in_users_files(project, theirs, tip):
        return f"both sides have changed {listing(own_files)}, which only you may edit; run `git merge {name}`"
    combined = combine(project, theirs, tip)
    subject = one_line(f"Merge {name} into {run.tip.destination.branch}", 100)
    with run.recorder.about(subject):
        trouble = combined.conflict
        if not trouble:
            patch = Patch(base=tip.tree, tree=combined.tree, plan_before=tip.plan, plan_after=combined.plan)
            trouble = await run.train.land(Candidate(patch=patch, subject=subject, merges=commit))
            if not (trouble and trouble.is_from_gate):
                return trouble.for_user if trouble else None
        elif not combined.conflicts:
            return trouble.for_user
        start = scratch_commit(project.git, tip.commit, combined.tree, subject)
        merge = Merge(
            commit=commit,
            subject=subject,
            onto=tip,
            start=Tip(head=start, commit=start, tree=combined.tree, plan=combined.plan, inputs=tip.inputs),
            conflicts=combined.conflicts,
        )
        request = _REQUEST.format(
            name=name, branch=run.tip.destination.branch, base=base, commit=commit, trouble=_describe(trouble, combined)
        )
        run.recorder.emit(TaskStarted(iteration=1))
        assignment = Assignment(kind="prompt", task=Task(subject, title=subject), source=request, merge=merge)
        ended = await run_job(Scheduler(run), assignment)
    if ended.outcome == "done":
        return None
    reason = ended.error or str(ended.outcome)
    return reason.partition("\n")[0]


def _describe(trouble: Red, combined: Combined) -> str:
    if combined.conflict:
        return f"there are conflicts in {listing(combined.conflicts, 100)}.\n{trouble.advice}".strip()
    return f"there is no conflict marker, but {trouble.reason}.\n<output>\n{clip(trouble.output, 6000)}\n</output>"


def _conflicts_in_users_files(project: Project, theirs: Patch, tip: Tip) -> list[str]:
    """Specs and settings on which the sides disagree. No engine may settle that, and neither side may be dropped."""
    git = project.git
    ours = git.diff(theirs.base, tip.tree)
    conflicts = []
    for path, change in git.diff(theirs.base, theirs.tree).items():
        is_users = has_own_merge(project, path) and not keeps_both_sides(project, path)
        if is_users and path in ours and ours[path].new != change.new:
            current, base, other = git.read([ours[path].new, change.old, change.new])
            do_both_exist = change.new and ours[path].new
            if not do_both_exist:
                conflicts.append(path)
                continue
            _, is_clean = merge_text(git, current=current, base=base, saved=other)
            if not is_clean:
                conflicts.append(path)
    return conflicts
