"""One thread: the ordinary step in a worktree, and its way through the merge queue."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

import anyio

from vralphy.attempt.attempt import SET_ASIDE
from vralphy.attempt.types import Proposal, Red
from vralphy.calls.pool import EnginePool
from vralphy.errors import Stop
from vralphy.files import read_exact, write_file
from vralphy.journal import events as ev
from vralphy.land import combine as merge
from vralphy.land.commit import land_notes
from vralphy.project.layout import GUIDE, PLAN
from vralphy.project.plan import Plan, Task
from vralphy.project.reconcile import pair_up
from vralphy.repo.git import Difference, paths_of
from vralphy.run.context import Run
from vralphy.run.pool import Pool, Worktree
from vralphy.workspace.opening import Dirty
from vralphy.workspace.workspace import Candidate

T = TypeVar("T")
State = Literal["completed", "failed", "killed"]
KILLED = "killed on request"
# Sent back this often, it keeps its turn while its engine works, so that nothing overtakes it again.
_RETURNS_BEFORE_PRIORITY = 2
_REBASED = "Other work has landed, and yours now sits on top of it: see `git log` and `git diff HEAD`."


class Thread:
    def __init__(self, pool: Pool, kind: str, label: str, roster: EnginePool | None = None) -> None:
        self.id, self.label, self.roster = pool.new_id(), label, roster or pool.run.pool
        self._pool, self._main, self._kind = pool, pool.run, kind
        self.recorder = self._main.recorder.for_thread(self.id, label, self._lets_through)
        self.on_green: Callable[[Candidate], Awaitable[None]] | None = None  # asked once, before the merge
        self.saved: int | None = None  # set while a save holds all of its work
        self.ending: ev.TaskEnded | None = None
        self.is_lent = False  # its worktree is in other use, so no later thread may have it
        self._run: Run | None = None
        self._scope = anyio.CancelScope()
        self._fate: tuple[State, str] | None = None
        self._has_turn = self._settled = self._moved_in = False
        self._returns, self._notes = 0, ""
        self._changes: dict[str, Difference] = {}

    @property
    def run(self) -> Run:
        assert self._run
        return self._run

    def end(self, state: State = "killed", reason: str = KILLED) -> None:
        self._fate = self._fate or (state, reason)
        self._scope.cancel()

    def _lets_through(self, event: ev.Event) -> bool:
        """Its copy of the plan, and its word on the task, count only once they are handed in."""
        if isinstance(event, ev.TaskEnded):
            self.ending = event
        return not isinstance(event, ev.TaskEnded | ev.PlanRead)

    async def do(
        self, work: Callable[[Run], Awaitable[T]], plan: Plan | None = None, task: Task | None = None
    ) -> T | None:
        """Do the work in a worktree, on a task of `plan` if there is one. None if the thread was ended first."""
        self.recorder.emit(ev.ThreadStarted(self._kind, self.roster.slots[0].name))
        self._main.threads[self.id] = self.end
        fate: tuple[State, str] = "killed", "the work around it ended"
        try:
            with self._scope:
                await self._move_in(plan, task)
                result = await work(self.run)
                gave_up = self.ending and self.ending.outcome in ("blocked", "parked", "failed")
                reason = self.ending.reason if self.ending else ""
                self._fate = "failed" if gave_up else "completed", reason
                return result
            return None
        except Stop as stop:
            fate = "failed", str(stop)
            raise
        finally:
            del self._main.threads[self.id]
            self._release_turn()
            self._move_out(interrupted=not self._fate)
            state, reason = self._fate or fate
            self.recorder.emit(ev.ThreadEnded(state, reason, self.saved, *paths_of(self._changes)))

    async def _move_in(self, known: Plan | None, task: Task | None) -> None:
        main, pool = self._main, self._pool
        self._berth: Worktree = pool.take()
        self._run = run = main.in_worktree(self._berth.project, self.recorder, self, self.roster)
        await pool.furnish(self._berth, run)
        pool.reset(self._berth)
        plan = main.plans.accepted
        assert plan
        file = run.project.root / PLAN
        if read_exact(file) != plan.text:
            write_file(file, plan.text)
        run.take_tree(Dirty.REFUSE)
        run.workspace.tree.protects_specs = self._moved_in = True
        self._start_from(pair_up(known, plan).get(task.line) if known and task else None)
        self.recorder.emit(ev.ThreadReady(str(run.project.git.top)))

    def _start_from(self, task: Task | None) -> None:
        assert self._main.plans.accepted
        self._plan, self._task = self.run.plans.accept(self._main.plans.accepted, task), task
        self._guide = read_exact(self._main.project.root / GUIDE)
        self.run.gate.baseline = self._main.gate.baseline

    def _move_out(self, interrupted: bool) -> None:
        """If this fails, the checkpoint stays, as after a crash."""
        if not self._moved_in:
            return
        run, attempt = self.run, self.run.attempt
        if not (self._settled or self.saved):
            reason = f"{SET_ASIDE}: {self._fate[1]}" if self._fate else "unfinished work"
            self.saved = run.abandon_step(reason) or (self.ending.saved if self.ending else None)
            self._changes = run.workspace.tree.saves.changes(self.saved) if self.saved else {}
            look = run.workspace.look()
            run.workspace.put_back(look, look.work, "a thread's changes to the plan or the guide")
        if interrupted and self.saved and not self.ending:
            run.checkpoints.leave_unfinished(self.label, self.saved, attempt)
        run.checkpoints.store(None)
        run.workspace.tree.safe.empty()
        if not self.is_lent:
            self._pool.give_back(self._berth)

    async def _take_turn(self) -> None:
        if not self._has_turn:
            await self._pool.lock.acquire()
            self._has_turn = True
        await self._pool.make_ready()

    def _release_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._pool.lock.release()

    def _combined(self, candidate: Candidate) -> merge.Combined:
        run = self.run
        offer = merge.Offer(run.workspace.state.floor, candidate.tree, self._plan, run.plans.read(), self._task)
        return merge.combine(self._main, offer)

    async def deliver(self, candidate: Candidate, proposal: Proposal) -> Red | None:
        self._changes = candidate.changes
        if on_green := self.on_green:
            self.on_green = None
            await on_green(candidate)
        await self._take_turn()
        combined = self._combined(candidate)
        with self._main.recorder.about(self.label, self.id):
            red = await merge.merge(self._main, combined, proposal)
        if not red:
            self._settle()
            return None
        self._returns += 1
        moved = self._pool.tip() != self.run.workspace.state.base
        tree = self._rebase(combined)
        if self._returns < _RETURNS_BEFORE_PRIORITY:
            self._release_turn()
        await self._pool.refresh(self._berth, self.run, tree)
        if moved:
            self.recorder.tell_engine(_REBASED)
        return Red(f"the merge was refused: {red.reason}", red.output)

    def _settle(self) -> None:
        """All that it has is in the run's own tree now."""
        self._settled = True
        self.run.checkpoints.store(None)
        guide, own = self._main.project.root / GUIDE, read_exact(self.run.project.root / GUIDE)
        if own and read_exact(guide) == self._guide != own:  # git ignores it
            write_file(guide, own)
        self._release_turn()

    def _rebase(self, combined: merge.Combined) -> str:
        """Put the combined files into the worktree, as uncommitted work on the tip."""
        run, git = self.run, self.run.project.git
        tree = git.make_tree(self._pool.tip(), combined.entries)
        commit = self._pool.reset(self._berth, tree)
        git.run("read-tree", commit)
        run.workspace.move_to(commit)
        run.plans.write(combined.plan)
        self._start_from(combined.task)
        run.checkpoint(work=None)
        return tree

    def deliver_notes(self, subject: str) -> None:
        self._notes = subject

    async def hand_in(self) -> None:
        """After the step: say how the task ended, and land what is left for plan and guide."""
        main, ending = self._main, self.ending
        if self._notes:
            await self._take_turn()
        if ending:
            main.recorder.emit(ending)
            self.saved = ending.saved
        if not self._notes:
            return
        workspace = self.run.workspace
        combined = self._combined(workspace.stage(workspace.collect(notes_only=True)))
        if combined.conflict:
            return
        main.project.git.check_out(combined.entries)
        if combined.plan is not main.plans.accepted:
            main.plans.write(main.plans.accept(combined.plan))
        self._settled = True
        with main.recorder.about(self.label, self.id):
            await land_notes(main, self._notes)
        self._settle()
