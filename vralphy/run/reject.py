"""`vralphy reject`: reverting a task in a new, gated commit, and reopening or dropping it."""

from dataclasses import dataclass
from itertools import takewhile

from msgspec import structs

from vralphy.attempt.types import Candidate
from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.files import read_raw, write_raw
from vralphy.gate import known
from vralphy.gate.types import Red
from vralphy.jobs import task_history
from vralphy.jobs.task_history import REJECTION, Commit, code_of, in_force, standing
from vralphy.journal.events import KnownFailures, TasksAdded
from vralphy.journal.store import Journal
from vralphy.journal.threads import commit_tasks, side_branches
from vralphy.paths import DECISIONS, KNOWN_FAILURES
from vralphy.plan.line import DONE, DROPPED, OPEN
from vralphy.plan.plan import Plan
from vralphy.plan.task import Task
from vralphy.project.decisions import Decisions
from vralphy.project.layout import Project
from vralphy.repo.entry import Entry
from vralphy.repo.history import branch_to_work_on
from vralphy.run import preflight, regressions
from vralphy.run.reverting import MAX_SUSPECTS, Entangled, as_lines, reverted_tree
from vralphy.scenarios.store import UNCONFIRMED
from vralphy.text import clip, count, listing, matching, one_line
from vralphy.tip import side as sides
from vralphy.tip.side import Destination
from vralphy.tip.state import Patch

_HISTORY = 10_000  # how many commits are searched for a task's work


def destination_of(project: Project, journal: Journal, name: str) -> Destination:
    """The branch on which to revert a task: a side branch if that has the task's commits, or else the user's."""
    branch = branch_to_work_on(project.git)
    tasks = commit_tasks(journal)
    planned = [task.label for task in Plan.of(project).tasks]
    for side in side_branches(journal):
        if side.target != branch:
            continue
        commits = sides.own_commits(project.git, side, project.git.resolve("HEAD") or "")
        on_side = {tasks.get(commit, "") for commit in commits}
        matches = matching(name, planned) or matching(name, filter(None, on_side))
        if on_side.intersection(matches):
            return Destination.for_side(side)
    return Destination.of(branch)


async def reject(run: Run, name: str, reason: str, *, for_good: bool) -> str:
    """Revert the task that `name` matches, with its parts. `for_good` drops it from the plan; otherwise it reopens."""
    await run.open(needs_engine=False)
    plan = run.tip.plan
    history = task_history.commits(run, _HISTORY)
    label = _label(name, plan, history)
    same = [task for task in plan.tasks if task.label == label]
    if len(same) > 1:
        raise Stop(f"several tasks have the title {label}, so their commits cannot be told apart; use `git revert`")
    task = same[0] if same else None
    parts = _parts_of(run, plan, task) if task else []
    labels = [label, *(part.label for part in parts)]
    made: set[Commit] = set()
    for each in labels:
        made.update(_latest_work(run, standing(history, each), each, is_planned=bool(task)))
    own = [commit for commit in history if commit in made and code_of(run, commit)]
    if not own and not (task and (for_good or _needs_only_reopening(task, history))):
        problem = f"this branch has no commit of {label} to revert"
        if run.project.git.run("rev-parse", "--is-shallow-repository") == "true":
            problem += "; the clone is shallow"
        raise Stop(problem)
    later = []
    if own:
        if built := _built_on(run, plan, labels, history):
            raise Entangled(f"these come after it: {listing(built)}")
        since_oldest = history[: history.index(own[-1])]
        later = [commit for commit in since_oldest if commit not in own]
    rejection = _Rejection(
        title=task.title if task else label, labels=labels, reason=reason, for_good=for_good, commits=own, later=later
    )
    with run.recorder.about(REJECTION + label):
        await _land(run, rejection)
    if for_good and not _commits_decisions(run):
        Decisions(run.tip.project.root).add(task=label, questions=(), decision=rejection.decision)
        run.train.carry_written(DECISIONS)
    await _outdate_scenarios(run, for_good=for_good)
    await run.train.finish()
    done = f"reverted {count(len(own), 'commit')} of {label}"
    if parts:
        done += f", with its parts {listing(part.label for part in parts)}"
    if not task:
        return f"{done}; it is not in the plan, so nothing is reopened"
    return f"{done}; it is dropped" if for_good else f"{done}; it is open again, for the next `vralphy build`"


