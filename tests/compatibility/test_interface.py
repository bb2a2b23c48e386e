"""Every name that an earlier release made public is still there. New ones may appear."""

import json
import sys
from pathlib import Path

import pytest

from tests.compatibility import interface
from tests.compatibility.record import RELEASES
from tests.harness import CONFIG
from tests.helpers import long_case

RECORDED = {name: json.loads((Path(__file__).parent / name / "interface.json").read_text()) for name in RELEASES}
each_release = pytest.mark.parametrize("recorded", RECORDED.values(), ids=RECORDED)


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
        long_case(interface.unreliable_tests),
    ],
)
def test_json_keys(repo, tour):
    found = interface.json_keys(repo, tour)
    # A release was recorded with the tours that there were at its time.
    releases = [name for name, recorded in RECORDED.items() if tour.__name__ in recorded["json"]]
    assert releases
    for release in releases:
        assert missing(RECORDED[release]["json"][tour.__name__], found) == [], release


@pytest.mark.long
def test_commands_and_flags(repo):
    commands = {command for recorded in RECORDED.values() for command in recorded["flags"]}
    found = {command: interface.flags(repo, command) for command in commands}
    for release, recorded in RECORDED.items():
        assert missing(recorded["flags"], found) == [], release


@each_release
def test_config_keys(repo, recorded):
    """An unknown key is an error, so a config that loads has none."""
    settings = recorded["config"] | {"engines.fake.command": ["stand-in"]}
    repo.create(files={CONFIG: "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())})
    assert "stand-in" in repo.run("build", "--dry-run").stdout


@pytest.mark.long
@each_release
def test_template_variables(repo, recorded):
    """Every template of a project is checked for unknown names at the start, whether it is used or not."""
    templates = {
        name: "".join(f"{{{{ {variable} }}}}\n" for variable in variables)
        for name, variables in recorded["templates"].items()
    }
    templates["build.md"] += "{{ task.id }}|{{ task.title }}|{{ task.section }}|{{ task.text }}|${engine}\n"
    templates["build.md"] += "{{ specs[0].path }}|{{ specs[0].title }}|{{ specs[0].text }}\n"
    templates["fix.md"] += "{{ failure.reason }}|{{ failure.output }}\n"
    repo.create("## Now\n- [ ] T1: one\n", {f".vralphy/prompts/{name}": text for name, text in templates.items()})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert "T1|one|Now|- [ ] T1: one|fake\nspecs/app.md|App|# App" in repo.prompt(1)
    assert "src/one.txt:BUG" in repo.prompt(2).rpartition("|")[2]


@each_release
def test_the_engine_protocol(repo, recorded):
    found = interface.engine_api(sys.executable, repo.env)
    assert [name for name in recorded["vralphy.engines"] if name not in found] == []
