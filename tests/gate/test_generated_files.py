"""What the gate writes either joins the commit, which is gated again, or is noise."""

import pytest

from tests.helpers import NO_IF_IT_SHRINKS, create_with_suite, long_case

FILES = {"version": "1\n", "version.lock": "1\n"}
BUMP = "echo 2 > version; tick"


@pytest.mark.parametrize("clean", ["auto", False])
@pytest.mark.parametrize("mode", [[], long_case(["--parallel=2"])])
def test_a_lock_file_that_the_gate_updates_joins_the_commit(repo, clean, mode):
    create_with_suite(repo, files=FILES | {"t_0.sh": "cp version version.lock"}, gate={"clean": clean}).engine(BUMP)
    repo.run("build", *mode)
    assert (repo.git("show", "HEAD:version.lock"), repo.read("version.lock"), repo.status) == ("2", "2\n", "")
    assert (len(repo.calls), repo.gate_runs, len(repo.subjects)) == (1, 3, 1)


@pytest.mark.long
def test_a_lock_file_that_the_setup_updates_joins_the_commit(repo):
    files = {"package.json": "1\n", "package-lock.json": "1\n"}
    create_with_suite(repo, files=files, threads={"setup": "cp package.json package-lock.json"})
    repo.engine("echo 2 > package.json; tick")
    repo.run("build")
    assert (repo.git("show", "HEAD:package-lock.json"), repo.status) == ("2", "")


@pytest.mark.long
@pytest.mark.parametrize(
    ("path", "joins"),
    [
        ("src/__snapshots__/a.snap", True),
        long_case("src/schema_pb2.py", True),
        long_case("Cargo.lock", True),
        long_case("docs/api.json", True),
        ("report.xml", False),
        long_case("coverage/prettify.js", False),
        long_case("docs/.env", False),
    ],
)
def test_which_new_files_join(repo, path, joins):
    create_with_suite(repo, gate={"generated": ["docs/**"]})
    repo.engine(f"echo 'mkdir -p $(dirname {path}); echo x > {path}' > t_1.sh; tick")
    repo.run("build")
    assert (path in repo.tracked, repo.status, repo.gate_runs) == (joins, "", 2 + joins)


def test_what_the_first_gate_wrote_too_is_noise_even_if_the_engine_runs_the_tests(repo):
    create_with_suite(repo, ["one", "two"], {"t_0.sh": "echo $$ > stamp; echo $$ > report.out", "stamp": "0\n"})
    repo.engine(default="work; tick; echo $$ > report.out")
    repo.run("build")
    assert (repo.git("show", "HEAD:stamp"), "report.out" in repo.tracked, repo.gate_runs) == ("0", False, 3)


@pytest.mark.long
def test_a_file_that_differs_after_every_run_becomes_noise(repo):
    create_with_suite(repo, ["one", "two"], {"stamp": "0\n"}).by_task(one="echo 'echo $$ > stamp' > t_1.sh; tick")
    repo.run("build")
    assert (repo.git("show", "HEAD:stamp"), repo.gate_runs) == ("0", 4)


@pytest.mark.long
def test_gate_generated_beats_noise(repo):
    files = FILES | {"t_0.sh": "cp version version.lock", "version.lock": "stale\n"}
    create_with_suite(repo, files=files, gate={"generated": ["*.lock"]}).engine(BUMP)
    repo.run("build")
    assert repo.git("show", "HEAD:version.lock") == "2"


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        ("grep -qx 1 version.lock && cp version version.lock", "generated were added: version.lock"),
        ("rm -f tests/test_a.py", "the suite shrinks"),
    ],
)
@pytest.mark.long
def test_generated_files_must_pass_gate_and_guards_themselves(repo, test, reason):
    repo.without_side_calls("recover")  # a round would fail for the same reason again
    create_with_suite(repo, files=FILES | {"tests/test_a.py": "def test_a(): pass\n"})
    repo.reviewer(default=NO_IF_IT_SHRINKS).engine(f"echo '{test}' > t_1.sh; {BUMP}")
    [failed] = repo.run("build", "--json", code=4).events("attempt_failed")
    assert reason in failed["reason"]


@pytest.mark.long
def test_a_generated_file_never_joins_where_the_user_has_an_untracked_one(repo):
    gate = {"lint": "test ! -e bad", "test": "cp version Cargo.lock"}
    create_with_suite(repo, files={"version": "1\n", "bad": ""}, gate=gate).write({"Cargo.lock": "1\n"})
    repo.engine("rm bad")
    repo.run("build")
    assert (repo.status, repo.subjects[-1]) == ("?? Cargo.lock", "one")
