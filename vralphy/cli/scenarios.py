import shutil
import sys
from pathlib import Path

import click

from vralphy.cli.loops import run_once
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options, verbosity
from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.files import write_file
from vralphy.plan.specs import read_specs
from vralphy.project.layout import Project
from vralphy.run import regressions
from vralphy.scenarios.store import KeptCriterion, ScenarioStore
from vralphy.text import count, listing, one_line
from vralphy.views.output import say, say_json

_NONE_YET = "there are no scenarios; `vralphy build` and `vralphy review --run` write them"


def _current(project: Project) -> list[KeptCriterion]:
    """Return the criteria that have scenarios and are still in a spec."""
    return ScenarioStore(project).current(read_specs(project))


def _named(among: list[KeptCriterion], names: tuple[str, ...]) -> list[KeptCriterion]:
    """Pick criteria by their id or by their spec's path. With no names, pick all."""
    if not among:
        raise Stop(_NONE_YET)
    known = {name for kept in among for name in (kept.id, kept.spec)}
    if unknown := set(names) - known:
        raise Stop(f"no scenario has the id or the spec {listing(unknown)}; see `vralphy scenarios list`")
    return [kept for kept in among if not names or kept.id in names or kept.spec in names]


@click.group("scenarios")
@shared_options
def command() -> None:
    """List, run, export and drop the scripts that try the product.

    \b
    Example:
      vralphy scenarios run
    """


@command.command("list")
@shared_options
@pass_shared
def list_scenarios(shared: Shared) -> None:
    """List the criteria that have scenarios, each with its id.

    \b
    Example:
      vralphy scenarios list
    """
    project = find_project(shared)
    store = ScenarioStore(project)
    current = {kept.id: kept for kept in _current(project)}
    outdated = [kept for kept in store.all() if kept.id not in current]
    criteria = [*current.values(), *outdated]

    def state_of(kept: KeptCriterion) -> str:
        if kept in outdated:
            return "outdated"
        return "failed" if kept.has_failed else "passed"

    rows = [
        {
            "id": kept.id,
            "spec": kept.spec,
            "criterion": kept.text,
            "state": state_of(kept),
            "files": [str(store.file_of(kept, scenario)) for scenario in kept.scenarios],
        }
        for kept in criteria
    ]
    if shared.json:
        say_json({"scenarios": rows})
        return
    for kept in criteria:
        say(f"{kept.id}  {state_of(kept):<8}  {kept.spec}: {one_line(kept.text)}")
        say(" " * 20 + listing(scenario.name for scenario in kept.scenarios), dim=True)
    if outdated:
        say("An outdated scenario is not run, since no spec has its criterion in these words.")
    if not rows:
        say(f"{_NONE_YET.capitalize()}.")


@command.command("run")
@click.argument("names", metavar="[ID|SPEC]...", nargs=-1)
@verbosity
@shared_options
@pass_shared
def run_scenarios(shared: Shared, names: tuple[str, ...]) -> None:
    """Run the scenarios on your files, with no model call. Exits 4 if one fails.

    \b
    Example:
      vralphy scenarios run specs/export.md
    """
    project = find_project(shared)
    chosen = _named(_current(project), names)
    result: dict[str, object] = {}

    async def body(run: Run) -> str:
        await run.open(needs_engine=False)
        # Running the gate first finds out which of the user's files and services the project needs.
        await run.train.tip_report()
        criteria = [await run.scenarios.try_on_tip(kept, run.tip.tip.commit) for kept in chosen]
        regressions.announce(run, criteria)
        result["criteria"] = criteria
        if failing := [criterion.criterion for criterion in criteria if not criterion.met]:
            raise Stop(f"these criteria do not hold: {listing(failing)}", Exit.BLOCKED)
        return "every scenario passes"

    sys.exit(run_once(shared, project, "scenarios", body, earlier=[], result=result))


@command.command("export")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", metavar="[ID|SPEC]...", nargs=-1)
@shared_options
@pass_shared
def export(shared: Shared, folder: Path, names: tuple[str, ...]) -> None:
    """Copy scenarios, with their helpers, into a new folder.

    \b
    Example:
      vralphy scenarios export ../acceptance
    """
    project = find_project(shared)
    store = ScenarioStore(project)
    chosen = _named(_current(project), names)
    folder = Path(shared.directory, folder)
    if folder.exists() and any(folder.iterdir()):
        raise Stop(f"{folder} is not empty; name a new folder")
    lines = []
    for kept in chosen:
        lines.append(f"- {kept.spec}: {kept.text}")
        for scenario in kept.scenarios:
            source = store.file_of(kept, scenario).parent
            shutil.copytree(source, folder / f"{kept.id}-{scenario.call}", dirs_exist_ok=True)
            lines.append(f"  - `{kept.id}-{scenario.call}/{scenario.name}`")
    write_file(folder / "README.md", _EXPORT_NOTE + "\n".join(lines) + "\n")
    exported = sum(len(kept.scenarios) for kept in chosen)
    if shared.json:
        say_json({"folder": str(folder), "scenarios": exported})
        return
    say(f"Wrote {count(exported, 'scenario')} to {folder}; README.md there says how to run them.")


_EXPORT_NOTE = """\
# Scenarios

Run each from the project's root. Exit 0 means that its criterion holds. It expects a free port in `PORT`, an
empty folder in `VRALPHY_EVIDENCE`, and its own folder in `VRALPHY_SCENARIOS`. One that opens a browser also
needs `VRALPHY_PYTHON`, the path of a Python that has `vralphy[browser]`.

"""


@command.command("drop")
@click.argument("names", metavar="[ID|SPEC]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Drop every scenario.")
@shared_options
@pass_shared
def drop(shared: Shared, names: tuple[str, ...], every: bool) -> None:
    """Delete scenarios. The next build that works on their spec gets new ones.

    \b
    Example:
      vralphy scenarios drop 3fa9c1d2
    """
    if bool(names) == every:
        raise click.UsageError("name the scenarios by id or by spec, or pass --all")
    project = find_project(shared)
    store = ScenarioStore(project)
    by_id = {kept.id: kept for kept in (*store.all(), *_current(project))}
    chosen = _named(list(by_id.values()), names)
    for kept in chosen:
        store.drop(kept)
    if shared.json:
        say_json({"dropped": [kept.id for kept in chosen]})
        return
    say("\n".join(f"Dropped: {one_line(kept.text)}" for kept in chosen))
