"""Trying the gate for `init` and `doctor`. It runs only in copies, so that a fixer changes none of the user's files."""

from collections.abc import Iterator
from contextlib import contextmanager

from vralphy.gate.gate import Gate
from vralphy.gate.in_place import FullCopy
from vralphy.gate.runner import Runner
from vralphy.project.config import Config
from vralphy.project.layout import Project
from vralphy.repo.saves import scratch_commit
from vralphy.repo.status import scan
from vralphy.workspace.opening import start_tree
from vralphy.workspace.worktrees import Worktrees


@contextmanager
def trial_gate(
    project: Project, config: Config, runner: Runner, worktrees: Worktrees
) -> Iterator[tuple[Gate, str, str]]:
    """A gate, with the commit and the tree that a run would start from."""
    status = scan(project.git)
    tree = start_tree(project, config.gate, status)[0]
    gate = Gate(project, config, runner, worktrees, FullCopy(project, worktrees))
    gate.landed.add(tree)
    try:
        yield gate, scratch_commit(project.git, status.head, tree, "A trial of the gate"), tree
    finally:
        gate.remove_checkouts()
