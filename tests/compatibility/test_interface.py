"""Every name that an earlier release made public is still there. New ones may appear."""

import json
import sys
from pathlib import Path

import pytest

from tests.compatibility import interface
from tests.harness import CONFIG
from tests.helpers import long_case

RECORDED = json.loads((Path(__file__).parent / "v1/interface.json").read_text())


def missing(recorded, found):
    return [f"{name}: {key}" for name, keys in recorded.items() for key in keys if key not in found.get(name, ())]


@pytest.mark.long
@pytest.mark.parametrize(
    "tour",
    [
        interface.a_night,
        long_case(interface.setting_up),
        long_case(interface.side_calls),
        long_case(interface.threads_and_workflows),
        long_case(interface.steering),
    ],
)
def test_json_keys(repo, tour):
    assert missing(RECORDED["json"][tour.__name__], interface.json_keys(repo, tour)) == []


@pytest.mark.long
def test_commands_and_flags(repo):
    found = {command: interface.flags(repo, command) for command in RECORDED["flags"]}
    assert missing(RECORDED["flags"], found) == []


def test_config_keys(repo):
    """An unknown key is an error, so a config that loads has none."""
    settings = RECORDED["config"] | {"engines.fake.command": ["stand-in"]}
    repo.create(files={CONFIG: "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())})
    assert "stand-in" in repo.run("build", "--dry-run").stdout


@pytest.mark.long
def test_template_variables(repo):
    """Every template of a project is checked for unknown names at the start, whether it is used or not."""
    templates = {
        name: "".join(f"{{{{ {variable} }}}}\n" for variable in variables)
        for name, variables in RECORDED["templates"].items()
    }
    templates["build.md"] += "{{ task.id }}|{{ task.title }}|{{ task.section }}|{{ task.text }}|${engine}\n"
    templates["build.md"] += "{{ specs[0].path }}|{{ specs[0].title }}|{{ specs[0].text }}\n"
    templates["fix.md"] += "{{ failure.reason }}|{{ failure.output }}\n"
    repo.create("## Now\n- [ ] T1: one\n", {f".vralphy/prompts/{name}": text for name, text in templates.items()})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert "T1|one|Now|- [ ] T1: one|fake\nspecs/app.md|App|# App" in repo.prompt(1)
    assert "src/one.txt:BUG" in repo.prompt(2).rpartition("|")[2]


def test_the_engine_protocol(repo):
    found = interface.engine_api(sys.executable, repo.env)
    assert [name for name in RECORDED["vralphy.engines"] if name not in found] == []
