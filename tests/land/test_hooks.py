"""The user's commit hooks, and signing."""

import pytest

from tests.harness import CONFIG, PLAN, is_running
from tests.helpers import HANG, long_case
from vralphy.attempt.hooks import is_final


@pytest.mark.long
@pytest.mark.parametrize("culprit", ["pre-commit", "commit-msg", "signer"])
def test_a_hanging_hook_or_signer_ends_the_run_with_the_work_kept(repo, culprit):
    repo.create(limits={"git": "1s"}).hook(
        culprit, HANG if culprit == "signer" else f"[ -f src/one.txt ] || exit 0; {HANG}"
    )
    repo.git("config", "gpg.program", str(repo.root / ".git/hooks/signer"))
    repo.git("config", "commit.gpgsign", str(culprit == "signer"))
    assert "gave no answer in 1s" in repo.run("build", code=1).stderr
    assert not is_running(repo.logged("hanging"))
    assert (repo.subjects, repo.status, repo.has(".git/index.lock")) == ([], "", False)
    assert repo.saves()[-1]["files"][-1] == "src/one.txt"


@pytest.mark.parametrize("exit_code", [0, long_case(1)])
def test_a_formatting_hook_is_obeyed_before_the_gate(repo, exit_code):
    repo.create(gate={"test": "! grep -rs ugly src"})
    repo.hook("pre-commit", f"grep -qs ugly src/one.txt || exit 0; echo neat > src/one.txt; exit {exit_code}")
    repo.engine("work ugly; tick")
    repo.run("build")
    assert (repo.git("show", "HEAD:src/one.txt"), len(repo.calls)) == ("neat", 1)


@pytest.mark.parametrize(
    ("name", "hook"), [("pre-commit", "! grep -qs fine src/one.txt"), long_case("commit-msg", 'grep -q ^feat: "$1"')]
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
    at_the_commit = 'echo >> "$LOG/hook"; [ "$(grep -c "" "$LOG/hook")" = 3 ] || exit 0'
    repo.hook("pre-commit", f"{at_the_commit}; echo BUG > src/one.txt; git add src")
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


STRIP = 'for f in $(git diff --cached --name-only); do grep -q " $" $f && sed -i "s/ *$//" $f && %s; done'


@pytest.mark.long
@pytest.mark.parametrize("after_fixing", ["git add $f", "code=1"])
@pytest.mark.parametrize("command", [["build"], ["build", "--parallel", "2"], ["plan"]])
def test_a_hooks_reformatting_of_uncommitted_inputs_is_kept(repo, after_fixing, command):
    repo.create().hook("pre-commit", STRIP % after_fixing + "; exit ${code:-0}")
    repo.write(
        {"specs/new.md": "# New \n", ".vralphy/prompts/spec.md": "Ask \n", CONFIG: repo.read(CONFIG) + "# Mine \n"}
    )
    repo.engine(
        default=f"[ $VRALPHY_PHASE = plan ] || {{ work; tick; }}; grep -q Note {PLAN} || echo 'Note ' >> {PLAN}"
    )
    assert not repo.run(*command, "--json").events("attempt_failed")
    assert (repo.status, repo.git("show", "HEAD:specs/new.md"), repo.git("grep", " $", check=False)) == (
        "",
        "# New",
        "",
    )


@pytest.mark.long
def test_no_hook_changes_the_settings(repo):
    repo.create(limits={"attempts": 1}).hook("pre-commit", f"sed -i 's/BUG/NOTHING/' {CONFIG}")
    repo.write({CONFIG: repo.read(CONFIG) + "# Mine\n"})
    repo.run("build")
    assert "BUG" in repo.git("show", f"HEAD:{CONFIG}")


NOT_ON_MAIN = '[ "$(git branch --show-current)" != main ] || { echo "no commits on main"; exit 1; }'


@pytest.mark.parametrize(
    ("name", "hook", "calls"),
    [
        ("pre-commit", NOT_ON_MAIN, 0),
        long_case("pre-commit", "lint-all", 0),
        long_case("pre-commit", "echo never; exit 1", 1),
        long_case("pre-commit", "echo never:; git diff --cached --name-only; echo sorry; exit 1", 1),
        long_case("pre-commit", "#!/usr/bin/env no-such-ruby\n", 0),
        long_case("commit-msg", 'echo No ticket in:; head -1 "$1"; exit 1', 1),
        long_case("commit-msg", 'grep -q ^Signed-off-by "$1" || { echo sign it; exit 1; }', 1),
    ],
)
def test_a_hook_that_refuses_everything_is_found_out_first(repo, name, hook, calls):
    repo.create(["one", "two"]).hook(name, hook)
    [finding] = (found for found in repo.run("doctor", "--json", code=1).json["checks"] if found["check"] == "hooks")
    assert finding["level"] == "fail"
    assert "refuses every commit" in repo.run("build", code=1).stderr
    assert (len(repo.calls), "[!]" in repo.read(PLAN), bool(repo.saves())) == (calls, False, bool(calls))
    repo.assert_no_threads_left()


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--parallel", "2"]])
def test_rules_on_branches_and_on_empty_commits_stop_no_good_run(repo, flags):
    rule = 'b=$(git branch --show-current); [ $b = feature ] || { echo "bad branch $b"; exit 1; }'
    repo.create().hook("pre-commit", f"{rule}; git diff --cached --name-only | grep -q src")
    repo.run("build", "--branch", "feature", *flags)
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_doctor_lets_no_hook_change_the_users_files(repo):
    repo.create().hook("pre-commit", "echo neat > src/base.txt; git add src")
    assert "they accept a commit" in repo.run("doctor").stdout
    assert (repo.status, repo.read("src/base.txt")) == ("", "base\n")


@pytest.mark.parametrize(
    ("complaint", "is_about_the_branch"),
    [
        ("don't commit to branch...Failed\n- hook id: no-commit-to-branch", True),
        ("Direct commits to 'main' are not allowed", True),
        ("main is protected", True),
        ("Use type(scope): subject. See CONTRIBUTING.md on the main branch", False),
        ("Coverage for branches (70%) does not meet global threshold", False),
        ("Nothing to commit on this branch", False),
    ],
)
def test_only_a_rule_on_the_branch_is_final(complaint, is_about_the_branch):
    assert is_final(complaint, "main") == is_about_the_branch
