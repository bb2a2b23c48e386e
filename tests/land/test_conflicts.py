"""A merge never takes one side in silence."""

import pytest

from tests.helpers import PARALLEL

pytestmark = pytest.mark.long
LINES = "".join(f"{number}\n" for number in range(40))


def race(repo, *, first, second, files, fix="true"):
    """Both tasks start from the same tip, and `first` lands before `second` is handed in."""
    repo.create(["one", "two"], files=files)
    landed = f"until git -C {repo.root} log --format=%s | grep -qx one; do sleep 0.05; done"
    repo.by_task(
        one=f"wait_for started; {first}; tick",
        two_build=f'touch "$LOG/started"; {second}; work; tick; {landed}',
        two_fix=fix,
    )
    return repo.run(*PARALLEL, "--json")


@pytest.mark.parametrize(
    ("first", "second"), [("mv old new", "sed -i s/^20$/twenty/ old"), ("sed -i s/^20$/twenty/ old", "mv old new")]
)
def test_an_edit_follows_a_move(repo, first, second):
    ran = race(repo, first=first, second=second, files={"old": LINES})
    assert (ran.events("attempt_failed"), repo.has("old")) == ([], False)
    assert repo.read("new") == LINES.replace("20", "twenty")


def test_a_mode_and_an_edit_both_stay(repo):
    race(repo, first="chmod +x run", second="echo more >> run", files={"run": "start\n"})
    assert (repo.git("ls-tree", "HEAD", "run")[:6], repo.read("run")) == ("100755", "start\nmore\n")


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (r"printf '\0one' > file", r"printf '\0two' > file", "Cannot merge binary files: file"),
        ("rm file", "echo more >> file", "file deleted in what has landed and modified in your work"),
        ("echo more >> file", "rm file", "file deleted in your work and modified in what has landed"),
        ("mv file a", "mv file b", "file renamed to a in what has landed and to b in your work"),
        ("ln -s file link", "ln -s src link", "Both sides have changed link"),
    ],
)
def test_the_engine_is_told_of_a_conflict_that_no_marker_shows(repo, first, second, words):
    ran = race(repo, first=first, second=second, files={"file": LINES})
    [red] = ran.events("attempt_failed")
    assert "it conflicts with what has landed since" in red["reason"]
    assert words in repo.prompt(3).partition("No conflict marker shows these")[2]


def test_both_versions_of_a_binary_file_are_kept(repo):
    race(repo, first=r"printf '\0one' > file", second=r"printf '\0two' > file", files={"file": "\0"})
    assert repo.read("file") == "\0one"
    repo.restore("file")
    assert repo.read("file") == "\0two"
