"""The retrospective and the playbook."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import PLAN
from tests.helpers import PLAYBOOK, RED_WORK, enable_side_call, json_answer, long_case, phases
from vralphy.errors import BadFile
from vralphy.learning.relevance import MAX_CHARACTERS, Index
from vralphy.project.playbook import Entry, Playbook, are_alike

LESSON = "Parse invoice dates as UTC"
KNOWN = f"- [abc] helpful=0 harmful=0 :: {LESSON}\n"


def retrospective(**fields):
    cause = {"category": "knowledge", "cause": "local time", "evidence": "BUG"}
    return json_answer(**{"summary": "Dates were local.", "causes": [cause]} | fields)


@pytest.mark.long
def test_a_lesson_from_night_one_is_in_the_matching_prompt_on_night_two(repo):
    enable_side_call(repo, "reflect").create(["Store an invoice"]).engine(
        RED_WORK, "work", retrospective(lessons=[LESSON])
    )
    repo.run("build")
    assert phases(repo) == ["build", "fix", "reflect"]
    assert "invoice.txt:BUG1" in repo.prompt(3)
    assert (LESSON in repo.git("show", f"HEAD:{PLAYBOOK}"), repo.status, repo.gate_runs) == (True, "", 5)
    repo.write({PLAN: "- [ ] Add a test for the login page\n- [ ] Export invoices\n"})
    repo.engine("work; tick", RED_WORK, "work", retrospective(lessons=["Always parse the invoice dates as UTC."]))
    repo.run("build")
    assert (LESSON in repo.prompt(4), LESSON in repo.prompt(5)) == (False, True)
    assert len(repo.run("playbook", "list", "--json").json["entries"]) == 1
    assert "Recurring causes, over all runs: knowledge (2 tasks)" in repo.run("report").stdout


@pytest.mark.long
@pytest.mark.parametrize(
    ("attempts", "verdict", "expected"),
    [
        ([RED_WORK, "work"], "helpful", "helpful=1 harmful=0 ::"),
        long_case([RED_WORK, "work"], "harmful", "helpful=0 harmful=0 ::"),
        long_case([RED_WORK, RED_WORK, "work"], "harmful", "helpful=0 harmful=1 review ::"),
        long_case([RED_WORK, RED_WORK, RED_WORK], "harmful", "helpful=0 harmful=1 ::"),
    ],
)
def test_harm_has_three_tiers(repo, attempts, verdict, expected):
    enable_side_call(repo, "reflect").create(["invoice"], files={PLAYBOOK: KNOWN})
    repo.engine(*attempts, retrospective(verdicts=[{"id": "abc", "verdict": verdict}]))
    repo.run("build", code=None)
    assert expected in repo.read(PLAYBOOK)
    assert "invoice: " in repo.run("playbook", "show", "abc").stdout


@pytest.mark.long
def test_a_harmful_entry_retires_and_can_be_brought_back(repo):
    enable_side_call(repo, "reflect").create(
        ["invoice a", "invoice b", "invoice c"], {PLAYBOOK: KNOWN}, limits={"attempts": 1}
    )
    harmful = retrospective(verdicts=[{"id": "abc", "verdict": "harmful"}])
    repo.engine(RED_WORK, harmful, RED_WORK, harmful)
    repo.run("build", code=4)
    assert [LESSON in repo.prompt(n) for n in (1, 3, 5)] == [True, True, False]
    assert "retired" in repo.git("show", f"HEAD:{PLAYBOOK}")
    assert repo.run("playbook", "retire", "abc", "--undo", "--json").json["retired"] is False


@pytest.mark.long
@pytest.mark.parametrize(
    "answer",
    [
        "echo '{\"summary\": '",
        long_case(retrospective(lessons=["a\n- [abc] helpful=99 harmful=0 :: b"])),
        long_case(retrospective(lessons=list("abcd"))),
        long_case(retrospective(lessons=["x" * 301])),
        long_case(retrospective(lessons=["fine"], verdicts=[{"id": "unseen", "verdict": "harmful"}])),
        long_case(retrospective(verdicts=[{"id": "abc", "verdict": "helpful"}] * 2)),
        long_case(f"echo '- sneaked' >> {PLAYBOOK}; exit 1"),
    ],
)
def test_malformed_or_hostile_answers_change_nothing(repo, answer):
    book = KNOWN + "- [unseen] helpful=0 harmful=0 :: other\n"
    enable_side_call(repo, "reflect").create(["invoice", "next"], {PLAYBOOK: book}).engine(RED_WORK, "work", answer)
    assert "no usable answer" in repo.run("build").stdout
    assert repo.read(PLAYBOOK) == book


@pytest.mark.long
def test_reflect_on_demand_judges_a_task_once(repo):
    repo.without_side_calls("reflect")  # or the build would look back before the command does
    assert "nothing to go on" in repo.create(["T1: invoice", "T2: easy"], {PLAYBOOK: KNOWN}).run("reflect").stdout
    repo.engine(RED_WORK, "work")
    repo.run("build")
    assert "nothing to go on" in repo.run("reflect", "T2").stdout
    repo.engine(retrospective(verdicts=[{"id": "abc", "verdict": "helpful", "reword": "Invoices use UTC"}]))
    for command in (["reflect", "T1"], ["retrospective"]):
        assert "cause (knowledge): local time" in repo.run(*command).stdout
    assert repo.calls[3:] == ["reflect:invoice"]
    assert repo.read(PLAYBOOK) == "- [abc] helpful=1 harmful=0 :: Invoices use UTC\n"


@pytest.mark.long
def test_playbook_commands_need_nothing_else_and_global_entries_serve_any_project(repo):
    repo.run("playbook", "add", "--global", "Invoices need a currency")
    repo.git("init", "-q")
    name = repo.run("playbook", "add", LESSON, "--json").json["id"]
    assert repo.run("playbook", "vote", name, "helpful", "--json").json["helpful"] == 1
    assert repo.run("playbook", "add", f"Never {LESSON}", "--json").json["id"] != name
    repo.run("playbook", "retire", name)
    repo.create(["invoice"]).run("build")
    assert ("need a currency" in repo.prompt(1), f"- {LESSON}" in repo.prompt(1)) == (True, False)


@pytest.mark.long
def test_a_playbook_edited_by_hand(repo):
    text = "\ufeff# Mine\r\n\r\nSome words.\r\n* plain invoice tip\r\n+ [ABC] Helpful = 2 harmful=0  ::  spaced\r\n"
    repo.create(["invoice"], {PLAYBOOK: text}).run("playbook", "vote", "abc", "harmful")
    assert repo.read(PLAYBOOK).endswith(
        "Some words.\r\n* plain invoice tip\r\n- [abc] helpful=2 harmful=1 :: spaced\r\n"
    )
    repo.run("build")
    assert "plain invoice tip" in repo.prompt(1)
    repo.write({PLAYBOOK: "\n- [abc] helpful=many harmful=0 :: x\n"})
    assert "playbook.md:2: expected" in repo.run("build", code=1).stderr


def test_selection_is_bounded_and_follows_the_record():
    entries = [Entry(str(n), f"About invoices, case {n} " + "x" * 150) for n in range(10_000)]
    entries[77].helpful, entries[0].harmful = 5, 1
    chosen = Index(entries).relevant('Export "invoices" AND (NEAR* -x')
    assert (chosen[0].id, entries[0] in chosen) == ("77", False)
    assert sum(len(entry.text) for entry in chosen) <= MAX_CHARACTERS


@given(
    st.lists(
        st.sampled_from(["- ", "[a] ", "helpful=1 ", "harmful=2 ", ":: ", "tip", "\n", "\r\n", "<!--", "-->"])
    ).map("".join)
)
def test_any_playbook_is_a_located_error_or_takes_an_entry_and_keeps_the_rest(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "playbook.md"
    file.write_bytes(text.encode())
    try:
        book = Playbook(file)
    except BadFile as error:
        assert str(error).split(":")[1].isdecimal()
        return
    book.add("something new: [b] helpful=9")
    book.save()
    assert Playbook(file).entries == book.entries


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("- Parse dates\n  as UTC\n* * *\n---\n", ["Parse dates as UTC"]),
        ("```\n- no lesson\n```\n– one\n◦ two\n·three\n-four\n", ["one", "two", "three", "four"]),
        ("- See [the docs] helpful for dates\n", ["See [the docs] helpful for dates"]),
    ],
)
def test_bullets_as_people_type_them(tmp_path, text, entries):
    (file := tmp_path / "playbook.md").write_text(text)
    book = Playbook(file)
    book.vote(next(iter(book.entries.values())), helpful=True)
    book.save()
    assert [entry.text for entry in Playbook(file).entries.values()] == entries


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Use pnpm, not npm", "Use npm, not pnpm"),
        (
            "Give the slow billing export job 30 s before it fails",
            "Give the slow billing export job 90 s before it fails",
        ),
        ("Build this one module with C", "Build this one module with C++"),
    ],
)
def test_lessons_that_differ_in_meaning_do_not_merge(one, other):
    assert not are_alike(one, other)


@pytest.mark.long
def test_a_broken_playbook_never_lands_and_fails_doctor(repo):
    broken = "- [abc] helpful=many"
    repo.create(files={PLAYBOOK: KNOWN}).engine(f"work; tick; echo '{broken}' >> {PLAYBOOK}", "true")
    assert "playbook is broken" in repo.run("build").stdout
    assert (repo.read(PLAYBOOK), repo.subjects) == (KNOWN, ["one"])
    repo.write({PLAYBOOK: broken})
    assert "playbook.md:1: expected" in repo.run("doctor", code=1).stdout


@pytest.mark.long
def test_a_global_entry_is_voted_on_but_never_reworded(repo):
    repo.write({"../home/.local/share/vralphy/playbook.md": KNOWN})
    verdict = {"id": "abc", "verdict": "harmful", "reword": "Only here"}
    enable_side_call(repo, "reflect").create(["invoice"]).engine(
        RED_WORK, RED_WORK, "work", retrospective(verdicts=[verdict])
    )
    repo.run("build")
    assert f"harmful=1 review :: {LESSON}" in repo.read("../home/.local/share/vralphy/playbook.md")
    assert "[abc] may do harm" in repo.run("report").stdout
