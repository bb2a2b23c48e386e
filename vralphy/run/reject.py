"""`vralphy reject`: reverting a task in a new, gated commit, and reopening it."""

from itertools import takewhile

from msgspec import structs

from vralphy.attempt.types import Candidate
from vralphy.errors import Stop
from vralphy.journal.store import Journal
from vralphy.journal.threads import commit_tasks, side_branches
from vralphy.land.combine import combine
from vralphy.project.layout import Project
from vralphy.project.plan import DONE, OPEN, Plan, Task
from vralphy.repo.history import branch_to_work_on
from vralphy.run import preflight, task_history
from vralphy.run.context import Run
from vralphy.run.task_history import REJECTION, Commit, code_of, standing
from vralphy.text import clip, count, listing, matching, one_line
from vralphy.workspace import side as sides
from vralphy.workspace.side import Destination
from vralphy.workspace.state import Patch, Tip

_HISTORY = 10_000


def destination_of(project: Project, journal: Journal, name: str) -> Destination:
    """A task whose commits are on a side branch is reverted there."""
    branch, tasks = branch_to_work_on(project.git), commit_tasks(journal)
    planned = [task.label for task in Plan.of(project).tasks]
    for side in (side for side in side_branches(journal) if side.target == branch):
        own = {
            tasks.get(commit, "") for commit in sides.own_commits(project.git, side, project.git.resolve("HEAD") or "")
        }
        if own.intersection(matching(name, planned) or matching(name, filter(None, own))):
            return Destination.for_side(side)
    return Destination.of(branch)


async def reject(run: Run, name: str, reason: str) -> str:
    await run.open(needs_engine=False)
    plan, history = run.tip.plan, task_history.commits(run, _HISTORY)
    label = _label(name, plan, history)
    same = [task for task in plan.tasks if task.label == label]
    task = same[0] if same else None
    if same[1:]:
        raise Stop(f"several tasks have the title {label}, so their commits cannot be told apart; use `git revert`")
    made = _latest_work(run, standing(history, label), label, is_planned=bool(task))
    own = [commit for commit in made if code_of(run, commit)]
    if not (own or (made and task and task.state == DONE)):
        shallow = run.project.git.run("rev-parse", "--is-shallow-repository") == "true"
        hints = ["the clone is shallow"] * shallow
        raise Stop("; ".join([f"this branch has no commit of {label} to revert", *hints]))
    waiting = (t for t in plan.tasks if task and any(other is task for other in plan.comes_after(t)))
    if built := [
        t.label for t in waiting if t.state == DONE or any(code_of(run, c) for c in standing(history, t.label))
    ]:
        raise Stop(f"nothing was changed, since these come after it: {listing(built)}; reject them first")
    later = [c for c in history[: history.index(own[-1])] if c not in own] if own else []
    _reverted(run, run.tip.tip, own, later)  # a conflict is known without the wait for a gate
    was_red = (await preflight.start(run)).red
    tip = run.tip.tip
    tree = _reverted(run, tip, own, later)
    text = _reopened(Plan(tip.plan), label, reason)
    git, path = run.project.git, run.project.plan_path
    if text != tip.plan and git.resolve(f"{tip.tree}:{path}"):
        tree = git.make_tree(tree, {path: f"100644 {git.store(text.encode(), f'--path={path}')}"})
    subject = one_line(f"Revert: {task.title if task else label}", 72)
    patch = Patch(base=tip.tree, tree=tree, plan_before=tip.plan, plan_after=text)
    with run.recorder.about(REJECTION + label):
        red = await run.train.land(Candidate(patch=patch, subject=subject, summary=reason))
    if red:
        since = _lines([commit for commit in later[:200] if red.reason[0] == "`" and code_of(run, commit)])
        cause = "The gate was red before, too" if was_red else f"One of these may depend on it:{since}" * bool(since)
        raise Stop(
            "\n".join(
                filter(None, (f"nothing was changed: without {label}, {red.for_user}", clip(red.output, 1500), cause))
            )
        )
    await run.train.finish()
    step = "it is open again, for the next `vralphy build`" if task else "it is not in the plan, so nothing is reopened"
    return f"reverted {count(len(own), 'commit')} of {label}; {step}"


def _label(name: str, plan: Plan, history: list[Commit]) -> str:
    """A task of the plan, or else a job such as that of `vralphy do`."""
    jobs = (commit.task for commit in history if commit.task and not commit.task.startswith(REJECTION))
    labels = matching(name, (task.label for task in plan.tasks)) or matching(name, jobs)
    if len(labels) != 1:
        raise Stop(f"{name} matches several tasks: {listing(labels)}" if labels else f"no task is like {name}")
    return labels[0]


def _latest_work(run: Run, commits: list[Commit], label: str, *, is_planned: bool) -> list[Commit]:
    """The newest, and the steps that led to it. An older commit that finished a task was for another of that name."""

    def is_step(commit: Commit) -> bool:
        text = run.project.git.ask("cat-file", "blob", f"{commit.id}:{run.project.plan_path}")
        return is_planned if text is None else any(t.label == label and t.state != DONE for t in Plan(text).tasks)

    return [*commits[:1], *takewhile(is_step, commits[1:])]


def _reverted(run: Run, tip: Tip, own: list[Commit], later: list[Commit]) -> str:
    """The tip's tree without the code of these commits. Specs and notes that rode with them stay."""
    git, tree = run.project.git, tip.tree
    for commit in own:
        if not (parent := git.resolve(f"{commit.id}^")) and "\nparent " in git.run("cat-file", "commit", commit.id):
            raise Stop(f"the clone is shallow, and lacks what came before {commit.line}; run `git fetch --unshallow`")
        undo = {path: c.old for path, c in git.diff(parent, commit.id).items() if not run.project.is_input(path)}
        patch = Patch(
            base=git.tree_of(commit.id), tree=git.make_tree(commit.id, undo), plan_before=tip.plan, plan_after=tip.plan
        )
        combined = combine(run.project, patch, structs.replace(tip, tree=tree))
        if combined.conflict or any(c.old and not c.new for p, c in git.diff(patch.base, tree).items() if p in undo):
            touching = _lines([other for other in later[:200] if undo.keys() & code_of(run, other)])
            raise Stop(
                f"nothing was changed, since later work has changed or moved the lines of {commit.line}:{touching}"
            )
        tree = combined.tree
    return tree


def _lines(commits: list[Commit]) -> str:
    return "".join(f"\n  {commit.line}" + f" ({commit.task})" * bool(commit.task) for commit in commits[::-1][:20])


def _reopened(plan: Plan, label: str, reason: str) -> str:
    def own(plan: Plan) -> Task | None:
        return next((task for task in plan.tasks if task.label == label), None)

    if task := own(plan):
        plan = plan.with_steps_open(task).with_state(task, OPEN).without_field(task, "blocked")
    if task := own(plan):
        plan = plan.with_field(task, "rejected", reason)
    return plan.text
