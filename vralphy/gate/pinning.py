"""Writing a gate that vralphy has found into the project's settings."""

from collections.abc import Mapping
from pathlib import Path

from vralphy.discovery import candidates
from vralphy.gate.gate import Gate
from vralphy.journal.events import Notice
from vralphy.paths import CONFIG
from vralphy.project.layout import Project
from vralphy.settings import loading


def guess(project: Project) -> dict[str, str]:
    """Guess the gate's commands from the project's files, without running any of them."""
    return candidates.find(project).guess()[0]


def pin(gate: Gate, commands: dict[str, str], *, root: Path) -> None:
    """Use these commands, and write them to the config file under `root`, with any set-up that was found too."""
    changed = {name: command for name, command in commands.items() if command != gate.commands.get(name)}
    loading.pin(root, "gate", changed)
    gate.use_commands(commands)
    if threads := gate.take_found_threads():
        copies = {"copy": list(threads.copy)} if threads.copy else {}
        loading.pin(root, "threads", {"setup": threads.setup, **copies})
        changed["setup"] = threads.setup
    gate.runner.emit(Notice("gate", f"pinned in {CONFIG}: {show(changed)}"))


def show(commands: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = `{command}`" for name, command in commands.items())
