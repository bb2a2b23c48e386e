"""One attempt: the engine works, its changes are collected and guarded, and the result is plain data."""

from vralphy.attempt import left_out, rules, staging
from vralphy.attempt.actors import call_engine, run_shell
from vralphy.attempt.hooks import HookRefusals
from vralphy.attempt.types import AttemptResult, AttemptSpec, Candidate, Diagnosis, Ended, TaskOutcome, Wording
from vralphy.calls.caller import Caller, Progress, Reply
from vralphy.calls.replies import json_in, subject_in, summary_in
from vralphy.discovery import candidates
from vralphy.errors import BadFile
from vralphy.files import read_text, signature
from vralphy.gate.types import Red
from vralphy.paths import GUIDE, PLAYBOOK
from vralphy.plan.line import BLOCKED, DONE
from vralphy.plan.reconcile import Reconciled
from vralphy.project.playbook import Playbook
from vralphy.repo import kinds
from vralphy.text import listing, one_line
from vralphy.workspace.files import Changes
from vralphy.workspace.workspace import Workspace


async def attempt(spec: AttemptSpec, workspace: Workspace, caller: Caller, refusals: HookRefusals) -> AttemptResult:
    """The workspace has begun the task, and keeps the files afterwards."""
    return await _Attempt(spec, workspace, caller, refusals).run()


