"""Finding the gate's commands where none are set, and writing them into the settings."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from vralphy.errors import BadFile, Stop
from vralphy.files import normalise, read_text
from vralphy.gate.gate import Gate
from vralphy.gate.types import GateReport, JudgeSpec
from vralphy.journal.events import Notice
from vralphy.project import config as configuration
from vralphy.project.choice import choose, left_out
from vralphy.project.detect import detect
from vralphy.project.guide import TEST_CURE, commands_in
from vralphy.project.layout import CONFIG, GUIDE, Project
from vralphy.workspace.state import Tip

TRIAL_TIMEOUT = 300.0  # a guessed command may be a watcher


def find(project: Project) -> dict[str, str]:
    return choose(detect(project))


def trial(gate: Gate, tip: Tip, guess: Mapping[str, str]) -> JudgeSpec:
    limited = replace(gate.config.gate, timeout=min(gate.config.gate.timeout, TRIAL_TIMEOUT))
    spec = gate.spec(tip.commit, tip.tree, tuple(guess.items()))
    return structs.replace(spec, settings=replace(gate.config, gate=limited), keep_going=True)


async def try_and_pin(gate: Gate, tip: Tip, guess: Mapping[str, str], *, root: Path) -> GateReport | None:
    """Try each guessed command, and pin those that run, if the tests are among them. `root` holds the settings.

    An empty project may be left without a gate, which gives None. Any other raises Stop.
    """
    report = await gate.run(trial(gate, tip, guess)) if "test" in guess else GateReport(tree=tip.tree)
    usable = {result.name: result for result in report.results if not (result.start_error or result.timed_out)}
    facts = detect(gate.project)
    if facts.is_empty and not ("test" in usable and usable["test"].green):
        return None
    if "test" not in guess:
        raise Stop(f"there is no gate, and {GUIDE} names no test command; {TEST_CURE}")
    if "test" not in usable:
        setup = f"run `{facts.setup}` if that installs it, or " if facts.setup else ""
        raise Stop(f"{report.results[-1].why_not}; {setup}{TEST_CURE}")
    for result in report.results:
        if result.name not in usable:
            gate.runner.emit(Notice("gate", f"left out of the gate: {result.why_not}"))
    pin(gate, {name: result.command for name, result in usable.items()}, root=root)
    return structs.replace(report, results=tuple(usable.values()))


def pin(gate: Gate, commands: dict[str, str], *, root: Path) -> None:
    configuration.pin(root, "gate", commands)
    gate.use_commands(commands)
    gate.runner.emit(Notice("gate", f"pinned in {CONFIG}: {_show(commands)}"))
    if rest := left_out(detect(gate.project), commands):
        gate.runner.emit(Notice("gate", f"left out of the gate: {rest}"))


def proposal(gate: Gate, old_guide: str, *, root: Path) -> str | None:
    """A note on the commands that the guide has gained. The gate stays as it is until the user accepts them."""
    known, now = commands_in(normalise(old_guide)), dict[str, str]()
    with suppress(BadFile):
        now = commands_in(read_text(root / GUIDE))
    new = {name: command for name, command in now.items() if command not in (known.get(name), gate.commands.get(name))}
    return f"the guide now proposes {_show(new)}; to accept, edit [gate] in {CONFIG}" if new else None


def _show(commands: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = `{command}`" for name, command in commands.items())
