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
    """Make one attempt at a job. The caller has begun the job in `workspace`, and the changed files stay there."""
    return await _Attempt(spec, workspace, caller, refusals).run()


class _Attempt:
    def __init__(self, spec: AttemptSpec, workspace: Workspace, caller: Caller, refusals: HookRefusals) -> None:
        self._spec = spec
        self._assignment = spec.assignment
        self._workspace = workspace
        self._caller = caller
        self._refusals = refusals
        workspace.files.may_write_specs = self._assignment.is_workflow_step
        workspace.plan.holds_new_tasks = self._assignment.kind in ("task", "repair")
        self._changes = workspace.files.changes() if spec.has_work else Changes()
        self._signatures = self._take_signatures()
        self._plan_edits: Reconciled | None = None
        self._git_misuse = ""
        self._notes_error = ""  # why the plan, the guide or the playbook cannot be read

    async def run(self) -> AttemptResult:
        spec = self._spec
        workspace = self._workspace
        is_shell = self._assignment.kind == "shell"
        before = workspace.digests(self._changes) if spec.recovery else None
        if spec.finished_earlier_by:
            reply = Reply(spec.finished_earlier_by)
            self._collect()
        elif is_shell:
            reply = await run_shell(spec, workspace, self._caller, self._collect)
        else:
            reply = await call_engine(spec, workspace, self._caller, self._collect)
        changed = before is None or before != workspace.digests(self._changes)
        facts = self._facts(reply)
        diagnosis = None
        gives_up = False
        if spec.recovery:
            diagnosis = json_in(reply.text, Diagnosis) or Diagnosis(diagnosis="", action="")
            gives_up = _gives_up(diagnosis, spec.recovery.may_split)
        result = None
        if not gives_up:
            result = await self._conclude(rules.decide(facts), reply)
        # A workflow has its own retry rules, so its failed session or command gets no further attempt here.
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
        """The commit's subject and summary. A fix keeps the first reply's, unless it writes "New subject:"."""
        earlier = self._spec.wording
        text = reply.text
        return Wording(
            subject=subject_in(text, "new ") or earlier.subject or subject_in(text),
            summary=summary_in(text, "new ") or earlier.summary or summary_in(text),
        )

    def _collect(self) -> Progress:
        """After each engine call: undo the changes that the engine may not make, and report its progress."""
        workspace = self._workspace
        self._plan_edits = None
        self._notes_error = ""
        self._changes = workspace.collect()
        self._git_misuse = self._git_misuse or self._changes.fault
        try:
            on_disk = workspace.plan.text()
            self._plan_edits = workspace.plan.review(by_engine=True)
            if self._plan_edits.plan.text != on_disk:
                self._changes = workspace.collect()
        except BadFile as error:
            self._notes_error = str(error)
        self._restore_unreadable_notes()
        previous = self._signatures
        self._signatures = self._take_signatures()
        if previous == self._signatures:
            return Progress.NONE
        return Progress.FINISHED if self._task_state == DONE else Progress.SOME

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
                self._notes_error = str(error)
                workspace.files.put_back(self._changes, [project.prefix + name], f"a broken {name}")
                self._changes = workspace.collect()

    @property
    def _task_state(self) -> str | None:
        """The state of the task's checkbox. None if the plan lacks the task or cannot be read."""
        if self._plan_edits and self._plan_edits.own:
            return self._plan_edits.own.state
        return None

    @property
    def _blocked_reason(self) -> str:
        if self._plan_edits and self._plan_edits.own and self._task_state == BLOCKED:
            return self._plan_edits.own.reason
        return ""

    def _facts(self, reply: Reply) -> rules.Facts:
        kind = self._assignment.kind
        changes = self._changes
        needs_change = kind == "prompt" and not self._assignment.may_answer
        return rules.Facts(
            kind=kind,
            must_change=needs_change or self._spec.had_code,
            # A merge always counts as code, since a conflict may be resolved by leaving a file as it is.
            has_code=bool(changes.code or self._assignment.merge),
            has_notes=len(changes.work) > len(changes.code) or bool(self._workspace.changed_inputs()),
            state=self._task_state,
            grew=bool(self._plan_edits and self._plan_edits.grew),
            fault=self._git_misuse,
            broken=self._notes_error,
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
        assert self._plan_edits
        if outcome == "withdrawn":
            return Ended(outcome=outcome, notes=workspace.patch(self._plan_edits.plan.text))
        if red := staging.stage(workspace, self._spec.settings.gate, self._changes, None):
            return red
        subject = {"blocked": f"Block task: {title}", "progress": f"Split task: {title}"}.get(outcome, title)
        return Ended(
            outcome=outcome,
            notes=workspace.patch(self._plan_edits.plan.text),
            subject=one_line(subject, 72),
            reason=self._blocked_reason,
        )

    async def _make_candidate(self, outcome: TaskOutcome, reply: Reply) -> Candidate | Red:
        spec = self._spec
        assignment = self._assignment
        workspace = self._workspace
        first_gate = ({}, "") if spec.gate else self._first_gate()
        red = await staging.stage_with_hook(
            workspace, self._caller.sandbox, spec.settings, self._changes, assignment.scope, self._refusals
        )
        if red:
            return red
        if isinstance(first_gate, Red):
            return first_gate
        first_commands, first_setup = first_gate
        has_code = any(
            not workspace.project.is_input(path) or path in self._changes.code
            for path in workspace.files.staged.changes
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
            first_gate=first_commands,
            first_setup=first_setup,
            has_code=has_code,
            reason=self._blocked_reason,
            left_out=self._new_files_outside_git() if is_only_ticked else (),
            is_engines_subject=bool(wording.subject),
            summary=wording.summary,
        )

    def _first_gate(self) -> tuple[dict[str, str], str] | Red:
        """For a project with no gate yet: the gate's commands and the set-up command that this work has added."""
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
        untracked = [path for path, change in changes.touched.items() if change.untracked and path not in changes.work]
        ignored = [path for path in changes.ignored if workspace.is_new(path) or kinds.is_source(path)]
        return tuple(path for path in (*ignored, *untracked) if not kinds.is_by_product(workspace.git.top, path))


def _gives_up(diagnosis: Diagnosis, may_split: bool) -> bool:
    """Whether a recovery round asks for a person, or for other tasks to come first, in place of a fix."""
    if diagnosis.decision == "person":
        return True
    return may_split and diagnosis.decision != "fix" and bool(diagnosis.tasks)
