"""Links, pipes, filters and files that git refuses: no hang, no loss, and the next task goes on."""

import os

import pytest

from tests.harness import CONFIG, GUIDE, PLAN
from tests.helpers import long_case

ONCE = {"attempts": 1}


@pytest.mark.parametrize(
    "target",
    [
        "/dev/zero",
        long_case("../../home"),
        long_case("$PWD/src/base.txt"),
        long_case("../../project/src"),
        long_case("../.git"),
    ],
)
def test_a_link_out_of_the_repository_is_never_committed(repo, target):
    repo.with_side_calls().create(["one", "two"], limits=ONCE | {"rounds": 1}, gate={"exempt": ["**"]})
    repo.by_task(one=f"ln -sfn {target} src/link; tick", two="work; ln -s base.txt src/inside; tick")
    assert "src/link is a link that points out of the repository" in repo.run("build", code=4).stdout
    assert ("src/link" in repo.tracked, "src/inside" in repo.tracked, repo.status) == (False, True, "")
    repo.restore("src/link")
    assert (repo.root / "src/link").is_symlink()


@pytest.mark.parametrize(
    "path", [PLAN, long_case(GUIDE), long_case(CONFIG), long_case("src/base.txt"), long_case("x.log")]
)
@pytest.mark.parametrize(
    "make", ["mkfifo", long_case("ln -s /dev/zero"), long_case('ln -s "$LOG/pipe"'), long_case("ln -s /")]
)
def test_a_pipe_or_device_in_a_files_place_costs_at_most_its_task(repo, path, make):
    repo.offer("mkfifo")
    repo.create(["one", "two"], {".gitignore": "*.log\n"}, limits=ONCE, gate={"test": "! grep -s BUG src/one.txt"})
    os.mkfifo(repo.log / "pipe")
    repo.by_task(one=f"work BUG; tick; rm -f {path}; {make} {path}")
    repo.run("build", code=4)
    assert ("src/two.txt" in repo.tracked, repo.read("src/base.txt"), repo.status) == (True, "base\n", "")


@pytest.mark.long
@pytest.mark.parametrize(
    ("make", "path"),
    [
        (r"printf 'a\r\n' > run.bat", "run.bat"),
        long_case("echo x > a.bad", "a.bad"),
        long_case("mkdir .GIT; echo x > .GIT/x", ".GIT/x"),
    ],
)
def test_a_file_that_git_will_not_stage_is_a_red_attempt_and_is_saved(repo, make, path):
    repo.create(["one", "two"], {".gitattributes": "*.bad filter=broken\n"}, limits=ONCE)
    settings = {"core.autocrlf": "input", "core.safecrlf": "true", "filter.broken.clean": "false"}
    for key, value in (settings | {"filter.broken.required": "true"}).items():
        repo.git("config", key, value)
    repo.by_task(one=f'work; {make}; cp {path} "$LOG/made"; tick')
    assert "git will not stage" in repo.run("build", code=4).stdout
    assert (repo.subjects, repo.has(path)) == (["two"], False)
    repo.restore(path)
    assert (repo.root / path).read_bytes() == (repo.log / "made").read_bytes()


def create_with_notebook(repo, **config):
    repo.git("init", "-q")
    repo.git("config", "filter.strip.clean", "sed /^OUTPUT/d")
    files = {".gitattributes": "*.ipynb filter=strip\n", "a.ipynb": "one\ntwo\nthree\nfour\nOUTPUT: three hours\n"}
    return repo.create(files=files, limits=ONCE, **config)


@pytest.mark.long
def test_saved_work_keeps_what_a_filter_strips_and_still_merges(repo):
    create_with_notebook(repo).engine("printf 'OUTPUT: an hour\\nedit\\n' >> a.ipynb; work BUG; tick")
    repo.run("build", code=4)
    repo.write({"a.ipynb": "ONE\ntwo\nthree\nfour\n"})
    repo.commit("Later")
    repo.restore("a.ipynb")
    assert repo.read("a.ipynb") == "ONE\ntwo\nthree\nfour\nOUTPUT: an hour\nedit\n"


@pytest.mark.long
def test_landing_a_threads_work_saves_what_a_filter_hid_in_the_users_file(repo):
    create_with_notebook(repo).engine("echo edit >> a.ipynb; tick")
    repo.run("build", "--parallel=2")
    repo.restore("a.ipynb")
    assert "OUTPUT: three hours" in repo.read("a.ipynb")


@pytest.mark.long
@pytest.mark.parametrize("mode", ["--worktree", "--parallel=2"])
def test_a_nested_repository_outlives_its_worktree(repo, mode):
    repo.create().engine(
        "git init -q pkg; echo PRECIOUS > pkg/lib; git -C pkg add lib; git -C pkg commit -qm Inner; work; tick"
    )
    repo.run("build", mode)
    repo.restore("pkg/lib")
    assert (repo.read("pkg/lib"), repo.git("-C", "pkg", "log", "--format=%s")) == ("PRECIOUS\n", "Inner")


PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.mark.parametrize(
    "misuse",
    [
        f"git add -A; git commit -qm sneaked; {PRUNE}",
        long_case(f"{PRUNE}; git add -A; git commit -qm sneaked"),
        long_case(f"git commit -qa --amend -m sneaked; {PRUNE}"),
        long_case(f"git reset -q --hard HEAD~1; git clean -qfd; {PRUNE}"),
        long_case(f"git switch -qc side; git add -A; git commit -qm sneaked; {PRUNE}"),
        long_case(PRUNE),
    ],
)
def test_pruning_objects_and_reflogs_stops_nothing_and_hides_no_commit(repo, misuse):
    repo.create(["one", "two", "three"], limits=ONCE).write({"specs/new.md": "# Uncommitted\n"})
    repo.by_task(one=f"{PRUNE}; work; tick", two=f"work BUG; tick; {misuse}")
    repo.run("build", code=4)
    assert (repo.subjects, "specs/new.md" in repo.tracked, repo.status) == (["one", "three"], True, "")


@pytest.mark.long
def test_a_pipe_in_place_of_an_ignore_file_does_not_hold_git_up(repo):
    repo.create(["one", "two"], limits={"attempts": 1}).offer("mkfifo")
    repo.by_task(one="work BUG; mkdir d; touch d/x; mkfifo d/.gitignore; tick")
    repo.run("build", code=4)
    assert "src/two.txt" in repo.tracked


@pytest.mark.long
def test_what_a_filter_keeps_out_of_a_threads_commit_is_saved(repo):
    repo.create(files={".gitattributes": "*.ipynb filter=strip\n"})
    repo.git("config", "filter.strip.clean", "sed /^OUTPUT/d")
    repo.engine("printf 'code\\nOUTPUT\\n' > n.ipynb; tick")
    repo.run("build", "--parallel=2")
    repo.run("restore", "1")
    assert repo.read("n.ipynb") == "code\nOUTPUT\n"
