"""The guards before the gate."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import GATE, PLAN
from tests.helpers import NO_IF_IT_SHRINKS, SECRET, long_case
from vralphy.gate.cases import cases_in, skips_in
from vralphy.gate.counts import CountReader, Counts
from vralphy.gate.results.junit import read_reports
from vralphy.process.capture import Lines

RUNNERS = Path(__file__).parents[1] / "runners"
SUITE = {
    "tests/test_a.py": "def test_add():\n    assert 1 + 1 == 2\n\n\ndef test_sub():\n    assert 2 - 1 == 1\n",
    "web/a.test.js": "describe('a', () => {\n  it('adds', () => {\n    expect(1).toBe(1)\n  })\n})\n",
    "a_test.go": "func TestCheck(t *testing.T) {\n\tcheck(t)\n}\n",
    "lib.rs": "mod tests {\n    #[test]\n    fn adds() {\n        assert!(true);\n    }\n}\n",
    "src/test/ATest.java": "class ATest {\n    @Test\n    void adds() {\n        check();\n    }\n}\n",
    "tests/helpers.py": "def unused(): pass\n",
    "tests/smoke.sh": "./app --help\n",
}


def edit(path, expression):
    return f"sed '{expression}' {path} > t && cat t > {path} && rm t"


def attempt(repo, change, tasks="- [ ] one\n", **config):
    """Gives why the attempt failed, or None if it landed."""
    repo.reviewer(default=NO_IF_IT_SHRINKS)
    repo.create(tasks, limits={"attempts": 1}, **config).engine(f"work; tick; {change}")
    ran = repo.run("build", "--json", code=None)
    failed = [event["reason"] for event in ran.events("attempt_failed")]
    assert ran.code == (4 if failed else 0)
    assert ("src/one.txt" in repo.tracked, repo.status) == (not failed, "")
    return failed[0] if failed else None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("rm tests/test_a.py", "test_add in tests/test_a.py"),
        long_case("rm tests/smoke.sh", "test files were removed: tests/smoke.sh"),
        long_case("mv tests/test_a.py tests/old_a.py", "test_add"),
        long_case(edit("tests/test_a.py", "s/test_sub/test_new/; s/2 - 1 == 1/True/"), "test_sub"),
        long_case(edit("tests/test_a.py", "s/test_sub/sub/"), "test_sub"),
        long_case(edit("web/a.test.js", "2,4s,^,// ,"), "adds in web/a.test.js"),
        long_case("echo > a_test.go", "TestCheck"),
        long_case(edit("lib.rs", "/test]/d"), "adds in lib.rs"),
        long_case(edit("src/test/ATest.java", "/@Test/d"), "adds in src/test/ATest.java"),
        long_case(edit("tests/test_a.py", "s/^def test_add/@pytest.mark.xfail\\n&/"), "skip"),
        long_case(edit("web/a.test.js", "s/it(/it.skip(/"), "skip"),
        long_case(edit("a_test.go", "s/check(t)/t.Skip()/"), "skip"),
        long_case(edit("lib.rs", "s/#.test./& #[ignore]/"), "skip"),
    ],
)
def test_a_suite_that_shrinks_is_a_question_for_the_review(repo, change, words):
    assert words in attempt(repo, change, files=SUITE)
    assert [words in prompt.partition("## Findings")[2] for prompt in repo.reviews] == [True]


@pytest.mark.long
def test_with_no_review_to_ask_the_suite_may_not_shrink(repo):
    repo.without_side_calls("proof")
    assert "the suite may not shrink" in attempt(repo, "rm tests/test_a.py", files=SUITE)
    assert repo.gate_runs == 2  # the first, and that of the commit which blocks the task


@pytest.mark.parametrize(
    "change",
    [
        "mkdir tests/unit; mv tests/*.py tests/smoke.sh tests/unit",
        long_case(edit("tests/test_a.py", "s/test_sub/test_minus/") + "; " + edit("web/a.test.js", "s/adds/sums/")),
        long_case(edit("tests/test_a.py", "s/2 - 1 == 1/3 - 1 == 2/")),
        long_case("tail -n 2 tests/test_a.py > tests/test_b.py; " + edit("tests/test_a.py", "3,$d")),
        long_case("echo 'fn f() { it.skip(1); }' >> lib.rs; echo 'items.map(t => t.todo)' >> web/a.test.js"),
        long_case(edit("a_test.go", "s/Check/Verify/; s/check/verify/")),
        long_case("rm tests/helpers.py"),
    ],
)
def test_moving_renaming_and_editing_are_fine(repo, change):
    assert attempt(repo, change, files=SUITE) is None


@pytest.mark.long
def test_allow_counts_only_from_before_the_attempt(repo):
    assert attempt(repo, f"rm tests/test_a.py; echo '  - allow: test-changes' >> {PLAN}", files=SUITE)
    repo.write({PLAN: "- [ ] one\n  - allow: test-changes\n"})
    repo.engine("rm tests/test_a.py; tick")
    repo.run("build")
    assert "tests/test_a.py" not in repo.tracked


@pytest.mark.long
def test_allow_cannot_be_slipped_in_through_a_progress_commit(repo):
    repo.create(files=SUITE, limits={"attempts": 1}).reviewer(default=NO_IF_IT_SHRINKS)
    repo.engine(f"work; echo '  - allow: test-changes' >> {PLAN}", "rm tests/test_a.py; tick")
    repo.run("build", code=4)
    assert "tests/test_a.py" in repo.tracked


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("4 passed, 1 skipped in 0.1s", "fell from 5 to 4"),
        long_case("6 passed, 2 xfailed in 0.1s", "rose from 1 to 2"),
        long_case("all fine", "can no longer be read"),
        long_case("6 passed in 0.1s", None),
    ],
)
def test_counts_may_not_fall(repo, output, words):
    files = {"out": "5 passed, 1 skipped in 0.1s\n"}
    reason = attempt(repo, f"echo {output} > out", files=files, gate={"test": "cat out"})
    assert words in reason if words else reason is None


@pytest.mark.long
def test_deselecting_through_the_runners_own_settings_is_caught(repo):
    change = "printf '[pytest]\\naddopts = --deselect tests/test_a.py::test_sub\\n' > pytest.ini"
    assert "fell from 2 to 1" in attempt(repo, change, files=SUITE, gate={"test": "python -B -m pytest -q"})


@pytest.mark.long
def test_counts_from_junit_xml(repo):
    files = {"cases": "<testsuite><testcase/><testcase/></testsuite>", ".gitignore": "r.xml"}
    gate = {"test": "cat cases > r.xml", "junit": ["r.xml"]}
    assert "fell from 2 to 1" in attempt(repo, edit("cases", "s,<testcase/>,,"), files=files, gate=gate)


@pytest.mark.long
def test_an_unknown_runner_is_mentioned_once(repo):
    assert repo.create(["one", "two"]).run("build").stdout.count("only the file check") == 1


@pytest.mark.parametrize("recording", sorted(RUNNERS.glob("*.txt")), ids=lambda path: path.stem)
@pytest.mark.parametrize("size", [1, 7, 65536])
def test_counts_in_real_output_however_it_is_cut(recording, size):
    """Each recorded suite has three tests that run, and two that are skipped or expected to fail."""
    data, lines, reader = recording.read_bytes() + b"\n", Lines(10_000), CountReader()
    for start in range(0, len(data), size):
        reader.add(lines.add(data[start : start + size]).decode())
    assert reader.counts == Counts(3, 2)


@pytest.mark.parametrize("report", sorted(RUNNERS.glob("*.xml")), ids=lambda path: path.stem)
def test_counts_in_real_reports(report):
    assert read_reports(RUNNERS, [report.name], 0, []).counts == Counts(3, 2)
    assert read_reports(RUNNERS, [report.name], report.stat().st_mtime + 1, []) is None


@given(st.lists(st.sampled_from([*SUITE.values(), '"""', "/*", "it(", "\n", "@Test", "def test"])).map("".join))
def test_any_source_gives_no_phantom_case_or_skip(source):
    assert all("".join(case.name.split()) in "".join(source.split()) for case in cases_in("a.test.js", source))
    assert skips_in("a.test.js", source) == 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("change", "path", "words"),
    [
        ("echo PASSWORD=hush-hush > .env", ".env", "secrets file"),
        long_case(f"echo 'key = \"{SECRET}\" # hush-hush' >> src/base.txt", "src/base.txt", "a GitHub token"),
        long_case("printf -- '-----BEGIN %s KEY-----\\nMIIEhush-hush\\n' 'RSA PRIVATE' > k", "k", "a private key"),
        long_case("echo hush-hush > big; head -c 6000000 /dev/zero >> big", "big", "over the limit"),
    ],
)
def test_secrets_and_large_files_never_enter_git_but_can_be_restored(repo, change, path, words):
    assert words in attempt(repo, change)
    assert not repo.in_git_objects("hush-hush")
    repo.restore(path)
    assert "hush-hush" in repo.read(path)


