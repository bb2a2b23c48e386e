"""A build's check against the specs: when a spec is reviewed and tried, and which gaps become tasks."""

from collections import Counter
from functools import cached_property

import anyio

from vralphy.accept import review
from vralphy.accept.trial import Trial
from vralphy.attempt.types import Assignment
from vralphy.context.run import Run
from vralphy.jobs import scenario_tasks
from vralphy.journal.events import Criterion
from vralphy.plan.line import DONE, DROPPED
from vralphy.plan.specs import INLINE_CHARACTERS, Spec
from vralphy.plan.task import NewTask
from vralphy.project.markdown import digest
from vralphy.repo.prompt_diff import prompt_diff
from vralphy.run import regressions
from vralphy.run.new_tasks import add_tasks
from vralphy.text import count, listing

MAX_GAP_ROUNDS = 2  # how often in one run the gaps that reviews find in a spec become tasks
MAX_FIXES = 3  # how many tasks one criterion's failing scenarios get in one run
MAX_NEW_TASKS = 10  # the most tasks that one check adds to the plan
_EVERY_SPEC = "*"


class SpecCheck:
    """Decides when a build checks each spec, and turns its gaps (criteria that are not met) into tasks.

    A spec becomes due when a task that affects it lands. It is checked once its last task has landed, or at the end of
    the run. The journal keeps the specs that are due, so that the next run checks what this one could not.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._trials: dict[str, Trial] = {}
        self._key = f"unreviewed:{run.project.key}"
        self._due: set[str] = set()  # the specs whose code has changed since they were checked
        self._in_progress: dict[str, set[str]] = {}  # the specs that each running task affects, by its label
        self._failed: dict[str, str] = {}  # by spec, why its check gave no verdict
        self._gap_rounds: Counter[str] = Counter()  # by spec, how many reviews have found gaps with no scenario
        self._fixes: Counter[str] = Counter()  # by a criterion's id, how many tasks were added to fix it
        self._verdicts: dict[str, list[Criterion]] = {}  # by spec
        self._checking = anyio.Lock()

    @cached_property
    def _new_work(self) -> set[str]:
        """The due specs that have had more than a fix for a scenario, and so need a new review.

        The first use loads the specs that an earlier run left unchecked, and marks them as due.
        """
        stored = self._run.recorder.journal.get(self._key, set[str]) or set()
        paths = {spec.path for spec in self._specs if stored & {spec.path, _EVERY_SPEC}}
        self._due |= paths
        return paths

    @property
    def _specs(self) -> list[Spec]:
        return self._run.caller.prompts.specs.all

    @property
    def _has_scenarios_on(self) -> bool:
        return self._run.config.side.accept is not None

    @property
    def _is_on(self) -> bool:
        return self._has_scenarios_on or self._run.config.side.review is not None

    def _trial(self, spec: Spec) -> Trial:
        if spec.path not in self._trials:
            self._trials[spec.path] = Trial(self._run, spec)
        return self._trials[spec.path]

    def _store_due(self) -> None:
        """Store the specs that need a check. Those of running tasks count, since a crash may follow their commit."""
        stuck = (path for path, verdicts in self._verdicts.items() if any(map(_is_stuck_gap, verdicts)))
        paths = self._new_work.union(self._due, self._failed, stuck, *self._in_progress.values())
        self._run.recorder.journal.put(self._key, paths or None)

    def before_task(self, assignment: Assignment) -> None:
        if self._is_on and assignment.kind == "task":
            specs = self._run.caller.prompts.specs.affected_by(assignment.task, assignment.source)
            self._in_progress[assignment.task.label] = {spec.path for spec in specs}
            self._store_due()

    async def after_task(self, assignment: Assignment, *, is_done: bool) -> None:
        """Check a spec as soon as its last task has landed, so that a run that ends early has checked some specs."""
        paths = self._in_progress.pop(assignment.task.label, set())
        if not paths:
            return
        if is_done:
            self._due |= paths
            if not assignment.task.scenarios:  # a mere fix for a failing scenario needs no new review
                self._new_work.update(paths)
        self._store_due()
        if is_done and self._has_scenarios_on and self._run.control.request != "stop":
            plan = self._run.tip.plan
            affected_by = self._run.caller.prompts.specs.affected_by
            unfinished = {spec.path for task in plan.required() for spec in affected_by(task, plan.source(task))}
            finished = paths - unfinished
            if unfinished and finished:  # with nothing unfinished, `before_exit` checks them
                await self._check(finished, is_at_end=False)

    async def before_exit(self) -> bool:
        """Check the specs that are still due. Return True if the build should look for more work.

        That is so after any check, since it may have added tasks, and the user may have changed something during its
        calls.
        """
        self._mark_reworded_specs_due()
        return self._is_on and await self._check({spec.path for spec in self._specs}, is_at_end=True)

    @property
    def unverified(self) -> str:
        """Why the run must not exit 0 even if all its tasks are done, or "" if it may."""
        stuck = [each.criterion for verdicts in self._verdicts.values() for each in verdicts if each.needs_person]
        reasons = [*dict.fromkeys(self._failed.values())]
        if stuck:
            reasons.append(f"these criteria do not hold: {listing(stuck, 3)}")
        return "; ".join(reasons)

    @property
    def not_shown(self) -> int:
        """How many criteria have neither a test nor a scenario that shows whether they are met."""
        return sum(each.verdict == "not shown" for verdicts in self._verdicts.values() for each in verdicts)

    async def _check(self, paths: set[str], *, is_at_end: bool) -> bool:
        """Review and try the due specs among `paths`. Return True if any was due, or if there are new gaps to fix."""
        async with self._checking:
            new_work = self._new_work & paths
            due = self._due & paths
            self._new_work.difference_update(paths)
            self._due -= paths
            self._in_progress[_EVERY_SPEC] = due  # so that the journal keeps them until the check has ended
            for path in due:
                self._failed.pop(path, None)
            reviewed = await self._review([spec for spec in self._specs if spec.path in new_work])
            must_rerun = is_at_end and (bool(due) or self._has_reason_to_rerun)
            tasks: list[NewTask] = []
            for spec in self._specs:
                if spec.path in due or must_rerun:
                    before = self._verdicts.get(spec.path)
                    await self._update_verdicts(spec, is_due=spec.path in due, has_new_work=spec.path in new_work)
                    tasks += self._tasks_for(spec, is_newly_reviewed=spec in reviewed)
                    if self._verdicts[spec.path] != before:
                        regressions.announce(self._run, self._verdicts[spec.path])
            self._add(tasks)
            del self._in_progress[_EVERY_SPEC]
            self._store_due()
        return bool(due or tasks)

    @property
    def _has_reason_to_rerun(self) -> bool:
        """Whether some scenario failed last time, or last ran on code that differs from the tip."""
        kept = regressions.current_scenarios(self._run)
        tip = self._run.tip.tip.commit
        return any(each.has_failed or self._run.scenarios.differ(each.tried_on, tip) for each in kept)

    def _mark_reworded_specs_due(self) -> None:
        """Check a spec again if it has lost a criterion that had scenarios, since it may only have been reworded."""
        store = self._run.scenarios.store
        current = {kept.id for kept in regressions.current_scenarios(self._run)}
        digests = {spec.path: digest(spec.text) for spec in self._specs}
        if not self._has_scenarios_on:
            return
        for kept in store.all():
            is_unchecked_version = kept.spec in digests and digests[kept.spec] != kept.outdated_by
            if kept.id not in current and is_unchecked_version:
                self._new_work.add(kept.spec)
                self._due.add(kept.spec)
                self._store_due()
                kept.outdated_by = digests[kept.spec]
                store.update(kept)

    async def _review(self, specs: list[Spec]) -> list[Spec]:
        """Review these specs in one call, with one retry. Return them if it gave an answer, and nothing otherwise."""
        run = self._run
        if run.config.side.review is None or not specs:
            return []
        tests = (await run.train.tip_report()).tests
        landed = prompt_diff(
            run.project.git,
            run.tip.first.head,
            run.tip.tip.head,
            limit=INLINE_CHARACTERS // 2,
            without=run.project.is_input,
        )
        for _ in range(2):
            criteria = await review.against_specs(run, specs, landed=landed, tests=tests)
            if criteria is not None:
                for spec in specs:
                    self._trial(spec).reviewed = [each for each in criteria if each.spec == spec.path]
                return specs
        for spec in specs:
            self._trial(spec).reviewed = []
            self._note_failure(spec, "not verified against the specs", "the review gave no readable answer")
        return []

    def _note_failure(self, spec: Spec, what: str, cause: str) -> None:
        cause = self._run.caller.budget.exhausted() or cause
        self._failed[spec.path] = f"{what}: {cause}; the next run asks again"
        self._run.recorder.notice("not_verified", self._failed[spec.path])

    async def _update_verdicts(self, spec: Spec, *, is_due: bool, has_new_work: bool) -> None:
        trial = self._trial(spec)
        if not self._has_scenarios_on:
            self._verdicts[spec.path] = trial.reviewed
            return
        if is_due or await trial.has_outdated_scenarios():
            await trial.get_scenarios(has_new_work=has_new_work)
            if trial.unanswered:
                cause = f"the accept call left neither a scenario nor a reason for {listing(trial.unanswered, 3)}"
                self._note_failure(spec, f"{spec.path} was not tried", cause)
        was_checked = is_due or any(not each.scenarios for each in self._verdicts.get(spec.path, ()))
        self._verdicts[spec.path] = await trial.verdicts(with_scenarios_only=not was_checked)

    def _tasks_for(self, spec: Spec, *, is_newly_reviewed: bool) -> list[NewTask]:
        gaps = [each for each in self._verdicts[spec.path] if each.verdict == "not met"]
        if gaps and self._trial(spec).tasks_left:
            # New tasks would duplicate the unfinished ones, or bypass a question that waits for the user.
            names = listing(gap.criterion for gap in gaps)
            self._run.recorder.notice("plan", f"not met, while tasks of {spec.path} are still left: {names}")
            return []
        tasks = [scenario_tasks.task_for(gap) for gap in gaps if gap.scenarios and self._may_add_fix(gap)]
        untried = [gap for gap in gaps if not gap.scenarios and (gap.untried or not self._has_scenarios_on)]
        if untried and is_newly_reviewed:
            self._gap_rounds[spec.path] += 1
        if self._gap_rounds[spec.path] > MAX_GAP_ROUNDS:
            for gap in untried:
                gap.needs_person = f"a review still finds this gap after {MAX_GAP_ROUNDS} rounds of fixes"
        elif is_newly_reviewed:
            tasks += map(review.task_for, untried)
        return tasks

    def _may_add_fix(self, gap: Criterion) -> bool:
        """Whether a failing criterion gets a new task. If it will never get one, this sets its `needs_person`."""
        states = {task.state for task in self._run.tip.plan.tasks if gap.id in task.scenarios}
        if states - {DONE, DROPPED}:
            return False
        if DROPPED in states:
            gap.needs_person = "its task has been dropped"
        elif self._fixes[gap.id] >= MAX_FIXES:
            gap.needs_person = f"it still fails after {MAX_FIXES} fixes"
        return not gap.needs_person

    def _add(self, tasks: list[NewTask]) -> None:
        """Add up to MAX_NEW_TASKS to the plan. A later check finds the failing scenarios that are left over."""
        added = add_tasks(self._run, tasks[:MAX_NEW_TASKS])
        self._fixes.update(name for task in added for name in task.scenarios)
        if added:
            ids = ", ".join(task.id for task in added)
            self._run.recorder.notice("plan", f"{count(len(added), 'gap')} added to the plan: {ids}")
        lost = [task for task in tasks[MAX_NEW_TASKS:] if "scenario" not in dict(task.fields)]
        if lost:
            text = f"{count(len(lost), 'more gap')} did not become tasks; run `vralphy plan`"
            self._run.recorder.notice("not_verified", text)


def _is_stuck_gap(criterion: Criterion) -> bool:
    """Whether this is an unfixed gap that has no scenario, so that the next run can only find it by a new review."""
    return bool(criterion.needs_person) and not criterion.scenarios
