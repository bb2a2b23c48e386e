"""`init`, and finding the gate in a project."""

import json
import tomllib

import pytest

from tests.harness import CONFIG, GUIDE, PLAN, script
from tests.helpers import long_case

UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
PACKAGE = json.dumps({"scripts": {"test": "jest", "lint": "eslint .", "dev": "vite"}})


def start(repo, files):
    repo.git("init", "-q")
    repo.write(files)
    repo.commit("Start")
    return repo


@pytest.mark.long
def test_init_scaffolds_tries_and_pins(repo):
    start(repo, {"tests/test_a.py": UNITTEST, "AGENTS.md": "mine"})
    ran = repo.run("init", "--no-ai")
    assert 'test = "python -m unittest discover -s tests"' in repo.read(CONFIG)
    assert "green, 1 test" in ran.stdout
    assert "Next: write a spec" in ran.stdout
    assert all(map(repo.has, ("specs", PLAN, GUIDE)))
    assert not repo.has(".vralphy/prompts")
    assert (repo.read("AGENTS.md"), repo.subjects) == ("mine", [])
    assert repo.run("status", "--json").json["planned"] is False


@pytest.mark.long
def test_a_second_run_overwrites_nothing_and_force_saves(repo):
    start(repo, {"test_a.py": UNITTEST}).run("init", "--no-ai")
    mine = {GUIDE: "guide\n", CONFIG: '[gate]\ntest = "true"\n', PLAN: "- [ ] a\n"}
    repo.write(mine)
    repo.run("init")
    assert {name: repo.read(name) for name in mine} == mine
    repo.run("init", "--force", "--no-ai")
    assert ("unittest" in repo.read(CONFIG), repo.read(PLAN)) == (True, mine[PLAN])
    repo.restore(GUIDE)
    assert {name: repo.read(name) for name in mine} == mine


@pytest.mark.long
def test_the_engine_writes_the_guide_and_nothing_else(repo):
    start(repo, {"package.json": PACKAGE, "a.js": "", "t.sh": "true", ".github/workflows/ci.yml": ""})
    repo.write({"../home/.config/vralphy/config.toml": 'engine = "fake"\n[engines.fake]\ncommand = ["stand-in"]'})
    repo.engine(f"seq 61 > {GUIDE}", f"echo '- Test: `sh t.sh`' > {GUIDE}; rm a.js")
    assert repo.run("init", "--json").json["code"] == 0
    assert repo.calls == ["init:", "init:"]
    for fact in ("Node, with npm", "dev = vite", ".github/workflows/ci.yml"):
        assert fact in repo.prompt(1)
    assert "has 61 lines" in repo.prompt(2)
    assert 'test = "sh t.sh"' in repo.read(CONFIG)
    assert repo.has("a.js")


@pytest.mark.long
@pytest.mark.parametrize(("installed", "cause"), [(False, "not installed"), (True, "broken")])
def test_a_missing_or_failing_engine_is_said_and_detection_steps_in(repo, installed, cause):
    start(repo, {"test_a.py": UNITTEST})
    if installed:
        script(repo.bin / "claude", "echo broken >&2; exit 1")
    ran = repo.run("init")
    assert "written from what was detected" in ran.stdout
    assert cause in ran.stdout
    assert "- Test: `python -m unittest`" in repo.read(GUIDE)


@pytest.mark.parametrize(
    ("files", "test"),
    [
        ({"pyproject.toml": "", "uv.lock": ""}, "uv run python -m pytest -q"),
        long_case({"pyproject.toml": "[tool.poetry]"}, "poetry run python -m pytest -q"),
        long_case({"setup.py": "", ".venv/bin/activate": ""}, ".venv/bin/python -m pytest -q"),
        long_case({"package.json": "\ufeff" + PACKAGE}, "npm test"),
        long_case({"package.json": PACKAGE, "pnpm-lock.yaml": ""}, "pnpm test"),
        long_case({"package.json": PACKAGE, "yarn.lock": ""}, "yarn test"),
        long_case({"package.json": PACKAGE, "bun.lock": ""}, "bun run test"),
        long_case({"go.mod": ""}, "go test -v ./..."),
        long_case({"Cargo.toml": ""}, "cargo test"),
        long_case({"pom.xml": ""}, "mvn -B test"),
        long_case({"build.gradle.kts": "", "gradlew": ""}, "./gradlew test"),
        long_case({"Makefile": "check:\n\tno-such-tool\n"}, "make check"),
    ],
)
def test_detection_names_what_is_missing_and_pins_nothing(repo, files, test):
    ran = start(repo, files | {"main.c": ""}).run("init", "--no-ai")
    assert f"- Test: `{test}`" in repo.read(GUIDE)
    assert f"the test command `{test}` cannot start" in ran.stdout
    assert "test =" not in repo.read(CONFIG)