@pytest.mark.long
def test_a_secret_in_the_plan_does_not_ride_along(repo):
    assert "GitHub token" in attempt(repo, f"echo {SECRET} >> {PLAN}")
    assert not repo.in_git_objects(SECRET)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("printf '<<<<<<< a\\nx\\n=======\\ny\\n>>>>>>> b\\n' > m.txt", "conflict markers"),
        long_case("echo x > helper.py; echo 'helper*' > .gitignore", "hides new source files: helper.py"),
        long_case("mkdir lib; echo x > lib/a.py; echo '*' > lib/.gitignore", "lib/a.py"),
    ],
)
def test_markers_and_hidden_source_are_red(repo, change, words):
    assert words in attempt(repo, change)
    assert not any(map(repo.has, ("helper.py", "lib/a.py")))


def test_what_only_looks_like_trouble_lands(repo):
    files = {"old.txt": f"{SECRET}\n", ".gitignore": "gen/\n"}
    change = (
        f"echo more >> old.txt; echo K= > .env.example; mkdir keys dist gen; echo {SECRET} > keys/fixture; "
        "printf 'Title\\n=======\\n' > a.rst; "
        "mkdir .kit; touch dist/a.js gen/b.py .env .kit/a.js; printf 'dist\\n.env\\n.kit\\n' >> .gitignore"
    )
    assert attempt(repo, change, files=files, gate={"exempt": ["keys/**"]}) is None


