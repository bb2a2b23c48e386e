"""The user's commit hooks, and signing."""

import pytest

from tests.harness import is_running
from tests.helpers import HANG, long_case


@pytest.mark.long
@pytest.mark.parametrize("culprit", ["pre-commit", "commit-msg", "signer"])
def test_a_hanging_hook_or_signer_ends_the_run_with_the_work_kept(repo, culprit):
    repo.create(limits={"git": "1s"}).hook(culprit, HANG)
    repo.git("config", "gpg.program", str(repo.root / ".git/hooks/signer"))
    repo.git("config", "commit.gpgsign", str(culprit == "signer"))
    assert "gave no answer in 1s" in repo.run("build", code=1).stderr
    assert not is_running(repo.logged("hanging"))
    assert (repo.subjects, repo.status, repo.has(".git/index.lock")) == ([], "?? src/one.txt", False)


@pytest.mark.parametrize("exit_code", [0, long_case(1)])
def test_a_formatting_hook_is_obeyed_before_the_gate(repo, exit_code):
    repo.create(gate={"test": "! grep -rs ugly src"})
    repo.hook("pre-commit", f"grep -q ugly src/one.txt || exit 0; echo neat > src/one.txt; exit {exit_code}")
    repo.engine("work ugly; tick")
    repo.run("build")
    assert (repo.git("show", "HEAD:src/one.txt"), len(repo.calls)) == ("neat", 1)


@pytest.mark.parametrize(
    ("name", "hook"), [("pre-commit", "grep -q neat src/one.txt"), long_case("commit-msg", 'grep -q ^feat: "$1"')]
)
def test_a_refusing_hook_is_a_red_attempt(repo, name, hook):
    repo.create().hook(name, f"{hook} || {{ echo house rules; exit 1; }}")
    repo.engine("work; tick", "work neat; echo 'Subject: feat: one'")
    repo.run("build")
    assert "house rules" in repo.prompt(2)
    assert repo.subjects == ["feat: one"]


@pytest.mark.long
def test_what_a_hook_slips_into_the_commit_is_gated(repo):
    repo.create(limits={"attempts": 1})
    second_run = 'echo >> "$LOG/hook"; [ "$(grep -c "" "$LOG/hook")" = 2 ] || exit 0'
    repo.hook("pre-commit", f"{second_run}; echo BUG > src/one.txt; git add src")
    repo.run("build", code=4)
    repo.assert_never_red()


@pytest.mark.long
def test_a_hook_that_never_settles_lands_nothing(repo):
    repo.create(limits={"attempts": 1})
    repo.hook("pre-commit", "[ -f src/one.txt ] || exit 0; echo $$ >> src/one.txt; git add src")
    assert "keeps differing" in repo.run("build", code=4).stdout
    assert "src/one.txt" not in repo.tracked


@pytest.mark.long
def test_commits_are_signed_as_the_user_has_set(repo):
    repo.create()
    signer = 'cat >/dev/null; printf "\\n[GNUPG:] SIG_CREATED \\n" >&2; '
    signer += 'printf -- "-----BEGIN PGP SIGNATURE-----\\nsigned\\n-----END PGP SIGNATURE-----\\n"'
    repo.hook("signer", signer)
    repo.git("config", "gpg.program", str(repo.root / ".git/hooks/signer"))
    repo.git("config", "commit.gpgsign", "true")
    repo.run("build")
    assert "gpgsig" in repo.git("cat-file", "commit", "HEAD")


def test_a_hook_that_adds_everything_leaves_the_users_files_out(repo):
    repo.create().hook("pre-commit", "git add -A")
    repo.write({"my [1].txt": "private"})
    repo.run("build")
    assert not repo.in_git_objects("private")
