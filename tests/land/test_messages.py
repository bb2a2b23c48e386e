"""What a commit's message says."""

import pytest

from tests.harness import CONFIG
from tests.helpers import HANG, crash
from vralphy.land.message import message
from vralphy.settings.config import CommitConfig


def configure(repo, *lines):
    repo.write({CONFIG: repo.read(CONFIG) + "\n".join(["[commit]", *lines, ""])})
    repo.commit("Second")


def test_long_trailers_are_folded_as_git_reads_them(repo):
    gate = "true " + "and-a-long-argument " * 8 + "x"
    repo.create(gate={"test": gate}).hook("commit-msg", '! grep -E ".{101}" "$1"')
    repo.run("build")
    assert repo.git("log", "-1", "--format=%(trailers:key=Vralphy-Gate,valueonly,unfold)") == gate


def test_the_settings(repo):
    configure(
        repo.create(["T4: one"]), "trailers = false", "signoff = true", 'subject = "{ticket}: {subject} ({task})"'
    )
    repo.engine("work; tick; echo 'Subject: Add {task} $(x)'")
    repo.run("build", "--branch", "feature/AB-12-login")
    expected = "AB-12: Add {task} $(x) (T4)\n\nSigned-off-by: Person <person@example.com>"
    assert repo.git("log", "-1", "--format=%B") == expected


@pytest.mark.parametrize(
    ("template", "subject", "expected"),
    [
        ("[X-1] {subject}", "[X-1] Add it", "[X-1] Add it"),
        ("X-1 {{ subject }}", "Add it", "X-1 Add it"),
        ("{ticket}: {subject}", "Add it", "Add it"),
        ("feat({ticket}): {subject}", "fix(a): add it", "feat: add it"),
        ("{ticket} on {branch}: {subject}", "Add it", "on main: Add it"),
        ("X-1 {subject}", "a" * 100, f"X-1 {'a' * 95}…"),
    ],
)
def test_subjects(template, subject, expected):
    assert message(CommitConfig(subject=template), subject, branch="main", task="one", trailers={}) == f"{expected}\n"


@pytest.mark.long
@pytest.mark.parametrize("template", ["X-1", "{subject} {nothing}"])
def test_a_wrong_template_is_refused_with_its_line(repo, template):
    configure(repo.create(), f'subject = "{template}"')
    assert "config.toml:9: commit.subject: expected one line with {subject}" in repo.run("build", code=1).stderr


@pytest.mark.long
def test_a_subject_of_vralphys_own_is_made_conventional_if_a_hook_wants_that(repo):
    repo.create(["Add one."]).hook("commit-msg", 'grep -qE "^[a-z]+: [a-z].*[^.]$" "$1"')
    repo.run("build")
    assert (repo.subjects, len(repo.calls)) == (["chore: add one"], 1)


@pytest.mark.long
def test_without_trailers_a_crash_in_the_commit_is_still_settled(repo):
    configure(repo.create(), "trailers = false")
    repo.hook("post-commit", HANG)
    crash(repo.start_until_hanging("build")[0])
    for hook in (repo.root / ".git/hooks").glob("p*-commit"):
        hook.unlink()
    repo.run("build")
    assert repo.subjects == ["Second", "one"]
    repo.assert_never_red()
