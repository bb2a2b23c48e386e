"""Running scenarios: each in a clean checkout, in the sandbox, with a free port and a folder for its evidence."""

import shutil
import socket
from dataclasses import replace

from msgspec import structs

from vralphy import browser
from vralphy.files import delete
from vralphy.gate.clean import CleanCheckout
from vralphy.gate.gate import Gate
from vralphy.gate.types import CommandResult
from vralphy.journal.events import Criterion, Event, Notice, ScenarioEnded, ScenarioResult
from vralphy.journal.recorder import Recorder
from vralphy.paths import DECISIONS, PLANNED, PLAYBOOK
from vralphy.scenarios.evidence import Evidence
from vralphy.scenarios.store import KeptCriterion, Scenario, ScenarioStore
from vralphy.text import clip

_MAX_OUTPUT = 6000
# An engine chose the script's name, so it is passed in a variable, where the shell does not parse it.
# Going through the shell also lets a script without a `#!` line run.
_COMMAND = '"$VRALPHY_SCENARIOS/$VRALPHY_SCENARIO"'


class ScenarioRunner:
    def __init__(self, gate: Gate, recorder: Recorder) -> None:
        self._gate = gate
        self._recorder = recorder
        self._project = gate.project
        self.store = ScenarioStore(gate.project)
        self._evidence = Evidence(gate.project.git.state, recorder.run)
        # By criterion id and scenario: the commit that the scenario last ran on, and its result.
        self._results: dict[tuple[str, Scenario], tuple[str, ScenarioResult]] = {}

    async def try_on_tip(self, kept: KeptCriterion, commit: str) -> Criterion:
        """Run a criterion's scenarios, and note in the store whether one has failed."""
        results = await self.results(kept, commit)
        holds = all(result.passed for result in results)
        kept.has_failed = not holds
        kept.tried_on = commit
        self.store.update(kept)
        return Criterion(criterion=kept.text, met=holds, spec=kept.spec, id=kept.id, scenarios=results)

    async def results(self, kept: KeptCriterion, commit: str) -> list[ScenarioResult]:
        """Return a result for each of the criterion's scenarios. Its last result is reused if the code is the same."""
        results = []
        for scenario in kept.scenarios:
            key = kept.id, structs.replace(scenario, decisions="")
            known = self._results.get(key)
            if not known or self.differ(known[0], commit):
                result = await self._run_with_retry(kept, scenario, commit)
                known = commit, result
                self._results[key] = known
            results.append(known[1])
        return results

    def differ(self, old: str, new: str) -> bool:
        """Whether two commits differ in anything but the plan, playbook and other records that a run keeps changing."""
        project = self._project
        if not project.git.resolve(f"{old}^{{commit}}"):
            return True
        records = {project.plan_path, *(project.prefix + name for name in (PLANNED, PLAYBOOK, DECISIONS))}
        return not records.issuperset(project.git.diff(old, new))

    async def _run_with_retry(self, kept: KeptCriterion, scenario: Scenario, commit: str) -> ScenarioResult:
        result = await self._run(kept, scenario, commit)
        if not result.passed:
            result = await self._run(kept, scenario, commit)
            if result.passed:
                self._recorder.notice("flaky", f"the scenario {scenario.name} failed, and then passed on the same code")
        self._recorder.emit(ScenarioEnded(criterion=kept.text, result=result))
        return result

    async def _run(self, kept: KeptCriterion, scenario: Scenario, commit: str) -> ScenarioResult:
        async with self._gate.scenario_checkout(commit) as checkout:
            folder = checkout.checkout.tools / "scenario"
            delete(folder)
            try:
                shutil.copytree(self.store.file_of(kept, scenario).parent, folder / "files")
                (folder / "evidence").mkdir()
                variables = {
                    **browser.variables(),
                    "VRALPHY_SCENARIO": scenario.name,
                    "VRALPHY_SCENARIOS": str(folder / "files"),
                    "VRALPHY_EVIDENCE": str(folder / "evidence"),
                    "PORT": str(free_port()),
                }
                ended = await self._execute(checkout, variables)
                evidence = [] if folder.is_symlink() else self._evidence.keep(folder / "evidence")
            finally:
                delete(folder)
        output = "\n".join(filter(None, (ended.output, ended.refusal)))
        return ScenarioResult(
            name=scenario.name,
            passed=ended.green,
            status=ended.status,
            seconds=ended.seconds,
            output=clip(output.replace(f"{folder}/files/", ""), _MAX_OUTPUT),
            evidence=evidence,
        )

    async def _execute(self, checkout: CleanCheckout, variables: dict[str, str]) -> CommandResult:
        def emit_notices(event: Event) -> None:
            if isinstance(event, Notice):
                self._recorder.notice(event.kind, event.text.replace(_COMMAND, "a scenario"))

        config = self._gate.config
        limits = replace(config.gate, timeout=config.limits.scenario, retries=0)
        runner = replace(self._gate.runner, config=limits, emit=emit_notices)
        return await runner.run_with_retries(checkout.project, "scenario", _COMMAND, env=variables)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
