"""Choosing the gate by running its candidates, and adding to it later."""

import tomllib

import pytest

from tests.harness import CONFIG, GUIDE, PLAN
from tests.helpers import append, json_answer

pytestmark = pytest.mark.long
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): assert {}\n"
ALL = "python -m unittest"


def project(repo, files=None, ci=()):
    steps = "".join(f"      - run: {command}\n" for command in ci)
    workflow = {".github/workflows/ci.yml": f"on: pull_request\njobs:\n  a:\n    steps:\n{steps}"} if ci else {}
    tests = {"test_a.py": CASE.format(1), "test_b.py": CASE.format(1), ".gitignore": "__pycache__\n*.gen\n"}
    return repo.create(files=tests | workflow | (files or {}), gate={"test": None}, limits={"attempts": 1})


def pinned(repo, table="gate"):
    return tomllib.loads(repo.read(CONFIG))[table]


def test_the_command_with_the_most_tests_wins_over_a_guides_part_and_a_demo(repo):
    project(repo, {GUIDE: f"- Test: `{ALL} test_a`", "Makefile": "test:\n\t@echo a demo\n"}).run("build")
    assert (pinned(repo), repo.side_calls.count("gate:")) == ({"test": ALL}, 1)


def test_the_cis_checks_are_pinned_and_what_is_left_out_is_named(repo):
    ci = ["sh lint.sh", "sh red-lint.sh", "no-such-linter", f"{ALL} -v", "sh ci/test.sh", "make deploy"]
    files = {"lint.sh": "true", "red-lint.sh": "false", "ci/test.sh": "true", "Makefile": "docs:\n\ttrue\n"}
    text = project(repo, files, ci).run("init", "--no-ai").stdout
    assert pinned(repo) == {"lint": "sh lint.sh", "test": f"{ALL} -v && sh ci/test.sh"}
    rest = text.partition("steps of the CI: ")[2].partition("\n")[0]
    assert rest.split("; ") == [
        "`sh red-lint.sh` (it is red here on the untouched project)",
        "`no-such-linter` (it lacks a program or a package here)",
    ]


def test_the_engine_is_asked_once_and_its_set_up_is_measured_and_pinned(repo):
    files = {"test_a.py": "open('x.gen')\n" + CASE.format(1), "Makefile": "test:\n\tfalse\n", "lint.sh": "true"}
    project(repo, files).env["SCRIPTED"] += " gate"
    repo.engine(json_answer(setup="touch x.gen", lint="sh lint.sh", test="make deploy"))
    repo.run("build")
    assert (pinned(repo), pinned(repo, "threads")) == ({"lint": "sh lint.sh", "test": ALL}, {"setup": "touch x.gen"})
    assert repo.calls == ["gate:", "build:one"]


@pytest.mark.parametrize(
    ("files", "ci"),
    [
        ({"api/go.mod": "", "api/a.go": ""}, ()),
        (
            {"test_a.py": "", "test_b.py": "", "pyproject.toml": "[tool.poetry]", "Makefile": "test:\n\ttrue\n"},
            ["ctest"],
        ),
    ],
)
def test_a_part_is_never_pinned_and_the_user_can_name_the_whole(repo, files, ci):
    assert "--test" in project(repo, files, ci).run("build", code=1).stderr
    assert (repo.calls, "test =" in repo.read(CONFIG)) == ([], False)
    repo.engine(default="work")
    repo.run("do", "--test", "true", "one")
    assert pinned(repo)["test"] == "true"


def test_a_suite_that_a_task_adds_joins_the_gate(repo):
    project(repo, {PLAN: "- [ ] one\n- [ ] two\n"})
    second = f"mkdir web; {append('web/check_ui.py', CASE.format(1))}; echo true > lint.sh"
    guide = f"- Test: `{ALL} discover -s web -p 'check*'`\n- Lint: `sh lint.sh`"
    repo.engine(f"{second}; {append(GUIDE, guide)}; tick", "sed -i 's/assert 1/assert 0/' web/check_ui.py; tick")
    repo.run("build", code=4)
    assert pinned(repo) == {"lint": "sh lint.sh", "test": f"{ALL} && {ALL} discover -s web -p 'check*'"}
    assert ("[!] two" in repo.read(PLAN), repo.status) == (True, "")


def test_a_new_suite_that_is_red_is_mended_before_exit_0(repo):
    command = f"{ALL} discover -s web -p 'check*'"
    adds = f"mkdir web; {append('web/check_ui.py', CASE.format('open(__file__[:-11] + chr(120))'))}"
    project(repo).engine(f"{adds}; {append(GUIDE, f'- Test: `{command}`')}; tick", "touch web/x; tick 'Make this'")
    repo.run("build")
    assert (len(repo.calls), pinned(repo)["test"]) == (2, f"{ALL} && {command}")


def test_an_engine_cannot_shrink_the_gate_through_the_guide(repo):
    project(repo).engine(f"work; {append(GUIDE, f'- Test: `{ALL} test_a`')}; tick")
    repo.run("build")
    assert pinned(repo) == {"test": ALL}