@dataclass(frozen=True, kw_only=True)
class _Rejection:
    title: str
    labels: list[str]  # of the task, and of its parts
    reason: str
    for_good: bool
    commits: list[Commit]  # to revert, newest first
    later: list[Commit]  # the other commits since the oldest of those

    @property
    def decision(self) -> str:
        return f"Dropped, never to be built: {self.reason}"


def _commits_decisions(run: Run) -> bool:
    """Whether the decisions belong in commits. A project may have git ignore them."""
    return run.project.git.ask("check-ignore", "--", run.project.prefix + DECISIONS) is None


def _parts_of(run: Run, plan: Plan, task: Task) -> list[Task]:
    """The tasks into which a task was split, and their parts in turn."""
    events = run.recorder.journal.every(TasksAdded)
    added = {title for event in events if event.task == task.label for title in event.titles}
    direct = [other for other in plan.comes_after(task) if other.title in added or other.is_named_as_part_of(task)]
    parts = (part for other in direct for part in (other, *_parts_of(run, plan, other)))
    return list({part.line: part for part in parts}.values())


def _needs_only_reopening(task: Task, history: list[Commit]) -> bool:
    """Whether a task with no code to revert was closed without any, or was reverted by the user with `git revert`."""
    if task.state == DONE and standing(history, task.label):
        return True
    last = next((commit for commit in history if commit.is_for(task.label)), None)
    if not last:
        return False
    return any(not commit.task and last.id in commit.reverts for commit in in_force(history))


def _built_on(run: Run, plan: Plan, labels: list[str], history: list[Commit]) -> list[str]:
    """The labels of the tasks that depend on these, and that are done or have committed code."""
    others = (task for task in plan.tasks if task.label not in labels)
    waiting = (task for task in others if any(earlier.label in labels for earlier in plan.comes_after(task)))
    return [
        task.label
        for task in waiting
        if task.state == DONE or any(code_of(run, commit) for commit in standing(history, task.label))
    ]


async def _land(run: Run, rejection: _Rejection) -> None:
    # Raise for a conflict now, before any time is spent on a gate.
    reverted_tree(run, run.tip.tip, rejection.commits, later=rejection.later)
    await preflight.find_gate(run, needs_gate=True, may_ask=False)
    await run.train.catch_up()
    candidate = _candidate(run, rejection)
    known_again = await _failures_known_before(run, rejection, candidate)
    run.gate.known_failures |= known_again
    if red := await run.train.land(candidate):
        before = await run.train.tip_report()
        raise _refusal(run, rejection, red, was_red=bool(before.red))
    if known_again:
        file = run.tip.project.root / KNOWN_FAILURES
        write_raw(file, known.with_added(read_raw(file) or "", known_again))
        run.train.carry_written(KNOWN_FAILURES, "Update the known failures")
        run.recorder.notice("gate", f"known to fail again, as before the task: {listing(known_again)}")


def _candidate(run: Run, rejection: _Rejection) -> Candidate:
    tip = run.tip.tip
    git = run.project.git
    path = run.project.plan_path
    tree = reverted_tree(run, tip, rejection.commits, later=rejection.later)
    plan = Plan(tip.plan)
    for label in rejection.labels:
        plan = _marked(plan, label, reason=rejection.reason, state=DROPPED if rejection.for_good else OPEN)
    if plan.text != tip.plan and git.resolve(f"{tip.tree}:{path}"):
        tree = git.make_tree(tree, {path: Entry.file(git.store(plan.text.encode(), f"--path={path}"))})
    if rejection.for_good and _commits_decisions(run):
        text = Decisions(run.tip.project.root).with_entry(rejection.labels[0], (), rejection.decision)
        file = run.project.prefix + DECISIONS
        tree = git.make_tree(tree, {file: Entry.file(git.store(text.encode(), f"--path={file}"))})
    verb = "Drop task" if rejection.for_good and not rejection.commits else "Revert"
    return Candidate(
        patch=Patch(base=tip.tree, tree=tree, plan_before=tip.plan, plan_after=plan.text),
        subject=one_line(f"{verb}: {rejection.title}", 72),
        summary=rejection.reason,
        reverts=tuple(commit.id for commit in rejection.commits),
    )


