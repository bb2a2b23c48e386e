"""Setting the gate up outside a run, so that `doctor` can try it the way that a run would."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from vralphy.checkouts.store import CheckoutStore
from vralphy.gate.gate import Gate
from vralphy.gate.runner import Runner
from vralphy.project.layout import Project
from vralphy.run.lifecycle import hold
from vralphy.settings.config import Config
from vralphy.tip.side import LOOKING
from vralphy.tip.state import Tip
from vralphy.tip.tip import RunTip


@contextmanager
def trial_gate(project: Project, config: Config, runner: Runner) -> Iterator[tuple[Gate, Tip]]:
    """Lock the project, and yield a gate together with the commit and files that a run would start from."""
    with (
        hold(project, "doctor") as journal,
        closing(CheckoutStore(project)) as store,
        closing(RunTip(store, LOOKING, journal, notify=lambda *_: None, emit=lambda _: None)) as run_tip,
    ):
        run_tip.open(config.gate, run="", adopted={})
        gate = Gate(store, config, runner, inputs=lambda: run_tip.tip.inputs)
        gate.note_tip(run_tip.tip.tree)
        yield gate, run_tip.tip
