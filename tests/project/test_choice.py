"""Choosing the gate from a project's files: the whole suite, or a question."""

import json
import re

import pytest

from tests.harness import GUIDE
from vralphy.errors import BadFile, Stop
from vralphy.project.choice import choose, left_out
from vralphy.project.detect import detect
from vralphy.project.guide import commands_in
from vralphy.project.layout import Project


def package(workspaces=None, **scripts):
    return json.dumps({"workspaces": workspaces, "scripts": {k.replace("_", ":"): v for k, v in scripts.items()}})


PYTHON = {"pyproject.toml": "[project]\n", "tests/test_a.py": "def test_a(): pass"}
UV = PYTHON | {"uv.lock": "", "pyproject.toml": "[dependency-groups]\ndev = ['pytest']"}
WEB = {"web/package.json": package(test="vitest run")}
BOTH = "uv run python -m pytest -q && (cd web && npm test)"
CRATES = {"Cargo.toml": "[package]\n[workspace]\nmembers = ['b']", "b/Cargo.toml": ""}
MEMBERS = {"libs/a/package.json": package(test="node --test"), "libs/b/package.json": package()}
EVERY = "npm run test --workspaces --if-present"
SPLIT = {"package.json": package(test="run-s test:*", test_unit="jest unit", test_api="jest api")}
MODULES = {"go.mod": "", "a.go": "", "b/go.mod": "", "b/b.go": "", "testdata/go.mod": "", "testdata/c.go": ""}


@pytest.fixture
def facts(repo):
    def of(files):
        repo.git("init", "-q")
        repo.write(files)
        return detect(Project.find(repo.root))

    return of


@pytest.mark.parametrize(
    ("files", "test"),
    [
        (CRATES, "cargo test --workspace"),
        ({"Cargo.toml": "", "b/Cargo.toml": "", "fuzz/Cargo.toml": ""}, "cargo test && (cd b && cargo test)"),
        (MODULES, "go test -v ./... && (cd b && go test -v ./...)"),
        (MODULES | {"go.work": "use (\n.\n// ./b\n)"}, "go test -v ./... && (cd b && GOWORK=off go test -v ./...)"),
        ({"go.work": "use ./b", "b/go.mod": ""}, "(cd b && go test -v ./...)"),
        (MEMBERS | {"package.json": package(["libs/*"])}, EVERY),
        (MEMBERS | {"package.json": package({"packages": ["libs/**/*"]}), "yarn.lock": ""}, EVERY),
        (MEMBERS | {"package.json": package(["libs/*"], test="jest")}, f"npm test && {EVERY}"),
        (MEMBERS | {"package.json": package(["libs/*"], test="turbo run test")}, "npm test"),
        (
            MEMBERS | {"package.json": "{}", "pnpm-workspace.yaml": "packages:\r\n  - 'libs/*'\r\n"},
            "pnpm -r --workspace-concurrency=1 run test",
        ),
        (SPLIT, "npm test"),
        (SPLIT | {"CLAUDE.md": "- Test: `npm test 2>&1 | tail -20`"}, "npm test"),
        (SPLIT | {"CLAUDE.md": "- Test: `npm test || true`"}, "npm test"),
        (UV | {"Makefile": "include mk/*.mk\n", "mk/t.mk": "test:\n\tpytest\n\tbats cli\n"}, "make test"),
        (
            {"uv.lock": "", "tests/__init__.py": "", "tests/test_a.py": "unittest", "tests/more/test_b.py": ""},
            "uv run python -m unittest && uv run python -m unittest discover -s tests/more",
        ),
        ({"package.json": package(test_unit="jest", test_watch="jest --watch")}, "npm run test:unit"),
        ({"package.json": package(test="jest"), "pyproject.toml": ""}, "npm test"),
        (UV | WEB, BOTH),
        (UV | WEB | {"Makefile": "test:\n\tuv run pytest\n"}, BOTH),
        (UV | WEB | {"Makefile": "P = pytest\ntest: js\n\t@$(P) tests\njs:\n\tcd web && npm test\n"}, "make test"),
        (UV | WEB | {"justfile": "test *a:\r\n  pytest {{a}}\r\n  npm --prefix web test\r\n"}, "just test"),
        (UV | {"Makefile": "test:\n\tpytest\n\tbats cli\n"}, "make test"),
        (UV | {"Makefile": "check:\n\truff check\n"}, "uv run python -m pytest -q"),
        (PYTHON | {"tox.ini": "[testenv]\ncommands = pytest"}, "tox -e py"),
        (PYTHON | {"pyproject.toml": "[tool.hatch.envs.default.scripts]\ntest = 'pytest'"}, "hatch run test"),
        (PYTHON | {"hatch.toml": "[envs.hatch-test]"}, "hatch test"),
        (PYTHON | {"noxfile.py": "def tests(session): ..."}, "nox -s tests"),
        (PYTHON | {"uv.lock": ""}, "uv run --with pytest python -m pytest -q"),
        (UV | {"AGENTS.md": "Run `uv run pytest -x`, or `uv run pytest -k word`."}, "uv run pytest -x"),
        (UV | {"AGENTS.md": "- Tests: `tests`"}, "uv run python -m pytest -q"),
        (SPLIT | {"AGENTS.md": "- Test: `npm run test:unit`\n- Everything: `npm test`"}, "npm test"),
        (WEB | {"CLAUDE.md": "```sh\ncd web\nnpm test\n```"}, "cd web && npm test"),
        (UV | WEB | {GUIDE: "- Test: `sh ci.sh`", "ci.sh": "(cd web; npx vitest run)\npytest"}, "sh ci.sh"),
    ],
)
def test_the_whole_suite(facts, files, test):
    found = facts(files)
    assert choose(found)["test"] == test
    assert choose(facts({GUIDE: found.guide(choose(found))})) == choose(found)


