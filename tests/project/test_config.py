"""Configuration files, variables and flags."""

import pytest

from tests.harness import CONFIG
from tests.helpers import long_case


def argv(repo, *args, **env):
    return " ".join(repo.run("build", "--dry-run", "--json", *args, env=env).json["argv"])


@pytest.mark.long
def test_precedence(repo):
    repo.create(engine="claude")
    assert "--model opus" in argv(repo)
    repo.write({"../home/.config/vralphy/config.toml": '\ufeffmodel = "user"\r\n'})
    assert "--model user" in argv(repo)
    repo.configure(engine="claude", model="project")
    assert "--model project" in argv(repo)
    assert "--model variable" in argv(repo, VRALPHY_MODEL="variable")
    assert "--model flag" in argv(repo, "--model", "flag", VRALPHY_MODEL="variable")
    assert "project" not in argv(repo, "--engine", "codex")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\n[gate]\ntset = "x"', ":3: gate.tset: unknown key; did you mean gate.test?"),
        long_case("[gate]\npush = true", ":2: gate.push: unknown key; did you mean push?"),
        long_case('[limits]\nattempts = "3"', ":2: limits.attempts: expected a whole number"),
        long_case("limits.time = 12", ":1: limits.time: '12' is not a duration"),
        long_case('push = "yes"', ":1: push: expected true or false"),
        long_case('[engines.x]\ncommand = "a b"', ":2: engines.x.command: expected a list"),
        long_case("[engines.x]\ncommand = []", ":2: engines.x.command: expected the program"),
        long_case('gate = "make"', ":1: gate: expected a [gate] table"),
        long_case("\n[Gate]", ":2: Gate: unknown key"),
        long_case("\nengine = claude", ":2: is not valid TOML"),
    ],
)
def test_a_bad_config_names_file_line_and_key(repo, text, message):
    repo.create().write({CONFIG: text})
    assert CONFIG + message in repo.run("build", code=1).stderr


@pytest.mark.long
def test_bad_flags_are_usage_errors_and_bad_variables_are_named(repo):
    assert "write 90s" in repo.create().run("build", "--max-time", "soon", code=2).stderr
    assert "VRALPHY_PUSH" in repo.run("build", env={"VRALPHY_PUSH": "maybe"}, code=1).stderr


@pytest.mark.long
def test_a_project_without_config_works(repo):
    repo.create(files={".vralphy/AGENTS.md": "- Test: `true`"}).pose_as("codex")
    repo.git("rm", "-q", CONFIG)
    repo.commit("No config")
    repo.run("build")
    assert (repo.read(CONFIG), repo.status) == ('[gate]\ntest = "true"\n', "")
