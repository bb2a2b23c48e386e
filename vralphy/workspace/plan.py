"""The plan during a run: the version that vralphy accepts, against the one on disk."""

from contextlib import suppress

from vralphy.errors import BadFile
from vralphy.files import read_exact, write_file
from vralphy.journal.events import PlanRead
from vralphy.project.layout import PLAN
from vralphy.project.plan import DONE, OPEN, Plan, Task
from vralphy.project.reconcile import Reconciled, pair_up, reconcile
from vralphy.text import listing
from vralphy.workspace.workspace import Workspace


class PlanFile:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._tree = workspace, workspace.tree
        self._file = self._tree.project.root / PLAN
        self._path = workspace.state.prefix + PLAN
        self._parsed = Plan("")
        self.accepted: Plan | None = None  # None while a planner has a free hand
        self.own: Task | None = None  # the task in hand, in the accepted plan

    def text(self) -> str:
        return read_exact(self._file)

    def read(self) -> Plan:
        if (text := self.text()) != self._parsed.text:
            self._parsed = Plan(text)
        return self._parsed

    def write(self, plan: Plan) -> None:
        write_file(self._file, plan.text)
        self._parsed = plan

    def accept(self, plan: Plan, own: Task | None = None) -> Plan:
        if plan is not self.accepted:
            self._tree.recorder.emit(PlanRead(*plan.validate().counts().values()))
        self.accepted, self.own = plan, own
        return plan

    def review(self) -> Reconciled:
        """Undo the edits on disk that the engine may not make. Raises BadFile if it is broken."""
        self._follow_person()
        assert self.accepted
        on_disk = self.read()
        if on_disk.text == self.accepted.text:
            return Reconciled(self.accepted, self.own, [], grew=False)
        result = reconcile(self.accepted, on_disk, self.own)
        if result.plan.text != on_disk.text:
            if on_disk.text and (result.undone or not on_disk.tasks):
                self._tree.save_version(self._path, "the plan, before tasks were reopened")
            self.write(result.plan)
        if result.undone:
            names = listing(task.label for task in result.undone)
            self._tree.recorder.notice("reopened", f"closed or dropped out of turn, and put back: {names}")
            self._tree.recorder.tell_engine(f"Close only your own task. These were put back: {names}")
        return result

    def _follow_person(self) -> None:
        """What a person commits to the plan stands."""
        text, self._workspace.branch.committed_plan = self._workspace.branch.committed_plan, None
        if text is not None and self.accepted:
            with suppress(BadFile):
                self._trust(Plan(text))

    def trust_disk(self) -> None:
        """Take the plan on disk as a person's. Raises BadFile if it is broken."""
        self._trust(self.read())

    def _trust(self, plan: Plan) -> None:
        known = pair_up(self.accepted, plan.validate()) if self.accepted else {}
        self.accept(plan, known.get(self.own.line) if self.own else None)

    def salvage(self) -> tuple[Plan, Task | None]:
        """The plan with the engine's allowed edits if it still parses, else as accepted."""
        assert self.accepted
        try:
            result = self.review()
        except BadFile:
            self._tree.save_version(self._path, "a plan that does not parse")
            self.write(self.accepted)
            return self.accepted, self.own
        return result.plan, result.own

    def reopen_own(self) -> None:
        """A tick counts only once its commit has landed."""
        if self.accepted:
            plan, own = self.salvage()
            if own and own.state == DONE:
                self.write(plan.with_state(own, OPEN))
