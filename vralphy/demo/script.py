"""The demo's engine: a fixed script that stands in for a model.

Its first try at `most_common` has a bug on purpose, so that the demo shows a red gate and a fix.
"""

import json
import os
import sys
from pathlib import Path

PLAN, MODULE = Path("IMPLEMENTATION_PLAN.md"), Path("wordstats.py")
TASKS = """\
# Plan

- [ ] T1: Find the most common word
  - spec: specs/wordstats.md
  - files: wordstats.py, test_most_common.py
- [ ] T2: Estimate the reading time
  - spec: specs/wordstats.md
  - after: T1
  - files: wordstats.py, test_reading_minutes.py
"""
BUGGY = "return max(found, key=found.count, default=None)"
FIXED = "return max(sorted(found), key=found.count, default=None)"
CAUSE = {"category": "implementation", "cause": "max kept the first word", "evidence": "'b' != 'a'"}
ANSWERS = {
    "reflect": {
        "summary": "The first try ignored ties.",
        "causes": [CAUSE],
        "lessons": ["In wordstats, sort before max so that ties follow the alphabet."],
    },
    "review": {
        "criteria": [
            {"number": number, "criterion": name, "met": True, "file": "wordstats.py", "test": f"test_{name}.py"}
            for number, name in enumerate(("words", "most_common", "reading_minutes", "most_common"), 1)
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


def finish(task: str, subject: str) -> None:
    PLAN.write_text(PLAN.read_text().replace(f"[ ] {task}:", f"[x] {task}:"))
    print(f"Subject: {subject}")


def main() -> None:
    sys.stdin.read()
    phase, task = os.environ["VRALPHY_PHASE"], os.environ.get("VRALPHY_TASK", "")
    if phase == "plan":
        print("(scripted) " + ("The plan is complete." if PLAN.exists() else "Writing two tasks."))
        if not PLAN.exists():
            PLAN.write_text(TASKS)
    elif phase == "review" and task:
        print("(scripted) A fixed answer.\n" + json.dumps({"verdict": True, "reason": "It does what the spec asks."}))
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
    elif task == "Estimate the reading time":
        print("(scripted) Adding reading_minutes.")
        body = ["return (len(words(text)) + 199) // 200"]
        add_function("reading_minutes", body, {"rounds_up": ("'a ' * 201", 2), "empty": ("''", 0)})
        finish("T2", "Add reading_minutes")
    else:
        print("(scripted) This script knows only the demo's tasks; pass --engine for a real one.")


if __name__ == "__main__":
    main()
