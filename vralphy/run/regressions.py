"""Running the stored scenarios again at the end of a run that cannot add tasks to a plan, such as `vralphy do`."""

from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.journal.events import Criterion, Tried
from vralphy.project.criteria import start_command
from vralphy.scenarios.store import KeptCriterion
from vralphy.text import listing, one_line

_BROKEN = "it held before this run"


def current_scenarios(run: Run) -> list[KeptCriterion]:
    if run.config.side.accept is None:
        return []
    return run.scenarios.store.current(run.caller.prompts.specs.all)


def announce(run: Run, criteria: list[Criterion]) -> None:
    if criteria:
        start = start_command(run.tip.project.root) or run.scenarios.store.start_command
        run.recorder.emit(Tried(criteria=criteria, start=start))


async def stop_if_broken(run: Run) -> None:
    """Raise Stop if this run's commits have broken a scenario that passed before. No engine is called."""
    if not run.train.code_commits:
        return
    criteria = []
    for kept in current_scenarios(run):
        criterion = await run.scenarios.try_on_tip(kept, run.tip.tip.commit)
        criteria.append(criterion)
        if not criterion.met and await held_at_start(run, kept, criterion):
            criterion.needs_person = _BROKEN
    announce(run, criteria)
    broken = [criterion.criterion for criterion in criteria if criterion.needs_person]
    if broken:
        cure = "`vralphy build` mends that, and `vralphy scenarios drop` is for a change that you meant"
        raise Stop(
            f"the work has landed, but these criteria no longer hold: {listing(broken, 3)}; {cure}", Exit.BLOCKED
        )


async def held_at_start(run: Run, kept: KeptCriterion, now: Criterion) -> bool:
    """Whether a scenario that fails now passed on the commit from which the run started."""
    run.recorder.notice("start", f"to compare, trying this on the commit before the run: {one_line(kept.text, 100)}")
    before = await run.scenarios.results(kept, run.tip.first.commit)
    return any(old.passed and not new.passed for old, new in zip(before, now.scenarios, strict=True))
