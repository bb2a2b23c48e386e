"""A build with one engine, which starts the next task on top of the work that is being gated."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import anyio
from msgspec import structs

from vralphy.attempt.types import Candidate, TaskOutcome
from vralphy.context.run import Run
from vralphy.jobs.task_history import Commit
from vralphy.land.combine import combine
from vralphy.land.queue import Ticket
from vralphy.plan.plan import Plan
from vralphy.repo.saves import scratch_commit
from vralphy.tip.state import Tip

_SLOW_GATE = 2.0  # seconds; with a faster gate, starting early is not worth a second checkout
_MOST_GATED = 2  # the most unlanded tasks that a new one builds on: if the first is set aside, all of them start again


@dataclass(eq=False, kw_only=True)
class Stage:
    """One task in the pipeline."""

    ticket: Ticket
    start: Tip | None  # what the tasks before it will leave; None if it has started on the real tip
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    candidate: Candidate | None = None  # the latest that the task has handed in
    is_done: bool = False
    must_start_again: bool = False  # it was built on work that will not land, so its own is not resumed

    def note_end(self, outcome: TaskOutcome | None) -> None:
        """Record how the task ended. One that is waiting resumes later, so the work on top of it stays usable."""
        self.is_done = outcome == "done"
        self.must_start_again = outcome not in ("done", "waiting")


class Pipeline:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._stages: list[Stage] = []

    def __len__(self) -> int:
        return len(self._stages)

    @property
    def is_worthwhile(self) -> bool:
        """Whether to start tasks early. Never with a before_task or after_task hook, which must run between tasks."""
        run = self._run
        has_hooks = run.config.hooks.before_task or run.config.hooks.after_task
        return run.gate.jobs.are_isolated and run.train.gate_seconds >= _SLOW_GATE and not has_hooks

    def expected_tip(self) -> Tip | None:
        """The tip that the running tasks will leave if they all land. None if no further task should start on it."""
        run = self._run
        tip = run.tip.tip
        if not self.is_worthwhile or len(self) > min(run.gate.width, _MOST_GATED):
            return None
        for stage in self._unlanded():
            candidate = stage.candidate
            if not candidate or candidate.outcome != "done" or stage.scope.cancel_called:
                return None
            combined = combine(run.project, candidate.patch, tip)
            if combined.conflict:
                return None
            commit = scratch_commit(run.project.git, tip.commit, combined.tree, candidate.subject)
            tip = structs.replace(tip, commit=commit, tree=combined.tree, plan=combined.plan)
        return tip

    def _unlanded(self) -> list[Stage]:
        return [stage for stage in self._stages if self._run.train.queue.position(stage.ticket)]

    def expected_commits(self) -> list[Commit]:
        """The commits that the running tasks will become, newest first."""
        return [
            Commit(id=work.commit, task=stage.ticket.task, subject=work.subject, body=work.summary, reverts=())
            for stage in reversed(self._unlanded())
            if (work := stage.candidate)
        ]

    def add(self, task: str, *, start: Tip | None) -> Stage:
        stage = Stage(ticket=Ticket(task=task, is_in_order=True), start=start)
        if start:
            stage.ticket.before_commit = partial(self._cancel_if_edited, stage)
            stage.ticket.start_again = partial(self._start_again, stage)
        self._stages.append(stage)
        self._run.train.queue.reserve(stage.ticket)
        return stage

    def note_candidate(self, task: str, candidate: Candidate) -> None:
        for stage in self._stages:
            if stage.ticket.task == task:
                stage.candidate = candidate
                if candidate.outcome != "done":  # the later tasks were started as if this one were finished
                    self.cancel_after(stage, must_start_again=True)

    @contextmanager
    def running(self, stage: Stage) -> Iterator[None]:
        """Wrap a task's work. Unless it ends as done, the tasks on top of it are cancelled before they can land."""
        try:
            with stage.scope:
                yield
        finally:
            if not stage.is_done:
                self.cancel_after(stage, must_start_again=stage.must_start_again)
            self._stages.remove(stage)
            self._run.train.queue.leave(stage.ticket)
        if stage.is_done:
            for following in self._unlanded()[:1]:
                self._cancel_if_edited(following)

    def _cancel_if_edited(self, stage: Stage) -> None:
        """A task that has started early must still be what the user's plan says once its turn has come."""
        run_tip = self._run.tip
        if not stage.start:
            return
        run_tip.follow(edits_too=True)
        label = stage.ticket.task
        if _text_of(label, run_tip.plan) != _text_of(label, Plan(stage.start.plan)):
            self._start_again(stage)

    def _start_again(self, stage: Stage) -> None:
        self.cancel_after(stage, must_start_again=True)
        stage.must_start_again = True
        stage.scope.cancel()
        self._run.train.queue.leave(stage.ticket, keep_place=True)

    def cancel_after(self, stage: Stage, *, must_start_again: bool) -> None:
        for later in self._stages[self._stages.index(stage) + 1 :]:
            if must_start_again:
                later.must_start_again = True
            later.scope.cancel()


def _text_of(label: str, plan: Plan) -> list[list[str]]:
    """The words of the ready tasks with this label. A formatter may have wrapped them anew."""
    return [plan.source(task).split() for task in plan.ready() if task.label == label]
