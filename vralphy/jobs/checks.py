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
        self._landed: dict[str, int] = {}  # by label, how many commits there were when the task's checks last passed
        self._key = f"checks:{run.project.key}"  # the labels of the tasks with checks, since a plan was last finished
        self._landed |= dict.fromkeys(self._noted(), -1)

    def _noted(self) -> set[str]:
        return self._run.recorder.journal.get(self._key, set[str]) or set()

    def forget(self) -> None:
        """The plan is finished, and each check has passed on its last commit."""
        self._run.recorder.journal.put(self._key, None)

    async def try_before(self, assignment: Assignment, start: Tip) -> Assignment | str:
        """The assignment, with whether its checks fail without the work; or why one can never pass."""
        if assignment.checks and assignment.kind == "task":  # now, since a crash may follow its commit at once
            self._run.recorder.journal.put(self._key, self._noted() | {assignment.task.label})
        if not (assignment.checks and self._run.gate.commands):
            return assignment
        results = await self._results(assignment.checks, start)
        if hopeless := next((result for result in results if result.can_never_start), None):
            return hopeless.why_not
        return structs.replace(assignment, failed_before=any(not r.green and not r.is_unknown for r in results))

    def note_landed(self, task: Task) -> None:
        if task.checks:
            self._landed[task.label] = self._run.train.code_commits

    async def failing_now(self) -> list[tuple[Task, CommandResult]]:
        """The tasks, of this run or of one that did not finish, whose check a later commit has broken."""
        run = self._run
        failing = []
        for task in run.tip.plan.having(DONE):
            if self._landed.get(task.label, commits := run.train.code_commits) != commits:
                self._landed[task.label] = commits
                results = await self._results(tuple(task.checks), run.tip.tip)
                failing += [(task, red) for red in results if not red.green][:1]
        return failing

    async def _results(self, checks: tuple[str, ...], tip: Tip) -> list[CommandResult]:
        """Without the checks whose tests the gate has seen pass on that tree."""
        report = self._run.train.baseline
        if report and report.tree == tip.tree:
            checks = tuple(check for check in checks if not is_covered(check, report.results))
        return await self._run.gate.try_checks(tip.commit, tip.tree, checks) if checks else []
