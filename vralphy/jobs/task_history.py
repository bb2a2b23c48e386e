"""The commits of earlier tasks: what later tasks are told of them, and what `reject` takes back."""

import re
from dataclasses import dataclass

from vralphy.context.run import Run
from vralphy.journal.threads import commit_tasks
from vralphy.plan.plan import Plan
from vralphy.plan.task import Task
from vralphy.repo.history import TASK_TRAILER
from vralphy.repo.prompt_diff import prompt_diff
from vralphy.text import closing_nothing, listing, one_line

REJECTION = "Reject: "  # the commit that reverts a task has this, then the task's label, as its task
_REVERTS = re.compile(r"This\s+reverts\s+commit\s+([0-9a-f]{40,64})\.?")  # as `git revert` words it
_RECENT = 500
_MAX_EARLIER = 5
_MAX_COMMITS = 3
_MAX_DIFF = 20_000


@dataclass(frozen=True, kw_only=True)
class Commit:
    id: str
    task: str  # the label of its task; empty for a person's commit
    subject: str
    body: str
    reverts: tuple[str, ...]  # the commits that its message says it undoes

    def is_for(self, label: str) -> bool:
        """Whether it belongs to this task, although its trailer may be folded, and may have "fixes #12" reworded."""
        return "".join(closing_nothing(self.task).split()) == "".join(closing_nothing(label).split())

    @property
    def line(self) -> str:
        return f"{self.id:.8} {one_line(self.subject, 100)}"


def commits(run: Run, most: int = _RECENT) -> list[Commit]:
    """The project's commits, newest first. Each one's task comes from its trailer, or the journal if those are off."""
    form = f"--format=%H%x01%(trailers:key={TASK_TRAILER},valueonly,unfold)%x01%s%x01%b"
    options = "-z", "--no-merges", "--topo-order", "--no-show-signature", f"-{most}", form
    folder = [f":(literal){run.project.prefix}"] if run.project.prefix else []
    head = run.tip.tip.head
    log = run.project.git.ask("log", *options, head, "--", *folder) if head else ""
    rows = [row.split("\x01", 3) for row in (log or "").split("\0") if row]
    known = {} if run.config.commit.trailers else commit_tasks(run.recorder.journal)
    return [
        Commit(
            id=commit,
            task=known.get(commit, task.strip()),
            subject=subject,
            body=one_line(_REVERTS.sub("", body.partition(f"{TASK_TRAILER}:")[0]), 4000),
            reverts=tuple(_REVERTS.findall(body)),
        )
        for commit, task, subject, body in rows
    ]


def in_force(history: list[Commit]) -> list[Commit]:
    """The commits that have not been reverted. A revert that was itself reverted undoes nothing."""
    undone: set[str] = set()
    for commit in history:
        if commit.id not in undone:
            undone.update(commit.reverts)
    return [commit for commit in history if commit.id not in undone]


def standing(history: list[Commit], label: str) -> list[Commit]:
    """A task's commits since it was last rejected, newest first."""
    history = in_force(history)
    end = next((index for index, commit in enumerate(history) if commit.is_for(REJECTION + label)), None)
    return [commit for commit in history[:end] if commit.is_for(label)]


def code_of(run: Run, commit: Commit) -> list[str]:
    paths = run.project.git.paths("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-only", commit.id)
    return [path for path in paths if not run.project.is_input(path)]


def background(run: Run, plan: Plan, task: Task, *, expected: list[Commit]) -> str:
    """For a task's prompts: what the tasks that it comes after have built, and the work that the user has rejected.

    The `expected` commits have not landed yet, and the task starts on top of them.
    """
    earlier = plan.comes_after(task)[-_MAX_EARLIER:]
    is_rejected = "rejected" in task.fields
    history: list[Commit] = []
    if earlier or is_rejected:
        history = expected + commits(run)
    lines = ""
    for other in earlier:
        newest = standing(history, other.label)[:_MAX_COMMITS]
        for commit in reversed(newest):
            lines += f"- {other.label}\n  Commit {commit.line}\n"
            if commit.body:
                lines += f"  {one_line(commit.body, 600)}\n"
            lines += f"  Files: {listing(code_of(run, commit), 20) or 'none'}\n"
    text = f"\n## What it builds on\n{lines}" if lines else ""
    if revert := _rejection_of(task, history):
        git = run.project.git
        diff = prompt_diff(git, revert.id, git.resolve(f"{revert.id}^"), limit=_MAX_DIFF, without=run.project.is_input)
        text += f"\n## The user has rejected an earlier solution\nThe reason: {revert.body}\n"
        if diff:
            text += f"It has been reverted in {revert.id:.8}. Keep what the reason does not object to.\n"
            text += f"<rejected>\n{diff}\n</rejected>\n"
    return text


def _rejection_of(task: Task, history: list[Commit]) -> Commit | None:
    """The latest commit that rejects this task, or a larger task that it was split from."""
    own = {commit.id for commit in history if commit.is_for(task.label)}
    for commit in history:
        if not commit.task.startswith(REJECTION):
            continue
        if commit.is_for(REJECTION + task.label) or not own.isdisjoint(commit.reverts):
            return commit
    return None