class _Attempt:
    def __init__(self, spec: AttemptSpec, workspace: Workspace, caller: Caller, refusals: HookRefusals) -> None:
        self._spec = spec
        self._assignment = spec.assignment
        self._workspace = workspace
        self._caller = caller
        self._refusals = refusals
        workspace.files.may_write_specs = self._assignment.kind in ("session", "shell")
        workspace.plan.holds_new_tasks = self._assignment.kind in ("task", "repair")
        self._changes = workspace.files.changes() if spec.has_work else Changes()
        self._signatures = self._take_signatures()
        self._edits: Reconciled | None = None
        self._fault = self._broken = ""

    async def run(self) -> AttemptResult:
        spec = self._spec
        workspace = self._workspace
        is_shell = self._assignment.kind == "shell"
        before = workspace.digests(self._changes) if spec.recovery else None
        if spec.handed_in_by:
            reply = Reply(spec.handed_in_by)
            self._collect()
        else:
            reply = await (run_shell if is_shell else call_engine)(spec, workspace, self._caller, self._collect)
        changed = before is None or before != workspace.digests(self._changes)
        facts = self._facts(reply)
        result = None
        diagnosis = (json_in(reply.text, Diagnosis) or Diagnosis(diagnosis="", action="")) if spec.recovery else None
        if not (diagnosis and spec.recovery and _gives_up(diagnosis, spec.recovery.may_split)):
            result = await self._conclude(rules.decide(facts), reply)
        # A workflow says itself how often a failed call or command is tried.
        is_failed_session = (
            facts.kind == "session" and bool(facts.trouble) and not (facts.must_change or facts.has_code)
        )
        return AttemptResult(
            result=result,
            engine=reply.engine,
            answer=reply.text if is_shell else reply.text.strip(),
            error=reply.failure.message if is_shell and reply.failure else "",
            spends_attempt=reply.spends_attempt,
            used_tools=reply.used_tools,
            has_code=facts.has_code,
            is_final=is_shell or is_failed_session,
            is_blocked=facts.state == BLOCKED,
            changed=changed,
            diagnosis=diagnosis,
            wording=self._wording(reply),
        )

    def _wording(self, reply: Reply) -> Wording:
        earlier = self._spec.wording
        text = reply.text
        return Wording(
            subject=subject_in(text, "new ") or earlier.subject or subject_in(text),
            summary=summary_in(text, "new ") or earlier.summary or summary_in(text),
        )

    def _collect(self) -> Progress:
        """After each call: take back what the engine had no right to change, and see how far it has come."""
        workspace = self._workspace
        self._edits = None
        self._broken = ""
        self._changes = workspace.collect()
        self._fault = self._fault or self._changes.fault
        try:
            on_disk = workspace.plan.text()
            self._edits = workspace.plan.review(by_engine=True)
            if self._edits.plan.text != on_disk:
                self._changes = workspace.collect()
        except BadFile as error:
            self._broken = str(error)
        self._restore_unreadable_notes()
        previous = self._signatures
        self._signatures = self._take_signatures()
        if previous == self._signatures:
            return Progress.NONE
        return Progress.FINISHED if self._state == DONE else Progress.SOME

    def _take_signatures(self) -> object:
        top = self._workspace.git.top
        return {path: signature(top / path) for path in self._changes.work}

    def _restore_unreadable_notes(self) -> None:
        """Later prompts are made from the guide and the playbook, so a version that cannot be read must not stay."""
        workspace = self._workspace
        project = self._workspace.project
        for name, read in ((GUIDE, read_text), (PLAYBOOK, Playbook)):
            try:
                if name == GUIDE or project.prefix + name in self._changes.work:
                    read(project.root / name)
            except BadFile as error:
                self._broken = str(error)
                workspace.files.put_back(self._changes, [project.prefix + name], f"a broken {name}")
                self._changes = workspace.collect()

    @property
    def _state(self) -> str | None:
        return self._edits.own.state if self._edits and self._edits.own else None

    @property
    def _blocked_reason(self) -> str:
        return self._edits.own.reason if self._edits and self._edits.own and self._state == BLOCKED else ""

    def _facts(self, reply: Reply) -> rules.Facts:
        kind = self._assignment.kind
        changes = self._changes
        return rules.Facts(
            kind=kind,
            must_change=(kind == "prompt" and not self._assignment.may_answer) or self._spec.had_code,
            has_code=bool(changes.code or self._assignment.merge),  # a conflict may be settled by leaving a file
            has_notes=len(changes.work) > len(changes.code) or bool(self._workspace.changed_inputs()),
            state=self._state,
            grew=bool(self._edits and self._edits.grew),
            fault=self._fault,
            broken=self._broken,
            trouble=one_line(reply.failure.message, 400) if reply.failure else "",
        )

    async def _conclude(self, decision: rules.Land | rules.End | Red, reply: Reply) -> Candidate | Ended | Red:
        match decision:
            case rules.Land(outcome):
                return await self._make_candidate(outcome, reply)
            case rules.End(outcome):
                return self._end(outcome)
        return decision

    def _end(self, outcome: TaskOutcome) -> Ended | Red:
        workspace = self._workspace
        title = self._assignment.task.title
        assert self._edits
        if outcome == "withdrawn":
            return Ended(outcome=outcome, notes=workspace.patch(self._edits.plan.text))
        if red := staging.stage(workspace, self._spec.settings.gate, self._changes, None):
            return red
        subject = {"blocked": f"Block task: {title}", "progress": f"Split task: {title}"}.get(outcome, title)
        return Ended(
            outcome=outcome,
            notes=workspace.patch(self._edits.plan.text),
            subject=one_line(subject, 72),
            reason=self._blocked_reason,
        )

    async def _make_candidate(self, outcome: TaskOutcome, reply: Reply) -> Candidate | Red:
        spec = self._spec
        assignment = self._assignment
        workspace = self._workspace
        first_gate = ({}, "") if spec.gate else self._first_gate()
        if red := await staging.stage_with_hook(
            workspace, self._caller.sandbox, spec.settings, self._changes, assignment.scope, self._refusals
        ):
            return red
        if isinstance(first_gate, Red):
            return first_gate
        has_code = any(
            not workspace.project.is_input(p) or p in self._changes.code for p in workspace.files.staged.changes
        )
        is_only_ticked = assignment.kind == "task" and outcome == "done" and not has_code
        if is_only_ticked and (outside := left_out.uncommittable_code(workspace, self._changes)):
            return Red(f"the task was ticked, but its code is in no commit: {listing(outside)}")
        try:
            patch = workspace.patch(workspace.plan.text())
        except BadFile as error:
            return Red(f"the pre-commit hook has broken the plan: {error}")
        title = assignment.task.title if outcome == "done" else f"Work on: {assignment.task.title}"
        wording = self._wording(reply)
        subject = wording.subject or one_line(title, 72)
        return Candidate(
            commit=workspace.commit_staged(subject),
            patch=patch,
            subject=subject,
            assignment=assignment,
            outcome=outcome,
            engine=reply.engine,
            first_gate=first_gate[0],
            first_setup=first_gate[1],
            has_code=has_code,
            reason=self._blocked_reason,
            left_out=self._new_files_outside_git() if is_only_ticked else (),
            is_engines_subject=bool(wording.subject),
            summary=wording.summary,
        )

    def _first_gate(self) -> tuple[dict[str, str], str] | Red:
        """In an empty project the first task supplies the commands, and the set-up if its guide names one."""
        try:
            commands, setup = candidates.find(self._workspace.project).guess()
        except BadFile as error:
            return Red(str(error))
        if "test" not in commands:
            return Red(f"there is no gate; add a test, and its command to {GUIDE} as - Test: `...`")
        return commands, setup.command

    def _new_files_outside_git(self) -> tuple[str, ...]:
        workspace = self._workspace
        changes = self._changes
        loose = [path for path, change in changes.touched.items() if change.untracked and path not in changes.work]
        ignored = [path for path in changes.ignored if workspace.is_new(path) or kinds.is_source(path)]
        return tuple(path for path in (*ignored, *loose) if not kinds.is_by_product(workspace.git.top, path))


def _gives_up(diagnosis: Diagnosis, may_split: bool) -> bool:
    return diagnosis.decision == "person" or (may_split and diagnosis.decision != "fix" and bool(diagnosis.tasks))
