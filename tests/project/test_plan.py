"""Reading, editing and merging plans as people write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import PLAN
from tests.helpers import long_case
from vralphy.errors import BadFile
from vralphy.plan.line import BLOCKED, DONE, DROPPED, OPEN
from vralphy.plan.loose_ends import loose_ends
from vralphy.plan.merge import merge_plans
from vralphy.plan.plan import Plan
from vralphy.plan.reconcile import reconcile
from vralphy.plan.task import NewTask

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
        CLEAN.replace(": ", "\uff1a"),
        CLEAN.replace("  - [ ] a", "  - [-] gone\n  - [ ]* extra\n  - [ ] a"),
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
        long_case(b"- [x] a\n- [WIP] b\n", ":2: [WIP] is no state"),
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
    lines = [line for line in repo.read(PLAN).split("\r\n") if not line.startswith("  ")]
    assert "\r\n".join(lines).rstrip() == text.replace("[ ]", "[!]")


PIECES = ["- ", "  ", "\t", "[ ]", "[x]", "[!]", "[-]", " T1: ", " T2 ", "a", "after: ", "T1", "**"]
PIECES += ["\n", "\n- [ ] ", "\r\n", "```", "<!--", "-->", "# ", "\ufeff", "\u2028", "> ", "`"]
PIECES += ["~~", "* ", "[WIP]", "\uff1a", "\\", "word " * 15, "\n      "]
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


ROWS = st.lists(
    st.tuples(st.sampled_from(" x!-"), st.sampled_from(["a", "b", "* a", "~~b~~", "T1: c", "T2: d"])), max_size=6
)


@given(ROWS, ROWS)
def test_no_edit_lessens_the_unfinished_work(before, after):
    old, new = (Plan("".join(f"- [{s}]{t if t[0] == '*' else ' ' + t}\n" for s, t in rows)) for rows in (before, after))
    try:
        result = reconcile(old, new, None).plan
    except BadFile:
        return
    for heading in {task.heading for task in old.tasks}:
        left = [sum(t.heading == heading and t.state != DONE for t in p.tasks) for p in (old, result)]
        required = [sum(t.heading == heading for t in p.required()) for p in (old, result)]
        assert left[1] >= left[0] and required[1] >= required[0]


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
        plan, ids = plan.with_tasks(plan.tasks[index].line, [NewTask(f"part of {name}")])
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


@pytest.mark.parametrize("line", ["- [o] b", "- [In progress] b", "- [??] b", "  - [~] b", "### [_] b\n- [/] c"])
def test_an_unknown_mark_opens_but_is_not_valid(line):
    plan = Plan(f"- [x] a\n{line}\n")
    with pytest.raises(BadFile, match="is no state"):
        plan.validate()


@pytest.mark.parametrize(
    ("line", "state", "optional"),
    [
        ("[-] T1: a", DROPPED, False),
        ("[ ] ~~T1: a~~", DROPPED, False),
        ("[ ] T1: ~~a~~ (not needed)", DROPPED, False),
        ("~~[ ] T1: a~~", DROPPED, False),
        ("[x] ~~T1: a~~", DONE, False),
        ("[ ] T1: ~~a~~ b instead", OPEN, False),
        ("[ ]* T1: a", OPEN, True),
        ("[ ]\\* T1: a", OPEN, True),
        ("[ ]**T1: a**", OPEN, False),
    ],
)
def test_dropped_and_optional(line, state, optional):
    plan = Plan(f"- {line}\n- [ ] T2: b\n  - after: T1\n").validate()
    task = plan.tasks[0]
    assert (task.id, task.state, task.optional) == ("T1", state, optional)
    assert plan.is_ready(plan.tasks[1]) == (state != OPEN)
    assert plan.with_state(task, OPEN).tasks[0].state == OPEN


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("- [x] a\n  - [ ] b\n  - [-] c\n  - [ ]* d\n", [2]),
        ("- [-] a\n  - [ ] b\n", []),
        ("- [x] a\n- [someday] b\n\nText\n\n- [API] note\n", [2]),
        ("## Phase 1\n### 1.1 a\n- [x] a\n## Phase 2\nText\n## Notes\n", [4]),
        ("# To do\n## Completed\n### Phase 1\n## Remaining work\n### Export\n", [4, 5]),
        ("## T1: a ✅\n## T2: b\nStatus: done\n## c\n**Status:** not started\n```\n## T3: d\n```\n", [4]),
        *(
            (f"- [x] T1: a\n{line}\n", [2])
            for line in (
                *("- [ ][API] c", "- [ ](web) b", "- [ ]: src/a.py b", "- [WIP][API] c", "1.1. [ ] b", "a. [ ] c"),
                *("- T2: b [ ]", "| T2 | [ ] |", "- ☐ b", "- \uff3b \uff3d b", "- [50%] b", "- [1/3] b", "- TODO: f"),
                "## Task 2: Show completed orders",
            )
        ),
        ("- [x] T1: a\n\n- `[ ]` is open\n- items[ ] stays\n- [1/3](link)\n", []),
    ],
)
def test_loose_ends(text, lines):
    assert [int(end.split()[1]) for end in loose_ends(Plan(text))] == lines


STEPS = "- [ ] Add it\n  - [ ] step\n- [ ] Other\n- [-] Never\n"
FINISHED = STEPS.replace("[ ]", "[x]", 2)


@pytest.mark.parametrize(
    ("edited", "result"),
    [
        (FINISHED, FINISHED),
        (FINISHED.replace("Add it", "Added a thing"), FINISHED),
        ("- [ ] Other\n- [-] Never\n- [x] Added\n  - [x] step\n", FINISHED[26:] + FINISHED[:26]),
        *(
            (STEPS.replace(old, new), STEPS)
            for old, new in [
                ("[ ] Add it", "[x] Add it"),
                ("[ ] Add it", "[x] Added"),
                ("[ ] Add it", "[-] Add it"),
                ("[ ] Add it", "[ ]* Add it"),
                ("Add it", "~~Add it~~"),
                ("[ ] Add it\n  - [ ] step", "[x] Add it"),
                ("[ ] Add it\n  - [ ]", "[x] Add it\n  - [-]"),
                ("[ ] step", "[ ]* step"),
                ("[ ] Other", "[x] Did the other"),
                ("[ ] Other", "[-] Other"),
                ("[ ] Other", "[ ]* Other"),
                ("[-] Never", "[ ] Never"),
            ]
        ),
        (STEPS.replace("Other", "_Other_"),) * 2,
        (STEPS.replace("Other", "New"), STEPS.replace("- [-]", "- [ ] New\n- [-]")),
    ],
)
def test_what_an_engine_may_do_to_the_plan(edited, result):
    before = Plan(STEPS)
    assert reconcile(before, Plan(edited), before.tasks[0]).plan.text == result


@pytest.mark.long
def test_optional_tasks_come_last_and_loose_ends_are_named(repo):
    repo.create("- [ ]* extra\n- [-] never\n- [ ] one\n- [x] old\n  - [ ] forgotten\n", limits={"attempts": 1})
    repo.by_task(extra="work BUG")
    ran = repo.run("build")
    assert repo.calls == ["build:one", "build:extra"]
    assert "but for 1 optional task" in ran.stdout
    for text in (ran.stdout, repo.run("report").stdout, repo.run("status").stdout):
        assert "is open under a ticked task: - [ ] forgotten" in text


@pytest.mark.long
def test_a_task_is_not_done_until_its_steps_are(repo):
    repo.create("- [ ] one\n  - [ ] part\n- [ ]* extra\n", limits={"iterations": 2})
    repo.engine("work; tick", "work more; tick; tick part")
    repo.run("build")
    assert repo.subjects == ["Work on: one", "one"]
    assert "stays open until its steps are done and ticked: part" in repo.prompt(2)


def test_a_plan_means_the_same_after_prettier():
    typed = """* [ ] T1: Reject the tokens that have expired, and tell the caller which of them it was
    * files: src/*.py, tests/*.py, pkg/__init__.py, lib/**/*.ts
    * check: python -m pytest tests/test_*.py src/__tests__/a.py -k 'not slow' --maxfail 1
