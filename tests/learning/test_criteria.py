"""The check against the specs answers for each listed criterion, with tests that exist."""

import random

import pytest

from tests.helpers import add_feature, create_calc, json_answer
from vralphy.project.criteria import listed_in

SPEC = "# App\n## Acceptance criteria\n- ONE is 1\n- TWO is 2\n## Edge cases\n- zero stays zero\n## Notes\n- no\n"


@pytest.mark.parametrize("seed", range(20))
def test_criteria_are_found_however_the_lists_are_typed(seed):
    pick = random.Random(seed).choice
    lines = ["# App", "- not one", ""]
    for topic, items in (("Acceptance Criteria", ["a b", "c"]), ("edge cases", ["d"]), ("Notes", ["e"])):
        lines += [pick(["## {}", "## {}:", "{}\n-----"]).format(topic), "```", "- code", "```"]
        for item in items:
            lines += [
                pick(["- ", "* ", "1. ", "2) ", "- [ ] "]) + item.replace(" ", pick([" ", "\n   "])),
                *pick([[], [""]]),
            ]
    assert listed_in("\n".join(lines)) == ["a b", "c", "d"]


def test_a_label_opens_a_list_and_nested_items_belong_to_theirs():
    assert listed_in("**Acceptance:**\n- a\n  - b\n\nOut of scope:\n- c\n") == ["a - b"]
    assert listed_in("**Acceptance criteria** (all hold):\n- For none:\n  - a\n- b\n") == ["For none: - a", "b"]
    assert listed_in("# Search criteria\n## Non-goals\n- a\n") == []


@pytest.mark.long
def test_it_runs_beside_a_blocked_task_and_believes_only_what_it_can_see(repo):
    answers = [
        {"number": 1, "criterion": "the first", "met": True, "test": "test_one"},
        {"criterion": "TWO is 2", "met": True, "test": "test_nowhere"},
    ]
    files = {"specs/app.md": SPEC, ".vralphy/AGENTS.md": "Use tabs.\n"}
    create_calc(repo, "- [ ] one\n- [!] two\n", files).engine(f"{add_feature()}; tick", json_answer(criteria=answers))
    [event] = repo.run("build", "--json", code=4).events("reviewed")
    assert [(c["criterion"], c["met"], c["test"]) for c in event["criteria"]] == [
        ("ONE is 1", True, "test_one"),
        ("TWO is 2", False, "test_nowhere (no such test)"),
        ("zero stays zero", False, "(the review gave no answer)"),
    ]
    assert all(text in repo.prompt(2) for text in ("+ONE = 1", "Use tabs.", "3. zero stays zero"))
    assert len(repo.calls) == 2