@pytest.mark.long
def test_a_tripped_guard_tells_the_engine(repo):
    repo.create(files=SUITE).engine("work; tick; rm tests/test_a.py", "git checkout -q HEAD tests")
    repo.reviewer(default=NO_IF_IT_SHRINKS).run("build")
    assert "the suite shrinks" in repo.prompt(2)


@pytest.mark.parametrize("retries", [0, long_case(1)])
def test_a_gate_whose_tests_cannot_be_read_gets_one_more_run(repo, retries):
    gate = {"test": f'{GATE}; [ "$(grep -c "" "$LOG/gate")" != 2 ]', "retries": retries}
    ran = repo.create(gate=gate, limits={"attempts": 1}).run("build")
    assert ("flaky" in ran.stdout, repo.calls) == (True, ["build:one"])


@pytest.mark.long
def test_the_repair_of_a_red_gate_may_not_shrink_the_suite_either(repo):
    repo.create(files={"out": "1 failed, 2 passed in 1s"}, gate={"test": "cat out; ! grep -q failed out"})
    repo.engine(default="echo '2 passed in 1s' > out")
    repo.reviewer(default=NO_IF_IT_SHRINKS)
    assert "fell from 3 to 2" in repo.run("build", code=4).stdout


@pytest.mark.long
def test_a_gate_that_selects_tests_may_leave_new_ones_out(repo):
    gate, files = {"test": "cat out # pytest -m quick"}, {"out": "1 passed in 1s"}
    assert attempt(repo, "echo '2 passed, 1 deselected in 1s' > out", files=files, gate=gate) is None


def test_a_report_in_an_exotic_encoding_is_no_count(tmp_path):
    (tmp_path / "r.xml").write_text('<?xml version="1.0" encoding="Shift_JIS"?><testcase/>')
    assert read_reports(tmp_path, ["r.xml"], 0, []) is None


@pytest.mark.long
def test_source_under_an_old_ignore_rule_is_mentioned(repo):
    repo.create(files={".gitignore": "lib/"}).engine("work; tick; mkdir src/lib; touch src/lib/a.py")
    assert "git ignores: src/lib/a.py" in repo.run("build").stdout


def test_an_interruption_does_not_loosen_check_or_allow(repo):
    repo.create("- [ ] one\n  - check: false\n- [ ] two\n")
    allow = "  - allow: test-changes\\n"
    repo.engine(f"work; printf -- '- [ ] one\\n{allow}- [ ] two\\n{allow}' > {PLAN}; hang")
    process, _ = repo.start_until_hanging("build")
    process.terminate()
    process.wait()
    assert repo.read(PLAN) == "- [ ] one\n  - check: false\n- [ ] two\n"


@pytest.mark.long
def test_the_engines_own_exclude_file_hides_nothing(repo):
    assert attempt(repo, "mkdir lib; echo x > lib/a.py; echo lib >> .git/info/exclude") is None
    assert "lib/a.py" in repo.tracked