"""
    formatted = """- [ ] T1: Reject the tokens that have expired, and tell the caller which of them
      it was
  - files: src/_.py, tests/_.py, pkg/**init**.py, lib/\\*\\*/\\*.ts
  - check: python -m pytest tests/test\\_\\*.py src/**tests**/a.py -k 'not slow'
    --maxfail 1
"""
    before, after = ([(t.heading, t.globs, t.checks) for t in Plan(text).tasks] for text in (typed, formatted))
    assert before == after


LAYOUTS = {
    "* [ ] a\n* [ ] b\n": "* [!] a\n  * blocked: why\n* [ ] b\n* [ ] T1: c\n",
    "1. [ ] a\n2. [ ] b\n": "1. [!] a\n   - blocked: why\n2. [ ] b\n3. [ ] T1: c\n",
    "- [ ] a\n\n  Text\n\n- [ ] b\n": "- [!] a\n\n  Text\n\n  - blocked: why\n\n- [ ] b\n\n- [ ] T1: c\n",
    "- [ ] a\n      more\n": "- [!] a\n  more\n  - blocked: why\n- [ ] T1: c\n",
    "## [ ] a\n\n## [ ] b\n": "## [!] a\n\n- blocked: why\n\n## [ ] b\n\n## [ ] T1: c\n",
}


@pytest.mark.parametrize(("text", "edited"), LAYOUTS.items())
def test_edits_follow_the_plans_layout(text, edited):
    base = Plan(text)
    blocked = base.with_field(base.tasks[0], "blocked", "why").with_state(base.tasks[0], BLOCKED)
    longer, _ = base.with_tasks(base.tasks[-1].end, [NewTask("c")])
    assert blocked.with_tasks(blocked.tasks[-1].end, [NewTask("c")])[0].text == edited
    assert merge_plans(base, longer, blocked).text == edited


WORDS = "word a_b __init__ * <b> https://a.org a@b.org `a*b` ` - # 1. > [x] check: \\ ~~a~~ ``` &amp;".split()


@given(st.sampled_from(list(LAYOUTS)), st.lists(st.sampled_from(WORDS), min_size=1, max_size=40))
def test_a_reason_reads_back_and_comes_out_again(text, words):
    plan, reason = Plan(text), " ".join(["why", *words])[:400].strip()
    blocked = plan.with_field(plan.tasks[0], "blocked", reason).with_state(plan.tasks[0], BLOCKED).validate()
    task = blocked.tasks[0]
    assert (task.reason, list(task.fields), len(blocked.tasks)) == (reason, ["blocked"], len(plan.tasks))
    assert blocked.with_state(task, OPEN).without_field(task, "blocked").text == text


def test_a_deep_plan_is_read():
    nested = Plan("".join(f"{'  ' * depth}- [ ] step\n" for depth in range(1100))).validate()
    chain = Plan("- [ ] T0: a\n" + "".join(f"- [ ] T{n + 1}: a\n  - after: T{n}\n" for n in range(1100))).validate()
    assert (len(nested.tasks[0].open_steps), chain.next_task().id) == (1099, "T0")


def test_a_stray_comment_mark_hides_no_task():
    assert len(Plan("- [x] T1: a <!-- note\n- [ ] T2: b\n- [ ] T3: support --> arrows\n").tasks) == 3
