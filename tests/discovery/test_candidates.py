"""The candidates for the gate, as a project's files give them."""

import json

import pytest

from tests.harness import GUIDE
from vralphy.discovery import candidates
from vralphy.errors import BadFile
from vralphy.project.layout import Project


def package(workspaces=None, **scripts):
    return json.dumps({"workspaces": workspaces, "scripts": {k.replace("_", ":"): v for k, v in scripts.items()}})


PYTHON = {"pyproject.toml": "[project]\n", "tests/test_a.py": "def test_a(): pass"}
UV = PYTHON | {"uv.lock": "", "pyproject.toml": "[dependency-groups]\ndev = ['pytest']"}
WEB = {"web/package.json": package(test="vitest run")}
CRATES = {"Cargo.toml": "[package]\n[workspace]\nmembers = ['b']", "b/Cargo.toml": ""}
MEMBERS = {"libs/a/package.json": package(test="node --test"), "libs/b/package.json": package()}
EVERY = "npm run test --workspaces --if-present"
SPLIT = {"package.json": package(test="run-s test:*", test_unit="jest unit", test_api="jest api")}
MODULES = {"go.mod": "", "a.go": "", "b/go.mod": "", "b/b.go": "", "testdata/go.mod": "", "testdata/c.go": ""}


@pytest.fixture
def find(repo):
    def of(files):
        repo.git("init", "-q")
        repo.write(files)
        return candidates.find(Project.find(repo.root))

    return of


@pytest.mark.parametrize(
    ("files", "tests"),
    [
        (CRATES, ["cargo test --workspace"]),
        ({"Cargo.toml": "", "b/Cargo.toml": "", "fuzz/Cargo.toml": ""}, ["cargo test", "(cd b && cargo test)"]),
        (MODULES | {"go.work": "use (\n.\n// ./b\n)"}, ["go test -v ./...", "(cd b && GOWORK=off go test -v ./...)"]),
        (MEMBERS | {"package.json": package(["libs/*"])}, [EVERY]),
        (MEMBERS | {"package.json": package(["libs/*"], test="jest")}, ["npm test", EVERY]),
        (
            MEMBERS | {"package.json": "{}", "pnpm-workspace.yaml": "packages:\r\n  - 'libs/*'\r\n"},
            ["pnpm -r --workspace-concurrency=1 run test"],
        ),
        (SPLIT | {"CLAUDE.md": "- Test: `npm test 2>&1 | tail -20`"}, ["npm test"]),
        (SPLIT | {"AGENTS.md": "- Test: `npm run test:unit`"}, ["npm run test:unit", "npm test"]),
        ({"package.json": package(test_unit="jest", test_watch="jest --watch")}, ["npm run test:unit"]),
        ({"package.json": package(test="jest --watchAll")}, ["npm test -- --watchAll=false"]),
        (UV | WEB, ["uv run python -m pytest -q", "(cd web && npm test)"]),
        (
            UV | {"Makefile": "include mk/*.mk\n", "mk/t.mk": "test:\n\tpytest\n"},
            ["uv run python -m pytest -q", "make test"],
        ),
        ({"justfile": "test *a:\r\n  pytest {{a}}\r\n"}, ["just test"]),
        (PYTHON | {"uv.lock": ""}, ["uv run --with pytest python -m pytest -q"]),
        (UV | {"AGENTS.md": "- Tests: `tests`"}, ["uv run python -m pytest -q"]),
        (WEB | {"CLAUDE.md": "```sh\ncd web\nnpm test\n```"}, ["cd web && npm test", "(cd web && npm test)"]),
    ],
)
def test_the_test_commands(find, files, tests):
    assert [option.command for option in find(files).of("test")] == tests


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
def test_the_install_command_brings_pytest(find, files, setup):
    assert find(PYTHON | files).facts.setup.endswith(setup)


def test_a_long_command_is_wrapped_in_the_guide_and_read_back(find):
    found = find({f"service-{n}/{name}": "" for n in range(5) for name in ("go.mod", "a.go")})
    text = found.facts.guide(found.guess()[0])
    assert max(map(len, text.split("\n"))) <= 80
    assert find({GUIDE: text}).guess() == found.guess()


@pytest.mark.parametrize("name", ["package.json", "pyproject.toml", "Cargo.toml"])
def test_a_broken_manifest_is_named_with_its_line(find, name):
    with pytest.raises(BadFile, match=f"{name}:2: is not valid"):
        find({name: "\n}\n"})


