"""The build loop with several tasks in hand, or several candidates for each."""

import re
from collections.abc import Iterator
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from vralphy.attempt.attempt import Assignment, Outcome, Step
from vralphy.errors import Stop
from vralphy.project.config import matcher
from vralphy.project.layout import PLAN
from vralphy.project.plan import OPEN, Plan, Task
from vralphy.run.best_of import Contest, Rules
from vralphy.run.build import Build, BuildHooks
from vralphy.run.context import Run
from vralphy.run.executors import KILLED, Thread
from vralphy.run.pool import Pool
from vralphy.run.task_group import together

_ADVICE = "\n## Where you are\nThis is a git worktree of your own. Other agents work in others at the same time.\n"
_WILDCARD = re.compile(r"[*?\[\\]")


async def build_in_threads(run: Run, coach: type[BuildHooks], width: int, rules: Rules) -> str:
    """`vralphy build --parallel`, and `--best-of`."""
    run.budget.width = width * rules.count
    for entry in rules.engines:
        run.other(entry)  # an unknown name is an error now
    async with Pool(run) as pool:
        return await _ParallelBuild(run, coach(run), pool, width, rules).loop()


def overlap(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Whether two tasks' `files` may name the same file. In doubt they do."""
    return any(_may_meet(one, other) or _may_meet(other, one) for one in ours for other in theirs)


def _may_meet(one: str, other: str) -> bool:
    (start, *rest), (other_start, *other_rest) = (_WILDCARD.split(glob.strip("/")) for glob in (one, other))
    if not rest:
        return f"{other_start}/".startswith(f"{start}/") or matcher((other,))(start)
    if not other_rest:  # a wildcard that may match inside a folder
        return start in ("", *(other_start[: at + 1] for at in range(len(other_start)))) and "." not in other_start
    ends = sorted((rest[-1].rpartition("]")[2], other_rest[-1].rpartition("]")[2]), key=len)
    return other_start.startswith(start) and (ends[1].endswith(ends[0]) or not all("." in end for end in ends))


class _ParallelBuild(Build):
    START_NOTICE = "threads work in worktrees, but land their work here; edits in this tree are saved and put back"

    def __init__(self, run: Run, coach: BuildHooks, pool: Pool, width: int, rules: Rules) -> None:
        super().__init__(run, coach)
        self._pool, self._width, self._rules = pool, width, rules
        self._busy: dict[str, Task] = {}  # by label
        self._ended: list[tuple[Task, Outcome | None, int | None]] = []
        self._stop: Stop | None = None
        self._news = anyio.Event()
        pool.mend = self._mend

    async def _work_on(self, plan: Plan, task: Task) -> None:
        """Keep the threads busy until nothing can be started. After a Stop, those at work may finish."""
        if not self._run.gate.commands:  # the first task supplies the gate, alone
            return await super()._work_on(plan, task)
        async with together() as group:
            while True:
                self._news = anyio.Event()
                async with self._pool.turn():
                    await self._take_stock()
                    await self._start_threads(group)
                if not self._busy:
                    break
                await self._news.wait()
        if self._stop:
            raise self._stop
        return None

    async def _take_stock(self) -> None:
        while self._ended:
            task, outcome, saved = self._ended.pop(0)
            with self._recorder.about(task.label):
                if outcome:
                    await self._after(task, outcome)
                else:
                    await self._set_aside(task, KILLED, saved)
            del self._busy[task.label]
            self._run.control.drop_heard(task.label)

    async def _start_threads(self, group: TaskGroup) -> None:
        run = self._run
        try:
            while not (self._stop or run.control.request == "pause") and len(self._busy) < self._width:
                if not (plan := run.plans.accepted) or not (task := next(self._startable(plan), None)):
                    return
                with self._recorder.about(task.label):
                    assignment = await self._begin(self._assign(plan, task))
                self._busy[task.label] = task
                group.start_soon(self._work_in_thread, plan, _confined(assignment))
        except Stop as stop:
            self._stop = stop

    def _startable(self, plan: Plan) -> Iterator[Task]:
        for task in filter(plan.is_ready, plan.having(OPEN)):
            if not any(task.label == other.label or overlap(task.globs, other.globs) for other in self._busy.values()):
                yield task

    async def _work_in_thread(self, plan: Plan, assignment: Assignment) -> None:
        async def work(run: Run) -> Outcome:
            outcome = await Step(run, assignment).take()
            await thread.hand_in()
            return outcome

        task = assignment.task
        try:
            if self._rules.count > 1:
                self._ended.append((task, await Contest(self._pool, self._rules, assignment, plan).hold(), None))
            else:
                thread = Thread(self._pool, "parallel", task.label)
                self._ended.append((task, await thread.do(work, plan, task), thread.saved))
        except Stop as stop:
            self._stop = self._stop or stop
            del self._busy[task.label]
        self._news.set()


def _confined(assignment: Assignment) -> Assignment:
    if not (scope := assignment.task.globs):
        return replace(assignment, advice=assignment.advice + _ADVICE)
    limit = f"Apart from {PLAN} and the guide, change only: {', '.join(scope)}\nAny other change fails the attempt.\n"
    return replace(assignment, advice=assignment.advice + _ADVICE + limit, scope=scope)
