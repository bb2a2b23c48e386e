import sys
from functools import partial
from pathlib import Path

import click

from vralphy.cli import loops
from vralphy.cli.publishing import check_pull_request, open_pull_request, with_pull_request
from vralphy.cli.reading import find_project
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.engines.registry import BUILT_IN_TRAITS
from vralphy.engines.skills import installed
from vralphy.errors import Exit, Stop
from vralphy.files import read_text
from vralphy.prose.loader import Loader, named
from vralphy.prose.outline import Estimator, outline
from vralphy.prose.syntax.nodes import Program
from vralphy.prose.syntax.source import Problem
from vralphy.prose.workflow import run_workflow
from vralphy.run.lifecycle import Body
from vralphy.settings import loading
from vralphy.text import count
from vralphy.utf8 import to_bytes
from vralphy.views.output import say, say_json
from vralphy.views.threads import table


@click.command("run")
@click.argument("name", metavar="[FILE|NAME]", required=False)
@click.option("--input", "inputs", metavar="NAME=VALUE", multiple=True, help="A value for one of its inputs.")
@click.option("--check", is_flag=True, help="Only check it; exit 1 if it has an error.")
@click.option("--dry-run", is_flag=True, help="Show its structure and the most calls it can make.")
@click.option("--fresh", is_flag=True, help="Start over instead of resuming an interrupted run.")
@click.option(
    "--parallel", type=click.IntRange(1, loops.MAX_THREADS), default=4, metavar="N", help="Steps at once. [4]"
)
@loops.publishing_options
@loops.loop_options
@shared_options
@pass_shared
def command(
    shared: Shared,
    name: str | None,
    inputs: tuple[str, ...],
    check: bool,
    dry_run: bool,
    fresh: bool,
    parallel: int,
    branch: str | None,
    pr: bool,
    watch: bool,
    include_dirty: bool,
) -> None:
    """Run a .prose workflow, from a file or by name. Without one, list the names.

    \b
    Examples:
      vralphy run release.prose --input version=2.1
      vralphy run ship --branch search --pr
    """
    if watch and not pr:
        raise click.UsageError("--watch goes with --pr")
    root = _root(shared)
    if name is None:
        _list(shared, root)
        return
    skills = {
        skill.name: skill.path
        for _, traits in BUILT_IN_TRAITS
        for skill in installed(root, traits)
        if not skill.problem
    }
    loader = Loader(root, skills)
    file = loader.find(name, Path(shared.directory))
    program = loader.load(file)
    _report_problems(shared, name, loader.problems, is_check=check)
    if dry_run:
        _preview(shared, program, root)
        return
    values = _inputs(program, inputs)
    loops.refuse_in_thread()
    invocation = loops.invocation_for(shared, "run", include_dirty, branch or "")
    body: Body = partial(run_workflow, program=program, file=file, inputs=values, width=parallel, fresh=fresh)
    if pr:
        check_pull_request(shared, invocation)
        body = with_pull_request(invocation, body, watch=watch)
    ended = loops.run_loop(shared, invocation, body)
    sys.exit(open_pull_request(shared, invocation, ended) if pr else ended.code)


def _root(shared: Shared) -> Path:
    try:
        return find_project(shared).root
    except Stop:  # Listing, checking and previewing a workflow need no repository.
        return Path(shared.directory)


def _list(shared: Shared, root: Path) -> None:
    found = {name: read_text(file).lstrip().partition("\n")[0] for name, file in named(root).items()}
    about = {name: line.lstrip("# ") if line.startswith("#") else "" for name, line in sorted(found.items())}
    if shared.json:
        say_json({"workflows": about})
    else:
        say("\n".join(table([*about.items()])))


def _report_problems(shared: Shared, name: str, problems: list[Problem], *, is_check: bool) -> None:
    """Print the workflow's errors and warnings. Exit if there is an error, or if the user asked only for a check."""
    errors = len([problem for problem in problems if problem.level == "error"])
    verdict = f"{name}: {count(errors, 'error')}, {count(len(problems) - errors, 'warning')}"
    exits = is_check or errors > 0
    if shared.json and exits:
        failure = {} if is_check else {"event": "error", "code": Exit.ERROR, "reason": verdict}
        say_json(failure | {"ok": not errors, "problems": problems})
    elif exits or not shared.quiet:
        for problem in problems:
            is_error = problem.level == "error"
            text = str(problem) if is_check or is_error else problem.summary
            say(text, error=not is_check, fg="red" if is_error else "yellow")
        if exits:
            say(verdict, error=not is_check)
    if exits:
        sys.exit(Exit.ERROR if errors else Exit.DONE)


def _inputs(program: Program, typed: tuple[str, ...]) -> dict[str, str]:
    values = {}
    for item in typed:
        name, equals, value = item.partition("=")
        if not equals or name not in program.inputs:
            known = ", ".join(program.inputs) or "none"
            raise click.UsageError(f"--input takes NAME=VALUE, and this workflow's inputs are: {known}")
        values[name] = to_bytes(value).decode()
    missing = [needed for needed in program.inputs.values() if needed.name not in values]
    if missing:
        options = "".join(f"\n  --input {needed.name}=...  {needed.text}" for needed in missing)
        raise click.UsageError(f"this workflow needs{options}")
    return values


def _preview(shared: Shared, program: Program, root: Path) -> None:
    limits = loading.load(root, shared.flags).limits
    lines = outline(program)
    most = Estimator(limits.attempts).estimate(program)
    if shared.json:
        say_json({"outline": lines, "most": most})
        return
    steps = count(most.sessions, "session"), count(most.decisions, "decision"), count(most.commands, "command")
    say("\n".join(lines))
    say(f"\nAt most {', '.join(steps)}: {count(most.calls, 'engine call')}, if every fix attempt is needed.")
    if most.builds:
        say(f"Besides: up to {count(most.builds, 'run')} of `build`, with up to {limits.iterations:,} steps each.")
    if most.assumes:
        say("\n".join(f"This assumes that {text}." for text in most.assumes))
