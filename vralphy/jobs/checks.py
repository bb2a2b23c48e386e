"""The tasks' own checks: tried before an engine is paid, and run again before the run ends."""

from msgspec import structs

from vralphy.attempt.types import Assignment
from vralphy.context.run import Run
from vralphy.gate.covered import is_covered
from vralphy.gate.types import CommandResult
from vralphy.plan.line import DONE
from vralphy.plan.task import Task
from vralphy.tip.state import Tip


class Checks:
    def __init__(self, run: Run) -> None:
        self._run = run
        # The journal keeps the labels of the tasks with checks, until the plan is finished.
        self._key = f"checks:{run.project.key}"
        # By label, the run's count of code commits when a task's checks last ran. Tasks of earlier runs get -1.
        self._checked_at: dict[str, int] = dict.fromkeys(self._noted(), -1)

    def _noted(self) -> set[str]:
        return self._run.recorder.journal.get(self._key, set[str]) or set()

    def forget(self) -> None:
        """Drop the journal's list. Call this once the plan is finished and each check passes on the last commit."""
        self._run.recorder.journal.put(self._key, None)

    async def try_before(self, assignment: Assignment, start: Tip) -> Assignment | str:
        """Run a task's checks before its work, and note in the assignment whether they fail.

        Returns the reason in place of the assignment if a check can never start.
        """
        # The task is noted before it lands, since a crash may follow its commit at once.
        if assignment.checks and assignment.kind == "task":
            self._run.recorder.journal.put(self._key, self._noted() | {assignment.task.label})
        if not (assignment.checks and self._run.gate.commands):
            return assignment
        results = await self._results(assignment.checks, start)
        for result in results:
            if result.can_never_start:
                return result.why_not
        failed_before = any(not result.green and not result.is_unknown for result in results)
        return structs.replace(assignment, failed_before=failed_before)

    def note_landed(self, task: Task) -> None:
        if task.checks:
            self._checked_at[task.label] = self._run.train.code_commits

    async def failing_now(self) -> list[tuple[Task, CommandResult]]:
        """The tasks, of this run or of one that did not finish, whose check a later commit has broken."""
        run = self._run
        failing = []
        for task in run.tip.plan.having(DONE):
            commits = run.train.code_commits
            if self._checked_at.get(task.label, commits) == commits:
                continue
            self._checked_at[task.label] = commits
            results = await self._results(tuple(task.checks), run.tip.tip)
            failures = [result for result in results if not result.green]
            if failures:
                failing.append((task, failures[0]))
        return failing

    async def _results(self, checks: tuple[str, ...], tip: Tip) -> list[CommandResult]:
        """Run the checks on `tip`, except those whose tests the gate has already seen pass on that tree."""
        report = self._run.train.baseline
        if report and report.tree == tip.tree:
            checks = tuple(check for check in checks if not is_covered(check, report.results))
        if not checks:
            return []
        return await self._run.gate.try_checks(tip.commit, tip.tree, checks)
