"""The step: engine, collect, guards, gate, and then commit, fix or park."""

from dataclasses import dataclass
from typing import Literal

from vralphy.errors import BadFile, Stop
from vralphy.files import read_text
from vralphy.journal.events import AttemptFailed, TaskEnded
from vralphy.loop.briefing import subject_in, verdict_in
from vralphy.loop.caller import UNFINISHED, Progress, Reply, Request
from vralphy.loop.landing import Proposal, Red, file_problems, land, land_notes
from vralphy.loop.roster import Seat
from vralphy.loop.run import Run
from vralphy.loop.workspace import Look
from vralphy.project import guide
from vralphy.project.layout import GUIDE
from vralphy.project.plan import BLOCKED, DONE, Task
from vralphy.project.reconcile import Reconciled
from vralphy.repo.restore import restore
from vralphy.text import listing, one_line

SET_ASIDE = "set aside"
Outcome = Literal["done", "progress", "blocked", "parked", "withdrawn"]


@dataclass(frozen=True)
class Assignment:
    task: Task
    source: str  # the task as the engine is shown it
    checks: tuple[str, ...] = ()
    may_change_tests: bool = False
    repairs: Red | None = None  # set for the repair of a red gate, which is in no plan


class Step:
    def __init__(self, run: Run, assignment: Assignment) -> None:
        self._run, self._assignment, self._task = run, assignment, assignment.task
        self._workspace, self._plans, self._recorder = run.workspace, run.plans, run.recorder
        self._red = assignment.repairs
        self._look = Look({}, {}, [], [])
        self._signatures: object = {}
        self._edits: Reconciled | BadFile | None = None

    async def take(self) -> Outcome:
        run, attempt = self._run, self._resume()
        while True:
            run.checkpoint(work=None, attempt=attempt)
            request = Request(
                "fix" if self._red else "build", self._prompt, self._task.title, attempt
            )
            reply = await run.caller.call(request, self._settle)
            result = await self._judge(reply)
            if not isinstance(result, Red):
                return self._finish(result, attempt)
            self._red = result
            self._recorder.emit(AttemptFailed(attempt, result.reason, result.output))
            if self._own_state() == BLOCKED:
                return await self._park("blocked", attempt)
            if reply.spends_attempt and attempt >= run.config.limits.attempts:
                return await self._park("parked", attempt)
            attempt += reply.spends_attempt

    def _resume(self) -> int:
        """Bring back what an interrupted run left of this task. Gives the attempt to go on with."""
        checkpoints, saves = self._run.checkpoints, self._workspace.tree.saves
        if not (unfinished := checkpoints.unfinished.get(self._task.label)):
            return 1
        self._run.checkpoint(work=None, attempt=unfinished.attempt)
        for save in (save for save in saves.all() if save.id == unfinished.saved):
            try:
                restored = restore(saves, save)
            except Stop as error:
                self._recorder.notice("resume", f"saved work {save.id} stays saved: {error}")
                continue
            if restored.backup:
                self._workspace.tree.announce(
                    restored.backup, "files that the resumed work replaced"
                )
            self._recorder.notice("resume", f"resuming the unfinished work saved as {save.id}")
            self._recorder.tell_engine(UNFINISHED)
            if restored.conflicts:
                self._recorder.tell_engine(
                    f"Resolve the conflicts in {listing(restored.conflicts)}."
                )
        del checkpoints.unfinished[self._task.label]
        checkpoints.store_unfinished()
        self._settle()
        return min(unfinished.attempt, self._run.config.limits.attempts)

    def _prompt(self, seat: Seat, template: str = "") -> str:
        assignment = self._assignment
        gate = [*self._run.gate.commands.values(), *assignment.checks]
        return self._run.briefing.for_task(
            template or ("fix.md" if self._red else "build.md"),
            seat,
            gate if self._run.gate.commands else [],
            self._task,
            assignment.source,
            failure=self._red,
        )

    def _settle(self) -> Progress:
        """Take stock after an engine call."""
        self._look = self._workspace.collect()
        try:
            on_disk = self._plans.text()
            self._edits = self._plans.review()
            if self._edits.plan.text != on_disk:
                self._look = self._workspace.look()
            read_text(self._run.project.root / GUIDE)
        except BadFile as error:
            self._edits = error
            self._recover_guide()
        previous, self._signatures = self._signatures, self._workspace.signatures(self._look)
        if previous == self._signatures:
            return Progress.NONE
        return Progress.FINISHED if self._own_state() == DONE else Progress.SOME

    def _recover_guide(self) -> None:
        """Every prompt holds the guide, so one that cannot be read must not stay."""
        try:
            read_text(self._run.project.root / GUIDE)
        except BadFile:
            path = self._run.project.prefix + GUIDE
            self._workspace.put_back(self._look, [path], "a guide that cannot be read")
            self._look = self._workspace.look()

    def _own_state(self) -> str | None:
        edits = self._edits
        return edits.own.state if isinstance(edits, Reconciled) and edits.own else None

    async def _judge(self, reply: Reply) -> Outcome | Red:
        run, assignment, edits = self._run, self._assignment, self._edits
        if fault := self._workspace.branch.fault:
            self._workspace.branch.fault = None
            return Red(f"{fault}, so the attempt was saved and taken back")
        if not isinstance(edits, Reconciled):
            return Red(f"the plan or the guide is broken: {edits}")
        if not (edits.own or assignment.repairs):
            self._workspace.put_back(self._look, self._look.code, "its task was taken off the plan")
            return "withdrawn"
        state, has_code = self._own_state(), bool(self._look.code)
        if assignment.repairs or reply.used_tools:
            run.gate.forget_red()
        if not (has_code or assignment.repairs or edits.grew or state in (DONE, BLOCKED)):
            trouble = f" ({one_line(reply.failure.message, 400)})" if reply.failure else ""
            return Red(f"the attempt changed nothing{trouble}")
        if not (has_code or assignment.repairs or state == DONE):
            verb = "Block" if state == BLOCKED else "Split"
            await land_notes(run, one_line(f"{verb} task: {self._task.title}", 72))
            return "blocked" if state == BLOCKED else "progress"
        unproven = state == DONE and not has_code
        if unproven and not assignment.checks and (red := await self._confirm()):
            return red
        title = (
            self._task.title
            if state == DONE or assignment.repairs
            else f"Work on: {self._task.title}"
        )
        subject = subject_in(reply.text) or one_line(title, 72)
        checks = () if state == BLOCKED else assignment.checks
        proposal = Proposal(subject, reply.engine, checks, assignment.may_change_tests)
        if red := await land(run, self._look, proposal):
            self._signatures = self._workspace.signatures(self._look)
            return red
        if unproven:
            proof = "its check passes" if assignment.checks else "a review confirmed it"
            self._recorder.notice(
                "no_change", f"closed with no code change, as {proof}: {self._task.label}"
            )
        if state == DONE or assignment.repairs:
            return "done"
        return "blocked" if state == BLOCKED else "progress"

    async def _confirm(self) -> Red | None:
        """A tick with no other change needs a second opinion."""
        if problems := file_problems(self._run, self._look):
            return Red(f"a guard stopped the commit: {next(iter(problems.values()))}")
        staged = self._workspace.stage(self._look)

        def settle() -> Progress:
            self._workspace.undo_since(staged, "written during a read-only call")
            return Progress.NONE

        request = Request(
            "review",
            lambda seat: self._prompt(seat, "confirm.md"),
            self._task.title,
            read_only=True,
        )
        reply = await self._run.caller.call(request, settle)
        self._look = self._workspace.look()
        confirmed, reason = verdict_in("" if reply.failure else reply.text)
        return (
            None
            if confirmed
            else Red(
                f"the task was ticked with no change, and a review does not confirm it: {reason}"
            )
        )

    def _finish(self, outcome: Outcome, attempts: int, saved: int | None = None) -> Outcome:
        assert isinstance(self._edits, Reconciled)
        own = self._edits.own
        self._plans.accept(self._edits.plan)
        reason = own.reason if own and outcome in ("blocked", "parked") else ""
        self._recorder.emit(TaskEnded(outcome, attempts, reason, saved))
        self._run.checkpoint(work=[])
        lines = read_text(self._run.project.root / GUIDE).strip().count("\n") + 1
        if lines > guide.MAX_LINES:
            self._recorder.tell_engine(f"{GUIDE} has {lines} lines. Cut it to {guide.MAX_LINES}.")
        return outcome

    async def _park(self, outcome: Outcome, attempts: int) -> Outcome:
        """Save the code and take it out of the tree. Specs, plan and guide stay."""
        assert self._red
        run, workspace = self._run, self._workspace
        look = workspace.collect()
        paths = {*look.code, *workspace.hidden(look)[0], *file_problems(run, look)}
        saved = workspace.put_back(look, paths, f"{SET_ASIDE}: {self._red.reason}")
        workspace.leave_strays()
        plan, own = self._plans.salvage()
        if own:
            index = plan.tasks.index(own)
            where = f"; `vralphy restore {saved}` brings its work back" if saved else ""
            if outcome == "parked" or not own.reason:
                plan = plan.with_field(own, "blocked", one_line(self._red.reason, 300) + where)
            plan = plan.with_state(plan.tasks[index], BLOCKED)
            own = plan.tasks[index]
            self._plans.write(plan)
        self._edits = Reconciled(plan, own, [], grew=False)
        self._recorder.for_engine.clear()
        self._finish(outcome, attempts, saved)
        if own:
            await land_notes(run, one_line(f"Set aside task: {self._task.title}", 72))
        return outcome
