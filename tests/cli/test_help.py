"""Help, completion, and the reference pages."""

import subprocess
from pathlib import Path

import pytest

from tests.harness import VRALPHY, script
from tests.helpers import long_case
from tests.reference import reference
from vralphy.cli import COMMANDS
from vralphy.journal.events import Event
from vralphy.settings.config import ENGINE_PARSERS, PARSERS

DOCS = Path(__file__).parents[2] / "docs/reference"


def test_the_command_reference_is_current_and_every_help_has_an_example():
    text = reference()
    assert text == (DOCS / "commands.md").read_text(), "run `make docs`"
    assert all(f"## vralphy {name}\n" in text for name in COMMANDS)
    assert all("Example" in section for section in text.split("\n## ")[1:])


def test_every_key_and_event_is_documented():
    keys, events = (DOCS / "configuration.md").read_text(), (DOCS / "scripting.md").read_text()
    assert [
        key for key in (*PARSERS, *(f"engines.NAME.{own}" for own in ENGINE_PARSERS)) if f"`{key}`" not in keys
    ] == []
    for kind in Event.__subclasses__():
        [row] = [line for line in events.split("\n") if line.startswith(f"| `{kind.__struct_config__.tag}`")]
        own = set(kind.__struct_fields__) - set(Event.__struct_fields__)
        assert [field for field in own if f"`{field}`" not in row] == []


@pytest.mark.parametrize(
    ("words", "expected"), [("res", "resume restore research"), long_case("build --max-c", "--max-cost")]
)
def test_completion_in_bash(repo, words, expected):
    script(repo.bin / "vralphy", f'exec {" ".join(VRALPHY)} "$@"')
    typed = f"COMP_WORDS=(vralphy {words}); COMP_CWORD={len(words.split())}"
    session = f'eval "$(vralphy completion bash)"; {typed}; _vralphy_completion vralphy; echo "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", session], env=repo.env, text=True).strip() == expected
