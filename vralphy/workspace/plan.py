"""The plan during a run: the version that vralphy has accepted, against the one on disk."""

from vralphy.errors import BadFile
from vralphy.files import read_exact, write_file
from vralphy.journal.events import PlanRead
from vralphy.journal.recorder import Recorder
from vralphy.project.layout import Project
from vralphy.project.plan import DONE, OPEN, Plan, Task
from vralphy.project.reconcile import Reconciled, match_tasks, reconcile
from vralphy.text import listing
from vralphy.workspace.saving import Saver


class PlanFile:
    def __init__(self, project: Project, saver: Saver, recorder: Recorder) -> None:
        self._saver, self._recorder = saver, recorder
        self._file, self.path = project.root / project.plan, project.plan_path
        self._name, self._parsed = project.plan, Plan("", project.plan)
        self.accepted: Plan | None = None  # None while a planner may write anything
        self.own: Task | None = None  # the task in hand, in the accepted plan
        self.is_copy = False  # in a thread, whose counts are not the project's
        self.is_own_write = False  # no engine has run since vralphy wrote the file

    def text(self) -> str:
        if self._file.is_symlink():
            raise BadFile(self._name, None, "is a symbolic link; put the file itself here")
        return read_exact(self._file)

    def parse(self, text: str) -> Plan:
        if self.accepted and text == self.accepted.text:
            return self.accepted
        if text != self._parsed.text:
            self._parsed = Plan(text, self._name)
        return self._parsed

    def read(self) -> Plan:
        return self.parse(self.text())

    def write(self, text: str) -> None:
        """The caller has saved what this replaces."""
        self.is_own_write = True
        if self._file.is_symlink() or not self._file.is_file():
            self._file.unlink(missing_ok=True)
        if (self._file.read_bytes() if self._file.exists() else b"") != text.encode():
            write_file(self._file, text)

    def accept(self, plan: Plan, own: Task | None = None) -> Plan:
        if plan is not self.accepted and not self.is_copy:
            self._recorder.emit(PlanRead(*plan.validate().counts().values()))
        self.accepted, self.own = plan, own
        return plan

    def trust(self, plan: Plan) -> None:
        """Accept a person's version, and find the task in hand in it. Raises BadFile if it is broken."""
        known = match_tasks(self.accepted, plan.validate()) if self.accepted else {}
        self.accept(plan, known.get(self.own.line) if self.own else None)

    def review(self, *, by_engine: bool = False) -> Reconciled:
        """Undo the edits on disk that the engine may not make. Raises BadFile if the plan is broken."""
        assert self.accepted
        on_disk = self.read()
        if on_disk is self.accepted:
            return Reconciled(self.accepted, self.own, [], grew=False)
        result = reconcile(self.accepted, on_disk, self.own, by_engine=by_engine)
        if result.plan.text != on_disk.text:
            if on_disk.text and (result.undone or result.restored or not on_disk.tasks):
                self._saver.version(self.path, "the plan, before tasks were reopened")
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
        """The plan with the engine's allowed edits if it still parses, else as accepted; and the task in hand."""
        assert self.accepted
        try:
            result = self.review()
        except BadFile:
            self._saver.version(self.path, "a plan that does not parse")
            self.write(self.accepted.text)
            return self.accepted, self.own
        return result.plan, result.own

    def refresh(self) -> Plan:
        """Between tasks: accept the allowed edits on disk."""
        return self.accept(self.salvage()[0] if self.accepted else self.read())

    def reopen_own(self) -> None:
        """A tick counts only once its commit has landed."""
        if self.accepted:
            plan, own = self.salvage()
            if own and own.state == DONE:
                self.write(plan.with_state(own, OPEN).text)