@pytest.mark.parametrize(
    ("files", "candidate"),
    [
        (CRATES | {GUIDE: "- Test: `cargo test`"}, "cargo test --workspace"),
        (SPLIT | {GUIDE: "- Test: `npm run test:unit`"}, "npm test"),
        (SPLIT | {"AGENTS.md": "- Test: `npm run test:unit`"}, "npm test"),
        (UV | WEB | {GUIDE: "- Test: `uv run pytest`"}, BOTH),
        (UV | {GUIDE: "- Test: `pytest -m 'not slow'`"}, "uv run python -m pytest -q"),
        (UV | {"tests/unit/test_b.py": "", GUIDE: "- Test: `pytest -q tests/unit`"}, "uv run python -m pytest -q"),
        (MODULES | {GUIDE: "- Test: `go test ./...`"}, "go test -v ./... && (cd b && go test -v ./...)"),
        ({"go.mod": "", GUIDE: "- Test: `go test`"}, "go test -v ./..."),
        (MEMBERS | {"package.json": package(["libs/*"], test="jest"), GUIDE: "`npm test`"}, f"npm test && {EVERY}"),
        ({"package.json": package(test_unit="jest", test_e2e="cypress run")}, "npm run test:e2e"),
        ({"package.json": package(test="jest --watchAll")}, "npm test -- --watchAll=false"),
        ({"Makefile": "test-unit:\n\t./a\ntest-api:\n\t./b\n"}, "make test-unit && make test-api"),
        (UV | {"Makefile": "test:\n\t./run-all\n"}, "make test"),
        (UV | {"AGENTS.md": "After a change to the parser, run `./tools/test-parser`."}, "uv run python -m pytest -q"),
    ],
)
def test_a_part_is_a_question(facts, files, candidate):
    with pytest.raises(Stop, match=rf"could be .*`{re.escape(candidate)}`.*\[gate\]"):
        choose(facts(files))


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        ({}, "pip install -e . pytest"),
        ({"pyproject.toml": "[project.optional-dependencies]\nd = ['x']\nqa = ['pytest']"}, "pip install -e '.[qa]'"),
        ({"pyproject.toml": "[project]\n[dependency-groups]\ndev = ['pytest']"}, "pip install -e . --group dev"),
        ({"setup.py": "setup(extras_require={'test': ['pytest']})"}, "pip install -e '.[test]'"),
        ({"setup.cfg": "[options.extras_require]\ntest =\n  pytest\n"}, "pip install -e '.[test]'"),
        ({"requirements/dev.txt": "pytest", "requirements/docs.txt": ""}, "pip install -r requirements/dev.txt -e ."),
        ({"uv.lock": "", "pyproject.toml": "[dependency-groups]\nqa = ['pytest']"}, "uv sync --group qa"),
        ({"uv.lock": "", "pyproject.toml": "[project.optional-dependencies]\nt = ['pytest']"}, "uv sync --extra t"),
        ({"pyproject.toml": "[tool.poetry.group.t]\noptional = true\ndependencies.pytest = '*'"}, "install --with t"),
    ],
)
def test_the_install_command_brings_pytest(facts, files, setup):
    assert facts(PYTHON | files).setup.endswith(setup)


def test_the_type_check_joins_the_lint_and_the_rest_is_named(facts):
    scripts = package(test="jest", pretest="x", lint="eslint .", typecheck="tsc", test_e2e="cypress run", dev="vite")
    found = facts({"package.json": scripts, "examples/a/package.json": "{{"})
    assert choose(found) == {"lint": "npm run lint && npm run typecheck", "test": "npm test"}
    assert left_out(found, choose(found)) == "dev, test:e2e (package.json); examples/ (other manifests)"


def test_other_environments_are_named(facts):
    hatch = "[envs.default.scripts]\ntest = 'pytest'\n[envs.docs.scripts]\nbuild = 'mkdocs'"
    found = facts(PYTHON | {"hatch.toml": hatch, "tox.ini": "[testenv:style]\r\n"})
    assert left_out(found, choose(found)) == "docs:build (hatch); style (tox)"


def test_a_long_command_is_wrapped_in_the_guide_and_read_back(facts):
    found = facts({f"service-{n}/{name}": "" for n in range(5) for name in ("go.mod", "a.go")})
    text = found.guide(choose(found))
    assert max(map(len, text.split("\n"))) <= 80
    assert commands_in(text) == choose(found)


@pytest.mark.parametrize("name", ["package.json", "pyproject.toml", "Cargo.toml"])
def test_a_broken_manifest_is_named_with_its_line(facts, name):
    with pytest.raises(BadFile, match=f"{name}:2: is not valid"):
        facts({name: "\n}\n"})


def test_scripts_that_call_each_other_end(facts):
    assert choose(facts({"package.json": package(test="make test"), "Makefile": "test:\n\tnpm test\n"}))["test"]


@pytest.mark.parametrize(
    "part",
    [
        "uv run python -m unittest --failfast tests.test_a",
        "uv run python -m unittest discover -p test_a.py",
        "uv run python -m unittest && cd web && npm test -- --test-name-pattern=foo",
    ],
)
def test_a_note_that_filters_the_tests_is_not_pinned(facts, part):
    files = {"uv.lock": "", "tests/__init__.py": "", "tests/test_a.py": "unittest", "tests/test_b.py": ""}
    files |= {"web/package.json": package(test="node --test")} if "web" in part else {}
    with pytest.raises(BadFile, match="may not run all"):
        choose(facts(files | {"AGENTS.md": f"- Test: `{part}`"}))
