"""What the user hears about the run's tip: the plan's counts, and work that has not reached their branch."""

from contextlib import suppress

from vralphy.errors import BadFile, Exit, Stop
from vralphy.gate.types import Red
from vralphy.journal.events import PlanRead
from vralphy.journal.recorder import Recorder
from vralphy.journal.threads import side_branches
from vralphy.text import count
from vralphy.tip.tip import RunTip


class PlanWatcher:
    """A listener on the tip. It reports commits that wait for delivery, and the plan's counts after each change."""

    def __init__(self, tip: RunTip, recorder: Recorder) -> None:
        self._tip = tip
        self._recorder = recorder
        self._plan: str | None = None

    def __call__(self) -> None:
        tip = self._tip
        delivery = tip.delivery
        if delivery.obstacle and delivery.is_ahead:
            self._recorder.notice(
                "waiting", f"{delivery.obstacle}, so commits wait on {delivery.waiting_place} for now"
            )
        if tip.tip.plan != self._plan and tip.destination.target:
            self._plan = tip.tip.plan
            with suppress(BadFile):  # planning may still repair a plan that does not parse
                counts = tip.plan.counts()
                self._recorder.emit(PlanRead(open=counts["open"], done=counts["done"], blocked=counts["blocked"]))


def name_other_branches(tip: RunTip, recorder: Recorder) -> None:
    """Warn of other side branches with unmerged commits. Their tasks look open, so this run would build them again."""
    for side in side_branches(recorder.journal):
        is_other = side.branch != tip.destination.side and side.tip != side.origin
        if not is_other:
            continue
        is_orphan = not tip.project.git.resolve(f"refs/heads/{side.target}")
        if is_orphan or side.target == tip.destination.target:
            recorder.notice("start", f"the run does not see the commits on {side.branch}, which are not merged yet")


def raise_if_undelivered(tip: RunTip, *, misfit: Red | None) -> None:
    """Raise Stop if work has not reached its branch. `misfit` is why a rebase onto the user's new commits failed."""
    delivery = tip.delivery
    if not delivery.obstacle:
        return
    side = tip.destination.side
    branch = tip.destination.branch
    work = "the run's changes to the plan and notes"
    if delivery.is_ahead:
        work = count(len(delivery.own_commits()), "commit")
    if not tip.destination.delivers:
        cure = f"once that is cleared, `git merge --ff-only {tip.tip.head}` there delivers it"
        raise Stop(f"the latest work has not reached {side}: {delivery.obstacle}; {cure}", Exit.BLOCKED)
    cause = str(delivery.obstacle)
    command = f"vralphy threads merge {side}"
    cure = f"Once that is cleared, `{command}` delivers it"
    if misfit and delivery.has_diverged:
        cause = f"on top of your new commits, {misfit.for_user}"
        cure = f"`git merge {delivery.waiting_place}` takes it by hand"
    place = f"The work is on {delivery.waiting_place}. " if delivery.is_ahead else ""
    raise Stop(f"{work} could not be delivered to {branch}: {cause}.\n{place}{cure}", Exit.BLOCKED)
