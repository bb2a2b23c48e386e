"""A product whose tests pass whatever it prints, and scripts for the calls that try it."""

import shlex

from tests.helpers import json_answer

SPEC = "# App\n\n## Acceptance criteria\n\n- `sh app.sh NAME` greets NAME.\n- It says goodbye.\n"
GOOD = 'echo "hello $1"; echo bye'
CRASHES = "exit 3"


def writes_app(text):
    return f"echo {shlex.quote(text)} > app.sh; tick"


def scenario(name, text):
    return f"printf '#!/bin/sh\\n%s\\n' {shlex.quote(text)} > \"$VRALPHY_SCENARIOS\"/{shlex.quote(name)}"


def greets(name):
    return scenario(f"1-greets-{name}", f"sh app.sh {name} | grep 'hello {name}'")


SAYS_BYE = scenario("2-bye", "sh app.sh | grep bye")
BOTH = f"{greets('ann')}; {SAYS_BYE}; {json_answer(start='sh app.sh')}"


def create_product(repo, tasks=("T1: one",), files=None, **config):
    config.setdefault("limits", {"attempts": 1, "rounds": 1})
    return repo.with_side_calls("accept").create(tasks, {"specs/app.md": SPEC} | (files or {}), **config)


def built_product(repo, **config):
    create_product(repo, **config).engine(writes_app(GOOD), BOTH)
    repo.run("build")
    return repo


def verdicts(repo):
    return [criterion["verdict"] for criterion in repo.run("report", "--json").json["criteria"]]


def kept(repo):
    return repo.run("scenarios", "list", "--json").json["scenarios"]