@pytest.mark.long
def test_a_missing_package_is_named(repo):
    start(repo, {"requirements.txt": "leftpad", "test_a.py": "import leftpad\ndef test_a(): pass"})
    repo.env["PIP_NO_INDEX"] = "1"
    assert "missing: leftpad; `python -m pip install -r requirements.txt pytest`" in repo.run("init", "--no-ai").stdout


@pytest.mark.long
def test_init_in_an_empty_repository_and_outside_one(repo):
    assert "git init" in repo.run("init", code=1).stderr
    repo.git("init", "-q")
    assert "first task will supply the gate" in repo.run("init", "--no-ai").stdout


@pytest.mark.long
def test_init_in_a_package_of_a_monorepo(repo):
    start(repo, {"apps/a/setup.py": "", "apps/a/test_a.py": UNITTEST, "apps/a/src/x.py": ""})
    repo.run("init", "--no-ai", cwd=repo.root / "apps/a/src")
    assert (repo.has(f"apps/a/{CONFIG}"), repo.has(".vralphy")) == (True, False)


@pytest.mark.long
def test_a_guessed_watcher_is_tried_once_and_not_pinned(repo):
    repo.create(gate={"test": None, "timeout": "0.3s"}, files={GUIDE: "- Test: `sleep 600`", "a.py": ""})
    assert "timed out" in repo.run("build", code=1).stderr
    assert "test =" not in repo.read(CONFIG)


@pytest.mark.long
def test_init_finds_what_worktrees_need(repo):
    repo.git("init", "-q")
    repo.write({"package.json": "{}", ".env": "", ".env.example": ""})
    script(repo.bin / "npm", "true")
    repo.run("init", "--no-ai", "--test", "true")
    assert tomllib.loads(repo.read(CONFIG))["threads"] == {"setup": "npm install", "copy": [".env"]}


@pytest.mark.long
def test_an_empty_project_costs_no_engine_call(repo):
    start(repo, {"README.md": "# Idea\n"})
    repo.pose_as("claude")
    assert "first task will supply the gate" in repo.run("init").stdout
    assert repo.calls == []


@pytest.mark.long
def test_root_notes_supply_the_gate(repo):
    notes = "\ufeff# Agents\r\n* Tests: `make unit`\r\n* Typecheck: `make mypy`\r\n* Types: `lib/types`\r\n"
    makefile = "unit mypy lint docs:\n\ttrue\n"
    ran = start(repo, {"CLAUDE.md": notes, "Makefile": makefile, "lib/types/a.c": ""}).run("init", "--no-ai")
    assert tomllib.loads(repo.read(CONFIG))["gate"] == {"lint": "make mypy && make lint", "test": "make unit"}
    assert "docs" not in ran.stdout


@pytest.mark.long
def test_a_models_guide_is_kept_from_the_projects_markdown_linter(repo):
    start(repo, {".prettierrc": "{}", "a.js": "", "t.sh": "true"})
    repo.write({"../home/.config/vralphy/config.toml": 'engine = "fake"\n[engines.fake]\ncommand = ["stand-in"]'})
    repo.engine(f"echo '* Test: `sh t.sh`' > {GUIDE}")
    repo.run("init")
    assert ("prettier-ignore-start" in repo.read(GUIDE), 'test = "sh t.sh"' in repo.read(CONFIG)) == (True, True)
    repo.write({PLAN: "- [ ] one\n"})
    prompt = repo.run("build", "--dry-run").stdout
    assert ("* Test: `sh t.sh`" in prompt, "prettier" in prompt) == (True, False)
