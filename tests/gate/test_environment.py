"""The clean checkout's packages and caches follow the commit, and never make a red one green."""

import pytest

from tests.harness import script
from tests.helpers import SUITE_GATE, create_with_suite

pytestmark = pytest.mark.long
INSTALL = "mkdir -p node_modules; cp package.json node_modules/dep"
NODE = {"package.json": "1\n", ".gitignore": "node_modules\n", "node_modules/dep": "1\n"}
PRUNE = "git reflog expire --expire=now --expire-unreachable=now --all; git gc -q --prune=now"


def create_with_setup(repo, setup, files, tasks=("one",), **config):
    script(repo.bin / "install", setup)
    return create_with_suite(repo, tasks, files, threads={"setup": "install"}, **config)


def add_submodule(repo):
    library = repo.folder / "library"
    repo.git("init", "-q", str(library))
    (library / ".gitignore").write_text("*.o\n")
    repo.git("-C", str(library), "add", ".")
    repo.git("-C", str(library), "commit", "-qm", "Start")
    repo.git("submodule", "-q", "add", str(library), "sub")
    repo.commit("Add a submodule")


def test_a_setup_that_generates_code_runs_again_for_a_changed_source(repo):
    create_with_setup(repo, "mkdir -p gen; cp api gen/api", {"api": "v1\n", ".gitignore": "gen/\n"})
    repo.engine("echo v2 > api; echo 'grep -q v2 gen/api' > t_1.sh; tick")
    repo.run("build")
    assert repo.subjects == ["one"]


def test_a_client_generated_into_the_packages_follows_its_schema(repo):
    files = NODE | {"schema.prisma": "email\n", "t_0.sh": "grep -q email node_modules/client"}
    create_with_setup(repo, f"{INSTALL}; cp schema.prisma node_modules/client", files)
    repo.engine("echo renamed > schema.prisma; tick")
    repo.run("build", code=4)
    assert repo.git("show", "HEAD:schema.prisma") == "email"


def test_a_lock_file_that_the_setup_updates_joins_a_later_attempt_too(repo):
    setup = f"{INSTALL}; cmp -s package.json package-lock.json || cp package.json package-lock.json"
    repo.offer("cmp")
    create_with_setup(repo, setup, NODE | {"package-lock.json": "1\n"}, attempts=2)
    repo.engine("echo 2 > package.json; echo false > t_1.sh; tick", "echo true > t_1.sh")
    repo.run("build")
    assert repo.git("show", "HEAD:package-lock.json") == "2"


def test_a_cache_that_a_red_gate_filled_is_gone_for_the_next(repo):
    gate = {"test": f"mkdir -p node_modules/.cache; cp src/* node_modules/.cache; {SUITE_GATE}"}
    create_with_suite(repo, ["one", "two"], NODE, gate, threads={"copy": ["node_modules"]})
    repo.by_task(one="work; echo false > t_1.sh; tick", two="echo 'ls node_modules/.cache/one.txt' > t_2.sh; tick")
    repo.run("build", code=4)
    assert "t_2.sh" not in repo.tracked


def test_what_a_green_gate_wrote_for_a_refused_commit_is_gone_too(repo):
    files, gate = {".gitignore": "dev.db\n", "dev.db": ""}, {"test": f"cat src/* >> dev.db; {SUITE_GATE}"}
    create_with_suite(repo, ["one", "two"], files, gate, threads={"copy": ["dev.db"]})
    repo.hook("commit-msg", '! grep -qw one "$1"')
    repo.by_task(one="work users; tick", two="echo 'grep -q users dev.db' > t_2.sh; tick")
    repo.run("build", code=4)
    assert "t_2.sh" not in repo.tracked


def test_a_submodule_is_cleaned_between_gates(repo):
    gate = {"test": f"for s in src/*; do cp $s sub/$(basename $s).o; done; {SUITE_GATE}"}
    create_with_setup(repo, "git submodule -q update --init", {}, ["one", "two"], gate=gate)
    add_submodule(repo)
    repo.by_task(one="work; echo false > t_1.sh; tick", two="echo 'ls sub/one.txt.o' > t_2.sh; tick")
    repo.run("build", code=4)
    assert "t_2.sh" not in repo.tracked


def test_packages_go_back_when_the_engine_has_put_the_manifest_back_itself(repo):
    create_with_setup(repo, INSTALL, NODE, attempts=2)
    repo.engine("echo 2 > package.json; install; echo false > t_1.sh; tick", "git checkout package.json")
    repo.run("build", code=4)
    assert repo.read("node_modules/dep") == "1\n"


def test_an_interrupted_upgrade_in_place_resumes(repo):
    files = NODE | {"t_0.sh": "grep -qxFf package.json node_modules/dep"}
    create_with_setup(repo, INSTALL, files, gate={"clean": False})
    repo.engine("echo 2 > package.json; install; hang", "install; tick")
    process, _ = repo.start_until_hanging("build")
    process.terminate()
    process.wait()
    repo.run("build")
    assert repo.git("show", "HEAD:package.json") == "2"


def test_the_last_gated_tree_may_be_pruned(repo):
    create_with_suite(repo, files={"package.json": "1\n"}, attempts=3)
    red = "echo 2 > package.json; echo false $N > t_1.sh; tick"
    repo.engine(red, red, f"{PRUNE}; echo true > t_1.sh")
    repo.run("build")
    assert repo.subjects == ["one"]


@pytest.mark.parametrize("command", ["doctor", "build"])
def test_a_hook_that_the_setup_installs_does_not_replace_the_users(repo, command):
    create_with_setup(repo, 'echo "$PWD/lint" > "$(git rev-parse --git-common-dir)/hooks/pre-commit"', {})
    repo.hook("pre-commit", "true")
    repo.run(command)
    assert repo.read(".git/hooks/pre-commit") == "#!/bin/sh\ntrue\n"
