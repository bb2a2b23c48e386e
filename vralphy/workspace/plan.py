"""The plan file in an engine's checkout, and the undoing of edits that the engine may not make to it."""

from vralphy.errors import BadFile
from vralphy.files import delete, read_exact, read_raw, write_raw
from vralphy.journal.recorder import Recorder
from vralphy.plan.plan import Plan
from vralphy.plan.proposals import hold_unrelated
from vralphy.plan.reconcile import Reconciled, match_tasks, reconcile
from vralphy.plan.task import Task
from vralphy.project.layout import Project
from vralphy.text import listing
from vralphy.workspace.saving import Saver


class PlanFile:
    def __init__(self, project: Project, saver: Saver, recorder: Recorder) -> None:
        self._saver = saver
        self._recorder = recorder
        self._file = project.root / project.plan
        self.path = project.plan_path
        self.name = project.plan
        self._parsed = Plan("", project.plan)
        self.accepted: Plan | None = None  # the plan that the engine's edits are compared with
        self.own: Task | None = None  # the task that the engine is working on, as it stands in `accepted`
        self.holds_new_tasks = False  # whether unrelated tasks that the engine adds wait for the user

    def text(self) -> str:
        if self._file.is_symlink():
            raise BadFile(self.name, None, "is a symbolic link; put the file itself here")
        return read_exact(self._file)

    def parse(self, text: str) -> Plan:
        if self.accepted and text == self.accepted.text:
            return self.accepted
        if text != self._parsed.text:
            self._parsed = Plan(text, self.name)
        return self._parsed

    def read(self) -> Plan:
        return self.parse(self.text())

    def write(self, text: str) -> None:
        """Overwrite the plan. The caller must have saved the text that this replaces."""
        if self._file.is_symlink() or not self._file.is_file():
            delete(self._file)
        if (read_raw(self._file) or "") != text:
            write_raw(self._file, text)

    def start_at(self, text: str, own: Task | None) -> None:
        """Write and accept a new version of the plan, and find in it the task `own` of the previous version."""
        former = self.accepted
        self.own = None
        self.write(text)
        try:
            self.accepted = self.parse(text)
        except BadFile:  # only a planner is given a plan that does not parse
            self.accepted = None
        if own and former and self.accepted:
            self.own = match_tasks(former, self.accepted).get(own.line)

    def review(self, *, by_engine: bool = False) -> Reconciled:
        """Undo the edits on disk that the engine may not make. Raises BadFile if the plan is broken."""
        assert self.accepted
        on_disk = self.read()
        if on_disk is self.accepted:
            return Reconciled(plan=self.accepted, own=self.own, undone=[], grew=False)
        result = reconcile(self.accepted, on_disk, self.own, by_engine=by_engine)
        if self.holds_new_tasks:
            result = hold_unrelated(self.accepted, result, own_before=self.own)
        if result.plan.text != on_disk.text:
            is_worth_saving = on_disk.text and (result.undone or result.restored or not on_disk.tasks)
            if is_worth_saving:
                self._saver.version([self.path], "the plan, before tasks were reopened")
            self.write(result.plan.text)
        if result.undone:
            names = listing(task.label for task in result.undone)
            self._recorder.notice("reopened", f"closed or dropped out of turn, and put back: {names}")
            self._recorder.tell_engine(f"Close only your own task, and drop nothing. These were put back: {names}")
        if result.own and result.ticked_early:
            text = f"a task stays open until its steps are done and ticked: {listing(result.own.open_steps)}"
            self._recorder.notice("reopened", text)
            self._recorder.tell_engine(text[0].upper() + text[1:])
        self.announce_restored(result.restored)
        return result

    def announce_restored(self, labels: tuple[str, ...]) -> None:
        if labels:
            text = f"only the user may change a task's `check` or `allow`, so they were put back: {listing(labels)}"
            self._recorder.notice("reopened", text)
            self._recorder.tell_engine(text[0].upper() + text[1:])

    def salvage(self) -> tuple[Plan, Task | None]:
        """Like `review`, but go back to the accepted plan if the file is broken. Returns the plan and the own task."""
        assert self.accepted
        try:
            result = self.review()
        except BadFile:
            self._saver.version([self.path], "a plan that does not parse")
            self.write(self.accepted.text)
            return self.accepted, self.own
        return result.plan, result.own
