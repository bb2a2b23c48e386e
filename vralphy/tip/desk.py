"""The private checkout that always shows the run's tip. Prompts are made from its files, and no engine works there."""

from collections.abc import Callable

from vralphy.checkouts.checkout import Checkout, is_within
from vralphy.checkouts.content import content_guard
from vralphy.files import read_raw
from vralphy.repo.deliver import write_texts
from vralphy.repo.entry import ABSENT
from vralphy.repo.git import is_file, make_room
from vralphy.repo.saves import scratch_commit
from vralphy.repo.status import scan_private
from vralphy.settings.config import GateConfig
from vralphy.tip.inputs import Edits, Texts, edits_between, is_linked, merge_input, read_inputs
from vralphy.tip.state import Tip

Notify = Callable[[str, str], None]  # takes a notice's kind and text


class Desk:
    """Shows the tip's files with its inputs: the plan, the specs and `.vralphy/`, which may be uncommitted."""

    tip: Tip  # set by `show`

    def __init__(self, checkout: Checkout, config: GateConfig, notify: Notify) -> None:
        self.project = checkout.project
        self._checkout = checkout
        self._notify = notify
        self._guard = content_guard(self.project, config)
        self.inputs: Texts = {}  # the texts of the tip's inputs, by path
        self._written_paths: set[str] = set()  # what vralphy has written here, and the tip does not have yet

    @property
    def carried(self) -> list[str]:
        """The paths whose changes go with the next commit."""
        return [*self.project.git.diff(self.tip.head, self.tip.commit)]

    def note_written(self, path: str) -> None:
        self._written_paths.add(path)

    def take_written(self) -> Edits:
        edits = {path: read_raw(self._checkout.top / path) for path in self._written_paths}
        self._written_paths.clear()
        return edits

    def show(self, *, head: str | None, tree: str, inputs: Texts) -> None:
        """Check out a tree with these inputs in place of its own, and make the result the `tip`, on top of `head`."""
        project = self.project
        git = self.project.git
        top = self._checkout.top
        former = self.inputs
        written = {path: read_raw(top / path) for path in self._written_paths}
        self._checkout.move(tree)
        # A link that git tracks is part of the tree, and so is the file that it leads to.
        self.inputs = {path: text for path, text in inputs.items() if not is_linked(top, path)}
        present = {path: text for path, text in read_inputs(project).items() if not is_linked(top, path)}
        edits = edits_between(present, self.inputs)
        for path in (path for path, text in edits.items() if text is not None):
            make_room(top, path)
        write_texts(top, edits)
        tree, outside = self._stage(tree)
        # Put back what vralphy had written here. It stays out of the tip until `take_written` collects it.
        for path, text in written.items():
            merged = merge_input(project, path, base=former.get(path), runs=text, users=self.inputs.get(path))
            write_texts(top, {path: merged})
        is_committed = head and tree == git.tree_of(head)
        commit = head if head and is_committed else scratch_commit(git, head, tree, "Carried changes")
        plan = self.inputs.get(project.plan_path, "")
        self.tip = Tip(head=head, commit=commit, tree=tree, plan=plan, inputs=outside)

    def _stage(self, tree: str) -> tuple[str, Texts]:
        """Return the tree with the inputs that may be committed, and the texts of those that must stay outside git."""
        project = self.project
        git = self.project.git
        status = scan_private(git, within=project.input_places)
        ignored = set(status.ignored)
        outside = {path for path in self.inputs if is_within(path, ignored)}
        for path in status.changes.keys() & self.inputs.keys():
            if is_linked(self._checkout.home.git.top, path):
                outside.add(path)
            elif problem := self._guard(path, status.changes[path].index):
                self._notify("left_out", f"not committed: {problem.partition(';')[0]}")
                outside.add(path)
        if changed := {path for path in status.changes.keys() - outside if project.is_input(path)}:
            gone = {path: ABSENT for path in changed if not is_file(git.top, path)}
            git.stage(gone, changed & self.inputs.keys())
            tree = git.write_tree()
        return tree, {path: self.inputs[path] for path in outside}