WORKFLOW = """\
on: [push, pull_request]
env: {FORCE_COLOR: 1}
jobs:
  test:
    runs-on: ${{ matrix.os }}
    strategy: {matrix: {os: [ubuntu-latest, windows-latest], python: ["3.9"], part: [api, web]}}
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get install libfoo
      - run: |
          pip install -r requirements.txt
          # all of it
          pytest \\
            tests/${{ matrix.part }}
      - run: tox -e py${{ matrix.python }}
      - run: uv run --python "${{ matrix.python }}" pytest docs
      - run: python${{ matrix.python }} -m unittest
      - {run: "pytest tests/live", env: {KEY: "${{ secrets.KEY }}"}}
      - {run: "pytest --windows", if: "runner.os == 'Windows'"}
      - {run: "npm test", working-directory: web, env: {TZ: UTC}}
      - {name: Run the tests, run: ./ci/all.sh}
      - run: npm test && npm publish
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: pre-commit/action@v3
      - run: test -z "$(gofmt -l .)"
      - run: ruff format .
  deploy: {runs-on: ubuntu-latest, steps: [{run: make test-production}]}
  smoke: {runs-on: ubuntu-latest, environment: live, steps: [{run: make test-live}]}
  more: {uses: ./.github/workflows/called.yml}
"""


@pytest.mark.parametrize("form", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_what_github_actions_runs_on_a_pull_request(find, form):
    job = "jobs: {a: {steps: [{run: %s}]}}"
    found = find(
        {
            ".github/workflows/ci.yml": form(WORKFLOW),
            ".github/workflows/called.yml": "on: workflow_call\n" + job % "mypy",
            ".github/workflows/tags.yml": "on: {push: {tags: ['v*']}}\n" + job % "make test-tag",
            ".github/workflows/broken.yml": "on: [",
        }
    )
    assert [(option.role, option.command) for option in found.options] == [
        ("lint", 'test -z "$(gofmt -l .)"'),
        ("lint", "mypy"),
        ("test", "pytest tests/api"),
        ("test", "pytest tests/web"),
        ("test", 'uv run --python "3" pytest docs'),
        ("test", "python3 -m unittest"),
        ("test", "(cd web && export TZ=UTC && npm test)"),
        ("test", "./ci/all.sh"),
    ]
    assert [step.command for step in found.ci_steps if step.obstacle] == [
        "tox -e py${{ matrix.python }}",
        "pytest tests/live",
        "npm test && npm publish",
        "pre-commit/action",
        "ruff format .",
        "make test-production",
        "make test-live",
    ]
    assert found.setups[1].command == "python3 -m venv .venv && . .venv/bin/activate && pip install -r requirements.txt"


def test_a_step_whose_name_says_nothing_is_judged_by_its_script(find):
    scripts = '{"scripts": {"test": "node --test", "check": "eslint . && prettier --check .", "docs": "typedoc"}}'
    steps = "[{run: npm test}, {run: npm run check}, {run: npm run docs}]"
    found = find({"package.json": scripts, ".github/workflows/ci.yml": f"on: push\njobs: {{a: {{steps: {steps}}}}}"})
    assert [(step.role, step.command) for step in found.ci_steps] == [("test", "npm test"), ("lint", "npm run check")]


def test_what_gitlab_runs_on_a_merge_request(find):
    pipeline = """\
.base: {before_script: [npm ci], stage: test}
unit: {extends: .base, script: [npm test, !reference [.x, y]]}
style: {script: npm run lint, rules: [{if: '$CI_PIPELINE_SOURCE == "merge_request_event"'}]}
nightly: {script: [npm run test:slow], only: [schedules]}
ship: {stage: deploy, script: [npm run test:smoke]}
"""
    assert [option.command for option in find({".gitlab-ci.yml": pipeline}).options] == ["npm run lint", "npm test"]


@pytest.mark.parametrize(
    "steps",
    [
        "{run: ./scripts/deploy.sh test}",
        "{name: Deploy to staging, run: ./go.sh test}",
        "{run: ./gradlew test publishToSonatype}",
        """{run: make test, if: "github.event_name != 'pull_request'"}""",
        "{run: npm run test:live}",
        "{uses: cloud/login@v1, with: {key: '${{ secrets.KEY }}'}}, {run: make test}",
    ],
)
def test_a_step_that_may_deploy_is_no_candidate(find, steps):
    workflow = f"on: pull_request\njobs: {{login-tests: {{steps: [{{run: pytest}}, {steps}]}}}}"
    found = find({".github/workflows/ci.yml": workflow, "package.json": package(test_live="serverless deploy")})
    assert [option.command for option in found.options] == ["pytest"]
