"""`vralphy review`: checking all specs now, whether or not a run has worked on them."""

from dataclasses import dataclass

from vralphy.accept import review
from vralphy.accept.trial import Trial
from vralphy.context.run import Run
from vralphy.jobs import scenario_tasks
from vralphy.journal.events import Criterion
from vralphy.plan.task import NewTask
from vralphy.run import regressions


@dataclass(frozen=True, kw_only=True)
class Checked:
    criteria: list[Criterion]
    silent: list[str]  # the calls that gave no usable answer

    @property
    def tasks(self) -> list[NewTask]:
        gaps = (criterion for criterion in self.criteria if criterion.verdict == "not met")
        return [scenario_tasks.task_for(gap) if gap.scenarios else review.task_for(gap) for gap in gaps]


async def check_on_demand(run: Run, *, diff: str, tries: bool) -> Checked:
    """Review the specs, and with `tries` also run scenarios. A `diff` limits both to the criteria that it touches."""
    specs = run.caller.prompts.specs.all
    tests = None
    if tries:
        # Running the gate also shows which of the user's files and services the scenarios will need.
        report = await run.train.tip_report()
        tests = report.tests
    reviewed = await review.against_specs(run, specs, diff=diff, tests=tests) or []
    silent = [] if reviewed else ["the review"]
    if not tries:
        return Checked(criteria=reviewed, silent=silent)
    criteria = []
    for spec in specs:
        trial = Trial(run, spec)
        trial.reviewed = [criterion for criterion in reviewed if criterion.spec == spec.path]
        if trial.reviewed or not diff:
            await trial.get_scenarios(has_new_work=True)
            criteria += await trial.verdicts(with_scenarios_only=False)
        if trial.unanswered:
            silent.append(f"the accept call for {spec.path}")
    regressions.announce(run, criteria)
    return Checked(criteria=criteria, silent=silent)
