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
    """The likely commands, for where nothing may be run."""
    return candidates.find(project).guess()[0]


def pin(gate: Gate, commands: dict[str, str], *, root: Path) -> None:
    """`root` holds the settings. A set-up that was found along with the commands is pinned with them."""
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