async def _failures_known_before(run: Run, rejection: _Rejection, candidate: Candidate) -> frozenset[str]:
    """The known failures that the task has mended, and that come back without it."""
    if not rejection.commits:
        return frozenset()
    gate = run.gate
    file = f"{rejection.commits[-1].id}^:{run.project.prefix}{KNOWN_FAILURES}"
    former = known.parse(run.project.git.ask("cat-file", "blob", file) or "")
    events = run.recorder.journal.every(KnownFailures)
    former |= {test for event in events if event.task in rejection.labels for test in event.fixed}
    now = gate.known_failures
    if former <= now:
        return frozenset()
    gate.known_failures = now | former
    verdict = await run.train.verify(candidate)
    gate.known_failures = now
    if isinstance(verdict, Red):
        return frozenset()
    return (former - now) & verdict.report.failed


def _refusal(run: Run, rejection: _Rejection, red: Red, *, was_red: bool) -> Stop:
    lines = [f"without {rejection.labels[0]}, {red.for_user}", clip(red.output, 1500)]
    suspects = [commit for commit in rejection.later[:MAX_SUSPECTS] if code_of(run, commit)]
    if was_red:
        lines.append("The gate was red before, too")
    elif red.is_from_gate and suspects:
        lines.append(f"One of these may depend on it:{as_lines(suspects)}")
    return Entangled("\n".join(filter(None, lines)))


async def _outdate_scenarios(run: Run, *, for_good: bool) -> None:
    """Drop or mark as unconfirmed the scenarios that the revert breaks, or a build would redo the rejected work."""
    criteria = []
    scenarios = regressions.current_scenarios(run) if run.train.code_commits else []
    for kept in scenarios:
        criterion = await run.scenarios.try_on_tip(kept, run.tip.tip.commit)
        criteria.append(criterion)
        if criterion.met or not await regressions.held_at_start(run, kept, criterion):
            continue
        if for_good:
            run.scenarios.store.drop(kept)
            run.recorder.notice("plan", f"its scenarios are dropped with the task: {one_line(kept.text)}")
        else:
            kept.scenarios = [structs.replace(scenario, decisions=UNCONFIRMED) for scenario in kept.scenarios]
            run.scenarios.store.update(kept)
    regressions.announce(run, criteria)


def _label(name: str, plan: Plan, history: list[Commit]) -> str:
    """The label that `name` matches: that of a task in the plan, or else of a job such as that of `vralphy do`."""
    jobs = (commit.task for commit in history if commit.task and not commit.task.startswith(REJECTION))
    labels = matching(name, (task.label for task in plan.tasks)) or matching(name, jobs)
    if not labels:
        raise Stop(f"no task is like {name}")
    if len(labels) > 1:
        raise Stop(f"{name} matches several tasks: {listing(labels)}")
    return labels[0]


def _latest_work(run: Run, commits: list[Commit], label: str, *, is_planned: bool) -> list[Commit]:
    """A task's newest commit and the steps before it. An older finishing commit was for another task of that name."""

    def is_step(commit: Commit) -> bool:
        text = run.project.git.ask("cat-file", "blob", f"{commit.id}:{run.project.plan_path}")
        if text is None:
            return is_planned
        return any(task.label == label and task.state != DONE for task in Plan(text).tasks)

    return [*commits[:1], *takewhile(is_step, commits[1:])]


def _marked(plan: Plan, label: str, *, reason: str, state: str) -> Plan:
    def own(plan: Plan) -> Task | None:
        return next((task for task in plan.tasks if task.label == label), None)

    if task := own(plan):
        plan = plan.with_steps_open(task).with_state(task, state).without_field(task, "blocked")
    if task := own(plan):
        plan = plan.with_field(task, "rejected", reason)
    return plan
