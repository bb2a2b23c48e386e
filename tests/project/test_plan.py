"""Reading, editing and merging plans as people write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import PLAN
from tests.helpers import long_case
from vralphy.errors import BadFile
from vralphy.project.plan import BLOCKED, DONE, OPEN, Plan
from vralphy.project.planmerge import merge_plans
from vralphy.project.reconcile import reconcile

CLEAN = "- [x] T1: first\n- [ ] T2: second\n  - after: T1\n  - check: make a\n  - [ ] a step\n- [!] T3: third\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.rstrip(),
        *(CLEAN.replace("- ", bullet) for bullet in ("* ", "+ ", "1. ", "2) ", "• ", "-", "-\t", "-\xa0")),
        CLEAN.replace("  -", "\t-"),
        CLEAN.replace("  -", "    -"),
        CLEAN.replace("  - after", "- After").replace("  - check", "- CHECK"),
        CLEAN.replace("[x]", "[X]").replace("[ ]", "[]"),
        CLEAN.replace("T2: second", "**T2: second**").replace("check:", "**check**:"),
        CLEAN.replace("T2: second", "**T2:** second").replace("check: make a", "**Check:** `make a`"),
        CLEAN.replace("after: T1", "after: t1 (the parser), none"),
        "# Title\n\nSome words.\n\n## Phase\n" + CLEAN + "\n## Notes\n- after: lunch\n",
        "- Phase one\n" + "".join(f"  {line}\n" for line in CLEAN.splitlines()),
        CLEAN.replace("\n- [", "\n### [").replace("- [x]", "### [x]").replace("  -", "-"),
        "```md\n- [ ] no\n```\n~~~~\n~~~\n- [ ] no\n~~~~\n<!--\n- [ ] no\n-->\n<!-- - [ ] no -->\n" + CLEAN,
        "- [2026-01-29] note\n- [link](url)\n- [x](url)\n- [1] footnote\nUse `<!--` or <!-- here\n\n" + CLEAN,
        CLEAN.replace("  - check", "  ```\n- [ ] no\n  ```\n  long body\n\n  - check"),
    ],
)
def test_every_form_reads_the_same(text):
    plan = Plan(text).validate()
    assert [(t.state, t.id, t.title) for t in plan.tasks] == [
        (DONE, "T1", "first"),
        (OPEN, "T2", "second"),
        (BLOCKED, "T3", "third"),
    ]
    task = plan.next_task()
    assert (task.checks, len(task.open_steps), len(task.words("after"))) == (["make a"], 1, 1)
    assert plan.with_state(task, DONE).counts() == {"open": 0, "done": 2, "blocked": 1}


def test_a_repeated_label_is_no_id():
    assert [task.title for task in Plan("- [ ] P0: a\n- [ ] P0: b\n").tasks] == ["P0: a", "P0: b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"- [ ] T1: a\n  - after: T7\n", ":2: after: no task has the id T7"),
        long_case(
            b"- [ ] T1: a\n  - after: T2\n- [ ] T2: b\n  - after: T1\n", ":2: after: these tasks wait on each other"
        ),
        long_case(b"- [ ] T1: a\n- [ ] T1: b\n- [ ] c\n  - after: T1\n", ":4: after: more than one task"),
        long_case(b"- [x] a\n- [~] b\n", ":2: [~] is no state"),
        long_case(b"- [x] a\n> - [ ] b\n", ":2: a box in a quote"),
        long_case(b"- [x] a\n- [ ]\n", ":2: this box has no title"),
        long_case(b"- [x] a\n```\n- [ ] b\n", ":2: this code fence is never closed"),
        long_case(b"- [x] a\n- [ ] caf\xe9\n", ":2: is not UTF-8"),
        pytest.param(b"- [ ] a\n" * 300_000, ": is over the limit", id="large", marks=pytest.mark.long),
    ],
)
def test_a_bad_plan_is_refused_with_its_line(repo, text, message):
    repo.create().write({PLAN: text})
    assert PLAN + message in repo.run("build", code=1).stderr
    assert (repo.calls, (repo.root / PLAN).read_bytes()) == ([], text)


@pytest.mark.long
def test_vralphys_edits_change_only_what_they_must(repo):
    text = "\ufeff# Plan\r\n\r\n* [ ] one  \r\n\r\n+ [ ] two"
    repo.create(text, limits={"attempts": 1})
    repo.engine(default="work BUG")
    repo.run("build", code=4)
    lines = [line for line in repo.read(PLAN).split("\r\n") if "- blocked:" not in line]
    assert "\r\n".join(lines).rstrip() == text.replace("[ ]", "[!]")


PIECES = ["- ", "  ", "\t", "[ ]", "[x]", "[!]", "[-]", " T1: ", " T2 ", "a", "after: ", "T1", "**"]
PIECES += ["\n", "\n- [ ] ", "\r\n", "```", "<!--", "-->", "# ", "\ufeff", "\u2028", "> ", "`"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@given(TEXTS)
def test_any_text_is_a_plan_or_a_located_error(text):
    try:
        plan = Plan(text).validate()
    except BadFile as error:
        assert str(error).split(":")[1].isdecimal()
        return
    assert "".join(plan.lines) == text
    for index, task in enumerate(plan.tasks):
        edited = plan.with_state(task, BLOCKED)
        assert [t.heading for t in edited.tasks] == [t.heading for t in plan.tasks]
        assert edited.tasks[index].state == BLOCKED
        assert sum(a != b for a, b in zip(plan.lines, edited.lines, strict=True)) <= 1


ROWS = st.lists(st.tuples(st.sampled_from(" x!"), st.sampled_from(["a", "b", "T1: c", "T2: d"])), max_size=6)


@given(ROWS, ROWS)
def test_no_edit_lessens_the_unfinished_work(before, after):
    old, new = (Plan("".join(f"- [{s}] {t}\n" for s, t in rows)) for rows in (before, after))
    try:
        result = reconcile(old, new, None).plan
    except BadFile:
        return
    for heading in {task.heading for task in old.tasks}:
        left = [sum(t.heading == heading and t.state != DONE for t in p.tasks) for p in (old, result)]
        assert left[1] >= left[0]


@given(
    st.integers(0, 3),
    st.integers(0, 3),
    st.lists(st.booleans(), min_size=4, max_size=4),
    st.sampled_from(["\n", "\r\n"]),
)
def test_no_plan_edit_is_lost_in_a_merge(ours, theirs, extras, newline):
    base = Plan("\ufeff# Plan\n\n- [ ] T1: a\n- [ ] T2: b\n\n## Later\n- [ ] T3: c\n- [ ] T4: d".replace("\n", newline))

    def edit(index, name, splits, notes):
        plan = base.with_field(base.tasks[index], "note", name) if notes else base
        if not splits:
            return plan.with_state(plan.tasks[index], "x")
        plan, ids = plan.with_tasks(plan.tasks[index].line, [{"title": f"part of {name}"}])
        return plan.with_field(plan.tasks[index + 1], "after", ids[0])

    sides = edit(ours, "ours", *extras[:2]), edit(theirs, "theirs", *extras[2:])
    merged = merge_plans(base, *sides)
    titles = {task.title: task for task in merged.tasks}
    assert len(merged.by_id) == len(merged.tasks) == 4 + extras[0] + extras[2]
    assert merged.text.startswith("\ufeff# Plan") and merged.text.count("\n") == merged.text.count(newline)
    for index, name, splits, notes in ((ours, "ours", *extras[:2]), (theirs, "theirs", *extras[2:])):
        own = titles["abcd"[index]]
        assert not notes or f"note: {name}" in merged.source(own)
        if splits:
            assert titles[f"part of {name}"].id in own.words("after")
            assert titles[f"part of {name}"].section == own.section
        else:
            assert own.state == "x"
