"""The commands of the README and the tutorial, as they are written there, and the links of the manual."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.harness import GUIDE, PLAN, TIMEOUT, VRALPHY, script
from tests.helpers import CALC, add_feature, json_answer, phases

CHECKOUT = Path(__file__).parents[2]
# The tutorial sets a cost limit, so its engine must report a cost.
AS_CLAUDE = """case $1 in --version | auth) exit;; esac
stand-in | python -c '
import json, sys
print(json.dumps({"type": "result", "result": sys.stdin.read(), "total_cost_usd": 0.01}))'"""


def start_project(repo):
    repo.with_side_calls().without_side_calls("accept").git("init", "-q")
    repo.write(CALC)
    script(repo.bin / "claude", AS_CLAUDE)
    repo.commit("Start")
    script(repo.bin / "vralphy", f'exec {shlex.join(VRALPHY)} "$@"')


def run_commands_of(repo, page):
    """Gives each command's result, and the exit codes of those that failed."""
    commands = "".join(re.findall(r"(?s)```sh\n(.*?)```", (CHECKOUT / page).read_text())).splitlines()
    options = {
        "cwd": repo.root,
        "env": repo.env,
        "capture_output": True,
        "text": True,
        "timeout": TIMEOUT,
        "input": "A link.",
    }
    # With no terminal for its interview, `spec` reads the description.
    lines = {command: command.replace("spec password reset", "spec password reset --from -") for command in commands}
    ran = {command: subprocess.run(["sh", "-c", line], **options) for command, line in lines.items()}
    return ran, {
        command.partition("  #")[0].strip(): done.returncode for command, done in ran.items() if done.returncode
    }


def anchors_of(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)}


def test_every_link_leads_somewhere():
    broken = []
    for page in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("specs/*.md")):
        text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.long
def test_the_readme(repo):
    start_project(repo)
    repo.engine(
        add_feature("EXPIRY"),
        f"echo '- Test: `python -m pytest -q`' > {GUIDE}",
        "echo '# Password reset' > specs/password-reset.md",
        f"printf -- '- [ ] T1: send a link\\n- [ ] T2: let it expire\\n' > {PLAN}",
        "true",
        f"{add_feature('LINK')}; tick",
        f"mark '!'; echo '  - blocked: How long?' >> {PLAN}",
        json_answer(criteria=[{"criterion": "It sends", "met": True}]),
    )
    ran, failed = run_commands_of(repo, "README.md")
    assert failed == {"vralphy build --until 07:00": 4}, [done.stdout + done.stderr for done in ran.values()]
    assert re.findall(r"(?m)^[A-Z]+", repo.read("calc.py")) == ["EXPIRY", "LINK"]
    assert "[ ] T2" in repo.read(PLAN)


@pytest.mark.long
def test_the_tutorial(repo):
    start_project(repo)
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
    ran, failed = run_commands_of(repo, "docs/tutorial.md")
    assert failed == {"vralphy build --until 07:00 --max-cost 20": 4}, [
        done.stdout + done.stderr for done in ran.values()
    ]
    assert "vralphy answer T2" in ran["vralphy report"].stdout
    assert "specs/export.md changed" in ran["vralphy status"].stdout
    assert phases(repo)[8:] == ["plan", "build", "build", "build", "review"]
    assert re.findall(r"(?m)^[A-Z]+", repo.read("calc.py")) == ["LINES", "FIRST", "CSV", "EMPTY"]
    assert "CSV, with a header row" in repo.prompt(11)
