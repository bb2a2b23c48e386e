"""The demo's engine: a fixed script that stands in for a model.

It makes two mistakes on purpose. Its first `most_common` fails a test, which shows a red gate and a fix. Its command
line passes the tests and reads the wrong file, which only a scenario catches.
"""

import json
import os
import shlex
import sys
from pathlib import Path

PLAN = Path("IMPLEMENTATION_PLAN.md")
MODULE = Path("wordstats.py")
TASKS = """\
# Plan

- [ ] T1: Find the most common word
  - spec: specs/wordstats.md
  - files: wordstats.py, test_most_common.py
- [ ] T2: Estimate the reading time, and add the command
  - spec: specs/wordstats.md
  - after: T1
  - files: wordstats.py, test_reading_minutes.py
"""
BUGGY = "return max(found, key=found.count, default=None)"
FIXED = "return max(sorted(found), key=found.count, default=None)"
CAUSE = {"category": "implementation", "cause": "max kept the first word", "evidence": "'b' != 'a'"}
COMMAND = """

if __name__ == "__main__":
    import sys

    text = open(sys.argv[0]).read()
    print(most_common(text), reading_minutes(text), "min")
"""
COMMAND_TEST = """\
import subprocess
import sys
import tempfile
import unittest


class Command(unittest.TestCase):
    def test_reads_the_named_file(self):
        with tempfile.NamedTemporaryFile("w") as file:
            print("owl", file=file, flush=True)
            printed = subprocess.check_output([sys.executable, "wordstats.py", file.name], text=True)
        self.assertEqual(printed, "owl 1 min\\n")
"""
# The test that the scripted review names for each of the spec's five criteria. The fourth has none.
TESTS = ("test_words.py", "test_most_common.py", "test_reading_minutes.py", "", "test_most_common.py")
# What the scenarios check: a criterion's number, an expression that calls wordstats, and its expected value.
CALLS = {
    1: ("words('Stop, Look!')", ["stop", "look"]),
    2: ("most_common('pear fig pear fig')", "fig"),
    3: ("reading_minutes('a ' * 401)", 3),
    5: ("(most_common('...'), reading_minutes(''))", (None, 0)),
}
ANSWERS = {
    "reflect": {
        "summary": "The first try ignored ties.",
        "causes": [CAUSE],
        "lessons": ["In wordstats, sort before max so that ties follow the alphabet."],
    },
    "review": {
        "criteria": [
            {"number": number, "criterion": "", "met": True, "file": "wordstats.py", "test": test}
            for number, test in enumerate(TESTS, 1)
        ]
    },
}


def add_function(name: str, body: list[str], cases: dict[str, tuple[str, object]]) -> None:
    with MODULE.open("a") as module:
        module.write(f"\n\ndef {name}(text):\n" + "".join(f"    {line}\n" for line in body))
    tests = [f"import unittest\n\nfrom wordstats import {name}\n\n\nclass Cases(unittest.TestCase):"]
    for case, (text, expected) in cases.items():
        tests.append(f"    def test_{case}(self):\n        self.assertEqual({name}({text}), {expected!r})\n")
    Path(f"test_{name}.py").write_text("\n".join(tests))


def write_scenario(name: str, command: str, expected: object) -> None:
    lines = [
        "#!/bin/sh",
        f"expected={shlex.quote(str(expected))}",
        f"seen=$({command})",
        'echo "expected: $expected"',
        'echo "seen:     $seen"',
        '[ "$seen" = "$expected" ]',
    ]
    file = Path(os.environ["VRALPHY_SCENARIOS"], name)
    file.write_text("\n".join(lines) + "\n")
    file.chmod(0o755)


def write_scenarios(prompt: str) -> None:
    python = shlex.quote(sys.executable)
    is_after_fix = "with other values" in prompt
    if is_after_fix:
        print("(scripted) Trying the command with other words.")
        word = "heron"
    else:
        print("(scripted) Writing five scenarios.")
        word = "otter"
    command = f"echo {word} sees {word} > note.txt && {python} wordstats.py note.txt"
    write_scenario(f"4-command-{word}", command, f"{word} 1 min")
    if is_after_fix:
        return
    for number, (expression, value) in CALLS.items():
        code = shlex.quote(f"from wordstats import *; print({expression})")
        write_scenario(f"{number}-api", f"{python} -c {code}", value)


def finish(task: str, subject: str) -> None:
    PLAN.write_text(PLAN.read_text().replace(f"[ ] {task}:", f"[x] {task}:"))
    print(f"Subject: {subject}")


def main() -> None:
    prompt = sys.stdin.read()
    phase = os.environ["VRALPHY_PHASE"]
    task = os.environ.get("VRALPHY_TASK", "")
    if phase == "plan":
        if PLAN.exists():
            print("(scripted) The plan is complete.")
        else:
            print("(scripted) Writing two tasks.")
            PLAN.write_text(TASKS)
    elif phase == "review" and task:
        print("(scripted) A fixed answer.\n" + json.dumps({"verdict": True, "reason": "It does what the spec asks."}))
    elif phase == "accept":
        write_scenarios(prompt)
    elif phase in ANSWERS:
        print("(scripted) A fixed answer.\n" + json.dumps(ANSWERS[phase]))
    elif phase == "fix":
        print("(scripted) The tie test fails: sorting the words first.")
        MODULE.write_text(MODULE.read_text().replace(BUGGY, FIXED))
        finish("T1", "Add most_common, with ties broken by the alphabet")
    elif task == "Find the most common word":
        print("(scripted) Adding most_common, and wrongly claiming that all tests pass.")
        cases = {"clear_winner": ("'b a b'", "b"), "tie": ("'b a'", "a"), "empty": ("''", None)}
        add_function("most_common", ["found = words(text)", BUGGY], dict(cases))
        finish("T1", "Add most_common")
    elif task == "Estimate the reading time, and add the command":
        print("(scripted) Adding reading_minutes.")
        body = ["return (len(words(text)) + 199) // 200"]
        add_function("reading_minutes", body, {"rounds_up": ("'a ' * 201", 2), "empty": ("''", 0)})
        MODULE.write_text(MODULE.read_text() + COMMAND)
        finish("T2", "Add reading_minutes, and the command line")
    elif task.startswith("Make this hold"):
        print("(scripted) The command reads its own source. Mending that, with a test that runs the command.")
        MODULE.write_text(MODULE.read_text().replace("argv[0]", "argv[1]"))
        Path("test_command.py").write_text(COMMAND_TEST)
        finish("T3", "Read the file that the command is given")
    else:
        print("(scripted) This script knows only the demo's tasks; pass --engine for a real one.")


if __name__ == "__main__":
    main()
