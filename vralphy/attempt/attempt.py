"""The step: engine, collect, guards, gate, and then commit, fix or park."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from vralphy.attempt.types import Proposal, Red
from vralphy.calls.ask import Verdict, ask
from vralphy.calls.caller import UNFINISHED, Progress, Reply, Request
from vralphy.calls.pool import EngineSlot
from vralphy.calls.prompts import json_in, subject_in
from vralphy.engines.agents import Agent
from vralphy.errors import BadFile, Stop
from vralphy.files import read_text
from vralphy.journal.events import AttemptFailed, TaskEnded
from vralphy.land.commit import file_problems, land, land_notes
from vralphy.project import guide
from vralphy.project.layout import GUIDE, PLAYBOOK
from vralphy.project.plan import BLOCKED, DONE, OPEN, Plan, Task
from vralphy.project.playbook import Playbook
from vralphy.project.reconcile import Reconciled
from vralphy.repo.restore import restore
from vralphy.run.context import Run
from vralphy.run.turns import Idea, Recovery
from vralphy.text import count, listing, one_line
from vralphy.workspace.workspace import Changes

SET_ASIDE = "set aside"
Outcome = Literal["done", "progress", "blocked", "parked", "withdrawn", "answered", "failed"]


@dataclass(frozen=True)
class Assignment:
    task: Task
    source: str  # the task as the engine is shown it
    checks: tuple[str, ...] = ()
    may_change_tests: bool = False
    repairs: Red | None = None  # set for the repair of a red gate
    advice: str = ""  # goes at the end of each prompt
    in_plan: bool = True
    scope: tuple[str, ...] | None = None  # globs for all that it may change
    agent: Agent | None = None


class Step:
    def __init__(self, run: Run, assignment: Assignment) -> None:
        self._run, self._assignment, self._task = run, assignment, assignment.task
        self._workspace, self._plans, self._recorder = run.workspace, run.plans, run.recorder
        self._red = assignment.repairs
        self._look = Changes({}, {}, [], [])
        self._signatures: object = {}
        self._edits: Reconciled | BadFile | None = None
        self._recovery = Recovery(run, assignment.task)

    async def take(self) -> Outcome:
        self._run.in_step = True
        run, attempt = self._run, self._resume()
        while True:
            run.checkpoint(work=None, attempt=attempt + self._recovery.played)
            reply = await self._call(attempt)
            if outcome := await self._conclude(await self._judge(reply), attempt):
                return outcome
            if reply.spends_attempt and attempt >= run.config.limits.attempts:
                return await self._recover(attempt)
            attempt += reply.spends_attempt

    async def _call(self, attempt: int) -> Reply:
        return await self._run.caller.call(self._request(attempt), self._settle)

    def _request(self, attempt: int) -> Request:
        phase = "fix" if self._red else "build"
        prompt = partial(self._prompt, template=f"{phase}.md")
        return Request(phase, prompt, self._task.title, attempt, agent=self._assignment.agent)

    async def _conclude(self, result: Outcome | Red, attempt: int) -> Outcome | None:
        """End the step, unless the result leaves room for another try."""
        if not isinstance(result, Red):
            return self._finish(result, attempt)
        self._red = result
        self._recovery.record.append(f"Attempt {attempt} failed: {result.reason}")
        self._recorder.emit(AttemptFailed(attempt, result.reason, result.output))
        return await self._park("blocked", attempt) if self._own_state() == BLOCKED else None

    async def _recover(self, attempt: int) -> Outcome:
        """The attempts are spent: reason, act and observe, for a few rounds."""
        run, recovery = self._run, self._recovery
        while recovery.has_rounds:
            before = self._workspace.contents()
            run.checkpoint(work=None, attempt=run.config.limits.attempts + recovery.played)
            prompt = partial(self._prompt, template="recover.md", record=recovery.record, may_split=recovery.may_split)
            if not (reply := await recovery.call(prompt, self._settle)):
                continue
            attempt, idea = attempt + 1, json_in(reply.text, Idea) or Idea("", "")
            changed = self._workspace.contents() != before
            if idea.decision == "person":
                recovery.observe(reply, idea, "it needs a person")
                if self._assignment.in_plan:
                    return await self._park("blocked", attempt, idea.question or idea.diagnosis)
                self._recorder.notice("question", one_line(idea.question or idea.diagnosis, 500))
                break
            if idea.tasks and idea.decision != "fix" and recovery.may_split:
                recovery.observe(reply, idea, f"{count(len(idea.tasks), 'task')} added before it")
                return await self._split(idea, attempt)
            result = await self._judge(reply)
            recovery.observe(reply, idea, result.reason if isinstance(result, Red) else result, changed)
            if outcome := await self._conclude(result, attempt):
                return outcome
        return await self._park("parked", attempt)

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
                self._workspace.tree.announce(restored.backup, "files that the resumed work replaced")
            self._recorder.notice("resume", f"resuming the unfinished work saved as {save.id}")
            self._recorder.tell_engine(UNFINISHED)
            if restored.conflicts:
                self._recorder.tell_engine(f"Resolve the conflicts in {listing(restored.conflicts)}.")
        del checkpoints.unfinished[self._task.label]
        checkpoints.store_unfinished()
        self._settle()
        self._recovery.skip(unfinished.attempt - self._run.config.limits.attempts)
        return min(unfinished.attempt, self._run.config.limits.attempts)

    def _prompt(self, slot: EngineSlot, template: str, **values: object) -> str:
        assignment = self._assignment
        gate = [*self._run.gate.commands.values(), *assignment.checks]
        prompt = self._run.prompts.for_task(
            template,
            slot,
            gate if self._run.gate.commands else [],
            self._task,
            assignment.source,
            failure=self._red,
            **values,
        )
        return prompt + assignment.advice

    def _settle(self) -> Progress:
        """Take stock after an engine call."""
        self._look = self._workspace.collect()
        try:
            on_disk = self._plans.text()
            self._edits = self._plans.review()
            if self._edits.plan.text != on_disk:
                self._look = self._workspace.look()
        except BadFile as error:
            self._edits = error
        self._mind_notes()
        previous, self._signatures = self._signatures, self._workspace.signatures(self._look)
        if previous == self._signatures:
            return Progress.NONE
        return Progress.FINISHED if self._own_state() == DONE else Progress.SOME

    def _mind_notes(self) -> None:
        """Later prompts are made from these, so one that cannot be read must not stay."""
        project = self._run.project
        for name, read in ((GUIDE, read_text), (PLAYBOOK, Playbook)):
            try:
                if name == GUIDE or project.prefix + name in self._look.work:
                    read(project.root / name)
            except BadFile as error:
                self._edits = error
                self._workspace.put_back(self._look, [project.prefix + name], f"a broken {name}")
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
            return Red(f"the plan, the guide or the playbook is broken: {edits}")
        if assignment.in_plan and not edits.own:
            self._workspace.put_back(self._look, self._look.code, "its task was taken off the plan")
            return "withdrawn"
        state, has_code = self._own_state(), bool(self._look.code)
        finished = state == DONE or not assignment.in_plan
        if assignment.repairs or reply.used_tools:
            run.gate.forget_red()
        if not (has_code or finished or edits.grew or state == BLOCKED):
            trouble = f" ({one_line(reply.failure.message, 400)})" if reply.failure else ""
            return Red(f"the attempt changed nothing{trouble}")
        if not (has_code or finished):
            verb = "Block" if state == BLOCKED else "Split"
            await land_notes(run, one_line(f"{verb} task: {self._task.title}", 72))
            return "blocked" if state == BLOCKED else "progress"
        unproven = state == DONE and not has_code
        if unproven and not assignment.checks and (red := await self._confirm()):
            return red
        title = self._task.title if finished else f"Work on: {self._task.title}"
        subject = subject_in(reply.text) or one_line(title, 72)
        checks = () if state == BLOCKED else assignment.checks
        proposal = Proposal(subject, reply.engine, checks, assignment.may_change_tests, assignment.scope)
        if red := await land(run, self._look, proposal):
            self._signatures = self._workspace.signatures(self._look)
            return red
        if unproven:
            proof = "its check passes" if assignment.checks else "a review confirmed it"
            self._recorder.notice("no_change", f"closed with no code change, as {proof}: {self._task.label}")
        if finished:
            return "done"
        return "blocked" if state == BLOCKED else "progress"

    async def _confirm(self) -> Red | None:
        """A tick with no other change needs a second opinion."""
        if problems := file_problems(self._run, self._look):
            return Red(f"a guard stopped the commit: {next(iter(problems.values()))}")
        run = self._run
        request = Request("review", partial(self._prompt, template="confirm.md"), self._task.title)
        answer = await ask(run, request, Verdict, run.config.side.review, needed=True)
        self._look = self._workspace.look()
        if answer and answer.verdict:
            return None
        reason = one_line(answer.reason, 500) if answer else "its answer could not be read"
        return Red(f"the task was ticked with no change, and a review does not confirm it: {reason}")

    def _finish(self, outcome: Outcome, attempts: int, saved: int | None = None, reason: str = "") -> Outcome:
        assert isinstance(self._edits, Reconciled)
        own = self._edits.own
        self._plans.accept(self._edits.plan)
        reason = own.reason if own and outcome in ("blocked", "parked") else reason
        self._recorder.emit(TaskEnded(outcome, attempts, reason, saved))
        self._run.in_step = False
        self._run.checkpoint(work=[])
        lines = read_text(self._run.project.root / GUIDE).strip().count("\n") + 1
        if lines > guide.MAX_LINES:
            self._recorder.tell_engine(f"{GUIDE} has {lines} lines. Cut it to {guide.MAX_LINES}.")
        return outcome

    def _set_aside(self) -> tuple[Plan, Task | None, int | None]:
        """Save the code and take it out of the tree. Specs, plan and guide stay."""
        assert self._red
        workspace = self._workspace
        look = workspace.collect()
        paths = {*look.code, *workspace.hidden(look)[0], *file_problems(self._run, look)}
        saved = workspace.put_back(look, paths, f"{SET_ASIDE}: {self._red.reason}")
        workspace.leave_strays()
        workspace.branch.fault = None
        self._recorder.for_engine.clear()
        return *self._plans.salvage(), saved

    async def _close(
        self, plan: Plan, index: int | None, verb: str, outcome: Outcome, attempts: int, saved: int | None
    ) -> Outcome:
        """Write the plan, end the step and commit what is left of it."""
        own = None if index is None else plan.tasks[index]
        if own:
            self._plans.write(plan)
        self._edits = Reconciled(plan, own, [], grew=False)
        self._finish(outcome, attempts, saved)
        if own:
            await land_notes(self._run, one_line(f"{verb} task: {self._task.title}", 72))
        return outcome

    async def _park(self, outcome: Outcome, attempts: int, reason: str = "") -> Outcome:
        assert self._red
        plan, own, saved = self._set_aside()
        index = plan.tasks.index(own) if own else None
        if own and index is not None:
            where = f"; `vralphy restore {saved}` brings its work back" if saved else ""
            if reason or outcome == "parked" or not own.reason:
                plan = plan.with_field(own, "blocked", one_line(reason or self._red.reason, 300) + where)
            plan = plan.with_state(plan.tasks[index], BLOCKED)
        return await self._close(plan, index, "Set aside", outcome, attempts, saved)

    async def _split(self, idea: Idea, attempts: int) -> Outcome:
        """Put the new tasks first. The task stays open, and starts afresh after them."""
        plan, own, saved = self._set_aside()
        if not own:
            return await self._close(plan, None, "", "withdrawn", attempts, saved)
        index, spec = plan.tasks.index(own) + len(idea.tasks), ", ".join(own.values("spec"))
        plan, ids = plan.with_tasks(own.line, [{"title": t, "spec": spec} for t in idea.tasks])
        plan = plan.with_field(plan.tasks[index], "after", ", ".join(ids))
        self._run.split_off.update(ids, [own.label])
        plan = plan.with_state(plan.tasks[index], OPEN)
        return await self._close(plan, index, "Split", "progress", attempts, saved)
