"""Running the gate's commands once on one commit, in one checkout."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from msgspec import structs

from vralphy.checkouts.content import content_guard
from vralphy.gate.clean import CleanCheckout
from vralphy.gate.results.collector import Request
from vralphy.gate.runner import Runner
from vralphy.gate.types import NOT_RUN, CommandResult, GateReport, JudgeSpec
from vralphy.globs import matcher
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.entry import ABSENT, Entry
from vralphy.repo.git import GitError, is_file
from vralphy.repo.status import Change
from vralphy.text import clip

_SNAPSHOT = re.compile(r"\.(snap|ambr|golden)$|(^|/)(__snapshots__|snapshots)/")


async def judge(spec: JudgeSpec, checkout: CleanCheckout, runner: Runner) -> GateReport:
    """Check out the commit, run the commands in turn, and report. Raises Unfit if the checkout cannot test it."""
    runner = replace(runner, config=spec.settings.gate, clean=not spec.user_files)
    request = Request(
        only_files=spec.only_files,
        known_failures=spec.known_failures,
        changed=spec.changed,
        may_pass=spec.may_pass,
        is_uncached=spec.is_uncached,
        has_hooks=spec.has_hooks,
    )
    setup = await checkout.prepare(spec, runner)
    results: list[CommandResult] = []
    for name, command in spec.commands:
        # A check that picks some of the suite's tests still runs, since they may pass only beside the others.
        if name == "check" and any(result.green and result.command == command for result in results):
            results.append(CommandResult(name=name, command=command, green=True, status="exit 0"))
            continue
        if spec.timeout and name != "build":
            runner = replace(runner, config=replace(runner.config, timeout=spec.timeout))
        result = await runner.run_with_retries(checkout.project, name, command, request)
        results.append(_with_setup(result, setup))
        if not (results[-1].green or spec.keep_going or spec.only_files):
            break
    written = checkout.written()
    return GateReport(
        tree=spec.tree,
        results=tuple(results),
        ended=time.time(),
        failed_setup=setup if setup and not setup.green else None,
        rewritten=_committable(checkout.project, spec, written),
        created=tuple(
            path
            for path, change in written.items()
            if change.untracked and not kinds.is_by_product(checkout.project.git.top, path)
        ),
    )


def not_run(spec: JudgeSpec, reason: str) -> GateReport:
    results = (
        CommandResult(name=name, command=command, green=False, status=NOT_RUN, output=reason, start_error=reason)
        for name, command in spec.commands
    )
    return GateReport(tree=spec.tree, results=tuple(results))


def _with_setup(result: CommandResult, setup: CommandResult | None) -> CommandResult:
    """Add a failed set-up's output to a red result, since it may be the cause."""
    if result.green or not setup or setup.green:
        return result
    output = f"Before this, the set-up {setup.summary}:\n{clip(setup.output, 4000)}\n\n{result.output}"
    return structs.replace(result, output=output, refusal=result.refusal or setup.refusal)


def _committable(project: Project, spec: JudgeSpec, written: Mapping[str, Change]) -> dict[str, Entry]:
    """Store in git the tracked files that the gate rewrote, and new ones that look generated. Returns their entries."""
    if not written:
        return {}
    git = project.git
    config = spec.settings.gate
    is_named, is_protected = (matcher(globs, project.prefix) for globs in (config.generated, config.protect))
    guard = content_guard(project, config)

    def looks_generated(path: str) -> bool:
        if kinds.is_lock_file(path) or _SNAPSHOT.search(path):
            return not kinds.is_by_product(git.top, path)
        folder = f"{spec.tree}:{PurePath(path).parent}".removesuffix(".")
        return kinds.is_source(path) and kinds.is_handmade(git.top, path) and bool(git.resolve(folder))

    paths = {
        path
        for path, change in written.items()
        if not (project.is_input(path) or is_protected(path) or change.submodule or path.endswith("/"))
        if not change.untracked or is_named(path) or looks_generated(path)
        if not guard(path, change.index)
    }
    gone = {path: ABSENT for path in paths if not is_file(git.top, path)}
    with suppress(GitError):
        if paths:
            tree = git.make_tree(spec.tree, gone, paths - gone.keys())
            return {path: change.new for path, change in git.diff(spec.tree, tree).items()}
    return {}
