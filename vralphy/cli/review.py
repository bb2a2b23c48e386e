import sys

import click

from vralphy.accept.on_demand import check_on_demand
from vralphy.cli.loops import run_once, side_options
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.learning import review
from vralphy.run.new_tasks import add_tasks
from vralphy.text import count, listing, one_line
from vralphy.views import product
from vralphy.views.output import styled, write
from vralphy.views.report import criteria_lines

_MOST_REVIEWERS = 8


@click.command("review")
@click.argument("span", metavar="[RANGE]", required=False)
@click.option("--reviewers", metavar="A,B@ENGINE", help="Review for these concerns instead, in parallel.")
@click.option("--run", "tries", is_flag=True, help="Also try the product: write scenarios, and run them.")
@click.option("--fix", is_flag=True, help="Add a task to the plan for each gap or finding.")
@side_options
@shared_options
@pass_shared
def command(shared: Shared, span: str | None, reviewers: str | None, tries: bool, fix: bool) -> None:
    """Check the code against the specs' acceptance criteria, or only what RANGE touches.

    Exits 0 if the review was made, whatever it found, and 1 if it gave no readable answer.

    \b
    Examples:
      vralphy review --run
      vralphy review main..HEAD --reviewers security,performance,style@codex --fix
    """
    project = find_project(shared)
    result: dict[str, object] = {}
    names = (name.strip() for name in (reviewers or "").split(","))
    concerns = list(dict.fromkeys(name for name in names if name))
    if len(concerns) > _MOST_REVIEWERS:
        raise click.UsageError(f"name at most {_MOST_REVIEWERS} reviewers")
    if tries and concerns:
        raise click.UsageError("--run tries the specs' criteria, so it does not go with --reviewers")
    diff = review.diff_of(project.git, span)

    async def body(run: Run) -> str:
        if not (concerns or run.caller.prompts.specs.all):
            raise Stop("there is no spec to check against; write one, or pass --reviewers")
        for concern in concerns:
            if engine := concern.partition("@")[2]:
                run.caller.pool_for(engine)  # This raises for an unknown engine, before any call is paid for.
        await run.open()
        if concerns:
            findings, silent = await review.for_concerns(run, concerns, diff)
            result["findings"] = findings
            tasks = review.tasks_for_findings(findings)
            lines = [_finding(finding) for finding in findings]
            outcome = count(len(findings), "finding")
        else:
            checked = await check_on_demand(run, diff=diff, tries=tries)
            result["criteria"] = checked.criteria
            tasks = checked.tasks
            silent = checked.silent
            lines = criteria_lines(checked.criteria)
            outcome = product.tally(checked.criteria)
        if lines and not shared.json:
            write("\n".join(["", *lines, ""]))
        added = [task.id for task in add_tasks(run, tasks)] if fix else []
        result["added"] = added
        if silent:
            raise Stop(f"not verified: no readable answer from {listing(silent)}")
        if added:
            outcome += f"; added to the plan: {', '.join(added)}"
        return outcome

    sys.exit(run_once(shared, project, "review", body, earlier=[], result=result))


def _finding(finding: review.Finding) -> str:
    head = f"{finding.severity:<6}  {one_line(finding.place)} ({', '.join(finding.reviewers)})"
    return f"{styled(head, bold=True)}\n        {one_line(finding.problem, 1000)}"
