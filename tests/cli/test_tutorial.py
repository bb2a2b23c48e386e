"""The commands of docs/tutorial.md, as they are written there."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.harness import GUIDE, PLAN, TIMEOUT, VRALPHY, script
from tests.helpers import CALC, add_feature, json_answer, phases

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
# The tutorial sets a cost limit, so its engine must report a cost.
AS_CLAUDE = """case $1 in --version | auth) exit;; esac
stand-in | python -c '
import json, sys
print(json.dumps({"type": "result", "result": sys.stdin.read(), "total_cost_usd": 0.01}))'"""


@pytest.mark.long
def test_the_tutorial(repo):
    repo.with_side_calls().git("init", "-q")
    repo.write(CALC)
    script(repo.bin / "claude", AS_CLAUDE)
    repo.commit("Start")
    script(repo.bin / "vralphy", f'exec {shlex.join(VRALPHY)} "$@"')
    met = json_answer(criteria=[{"criterion": "It exports", "met": True}])
    repo.engine(
        add_feature("LINES"),
        f"echo '- Test: `python -m pytest -q`' > {GUIDE}",
        "echo '# Export' > specs/export.md",
        f"printf -- '- [ ] T1: longest\\n- [ ] T2: export\\n' > {PLAN}",
        "true",
        f"{add_feature('LAST')}; tick",
        f"mark '!'; echo '  - blocked: CSV or JSON?' >> {PLAN}",
        met,
        f"echo '- [ ] T3: empty' >> {PLAN}",
        *(f"{add_feature(name)}; tick" for name in ("FIRST", "CSV", "EMPTY")),
        met,
    )
    commands = "".join(re.findall(r"(?s)```sh\n(.*?)```", TUTORIAL.read_text())).splitlines()
    options = {"cwd": repo.root, "env": repo.env, "capture_output": True, "text": True, "timeout": TIMEOUT}
    ran = {command: subprocess.run(["sh", "-c", command], **options) for command in commands}
    failed = {command: done.returncode for command, done in ran.items() if done.returncode}
    assert failed == {"vralphy build --until 07:00 --max-cost 20": 4}, [ran[c].stdout + ran[c].stderr for c in failed]
    assert "vralphy answer T2" in ran["vralphy report"].stdout
    assert "specs/export.md changed" in ran["vralphy status"].stdout
    assert phases(repo)[8:] == ["plan", "build", "build", "build", "review"]
    assert re.findall(r"(?m)^[A-Z]+", repo.read("calc.py")) == ["LINES", "FIRST", "CSV", "EMPTY"]
    assert "CSV, with a header row" in repo.prompt(11)
