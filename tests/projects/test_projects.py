"""From `init` through `build --parallel 2` to a fresh clone that passes, with each project's real tools."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import PLAN, VRALPHY, script
from tests.helpers import PLAYBOOK, RESEARCH_FINDINGS, enable_side_call, json_answer
from tests.projects.examples import EXAMPLES
from tests.projects.toolchains import install_toolchains_at_home

pytestmark = pytest.mark.projects
GITS = Path(__file__).parents[2] / ".projects"
TRUST = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")  # for the package registries
NEEDS_PRICES = 'def test_prices():\n    assert "tea" in open("vendor/prices/list.txt").read()\n'
SETTINGS = 'engine = "fake"\n[engines.fake]\ncommand = ["stand-in"]\n'


def offer(repo, tools):
    if not repo.offer(*tools.split()):
        assert not os.environ.get("CI"), tools
        pytest.skip(f"needs {tools}")


def shell(repo, command, folder=None):
    done = subprocess.run(["sh", "-c", command], cwd=folder or repo.root, env=repo.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def prepare(repo, example, before_init=lambda: None):
    offer(repo, example.tools)
    repo.offer("bwrap", "readlink", "realpath")
    repo.env |= {name: os.environ[name] for name in TRUST if name in os.environ}
    repo.env["CGO_ENABLED"] = "0"
    install_toolchains_at_home(repo)
    if os.geteuid() == 0:  # a user who is not root has no way round a permission
        repo.vralphy = [shutil.which("unshare"), "--map-user=1000", "--map-group=1000", *VRALPHY]
    repo.write({repo.home / ".config/vralphy/config.toml": SETTINGS} | example.files)
    repo.git("init", "-q")
    shell(repo, example.install)
    repo.commit("feat: start")
    before_init()
    assert "the gate is green" in repo.run("init", "--no-ai").stdout.lower()
    repo.write(example.uncommitted | {PLAN: "# Plan\n\n- [ ] one\n- [ ] two\n"})
    repo.engine(default=f"F=$VRALPHY_TASK\n{example.engine}\ntick")


def assert_a_clone_passes(repo, example):
    repo.git("clone", "-q", ".", "../clone")
    shell(repo, f"{example.install} && {example.test}", repo.folder / "clone")


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_project(repo, name):
    prepare(repo, example := EXAMPLES[name])
    repo.run("doctor")
    ran = repo.run("build", "--parallel", "2", "--json")
    assert not ran.events("attempt_failed")
    assert [event["proof"] for event in ran.events("committed")] == ["tests", "tests"]
    assert (repo.status, [e for e in ran.events("notice") if e["kind"] in ("in_place", "ungated")]) == ("", [])
    assert_a_clone_passes(repo, example)


def build_with_uv(repo, before_init):
    prepare(repo, EXAMPLES["uv"], before_init)
    ran = repo.run("build", "--parallel", "2", "--json")
    assert not ran.events("attempt_failed")
    assert ([event["proof"] for event in ran.events("committed")], repo.status) == (["tests", "tests"], "")


def test_a_project_whose_tests_need_a_submodule(repo):
    def add_submodule():
        repo.write({"../prices/list.txt": "tea 3\n", "tests/test_prices.py": NEEDS_PRICES})
        shell(repo, "git init -q && git add . && git commit -qm Prices", repo.folder / "prices")
        repo.git("config", "--global", "protocol.file.allow", "always")
        repo.git("submodule", "add", "-q", str(repo.folder / "prices"), "vendor/prices")
        repo.commit("Add the prices")

    build_with_uv(repo, add_submodule)
    repo.git("clone", "-q", "--recurse-submodules", ".", "../clone")
    shell(repo, "uv run pytest", repo.folder / "clone")


def test_a_shallow_clone(repo):
    def keep_the_last_commit_alone():
        repo.git("commit", "-q", "--allow-empty", "-m", "Later")
        repo.git("clone", "-q", "--depth=1", f"file://{repo.root}", "../shallow")
        shell(repo, "mv .git ../origin.git && mv ../shallow/.git .git")

    build_with_uv(repo, keep_the_last_commit_alone)
    assert repo.git("rev-parse", "--is-shallow-repository") == "true"
    repo.git("push", "-q", "../origin.git", "HEAD:refs/heads/night")
    repo.git("clone", "-q", "--branch=night", "../origin.git", "../clone")
    shell(repo, "uv run pytest", repo.folder / "clone")


def test_a_plan_and_specs_that_git_ignores(repo):
    build_with_uv(repo, lambda: repo.write({".git/info/exclude": f"{PLAN}\nspecs\n.vralphy\nAGENTS.md\n"}))
    assert repo.read(PLAN) == "# Plan\n\n- [x] one\n- [x] two\n"
    assert not [path for path in repo.tracked if path == PLAN or path.startswith((".vralphy", "specs"))]
    assert_a_clone_passes(repo, EXAMPLES["uv"])


def test_vralphys_own_files_pass_the_projects_linters(repo):
    prepare(repo, example := EXAMPLES["pnpm"])
    awkward = "Use *a* and __b__,  see https://example.com and <b>this</b> [c][d]. " * 3
    repo.write({PLAN: "# Plan\n\n- [ ] one\n  - research: limits\n- [ ] two\n"})
    enable_side_call(repo, "reflect").by_task(
        f"F=$VRALPHY_TASK\n{example.engine}\ntick",
        one_research=json_answer(**RESEARCH_FINDINGS | {"answer": awkward}),
        two_build="echo 'throw 1;' > packages/cart/index.js; tick",
        two_reflect=json_answer(summary="s", causes=[], lessons=[awkward]),
    )
    repo.run("build", code=4, env={"VRALPHY_LIMITS_ATTEMPTS": "1"})
    assert ({PLAYBOOK, ".vralphy/research/limits.md"} <= repo.tracked, repo.status) == (True, "")
    assert "blocked:" in repo.git("show", f"HEAD:{PLAN}")
    assert_a_clone_passes(repo, example)


def test_git_crypt(repo):
    offer(repo, "git-crypt")
    repo.create(["one", "two"], gate={"test": "grep -q private *.key"})
    repo.git("crypt", "init")
    repo.write({".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "a.key": "private words"})
    repo.commit("Add a key")
    repo.engine(default="cat a.key > $VRALPHY_TASK.key; tick")
    repo.run("build", "--parallel", "2")
    assert (repo.read("two.key"), repo.in_git_objects("private words"), repo.status) == ("private words", False, "")
    assert repo.has(".git/git-crypt/keys/default")


def use_git(repo, name):
    if not (program := GITS / name / "bin/git").exists():
        pytest.skip("micromamba was not there to install it")
    (repo.bin / "git").unlink()
    script(repo.bin / "git", f'exec {program} "$@"')


@pytest.mark.parametrize("command", ["doctor", "build"])
def test_an_old_git_is_refused_by_name(repo, command):
    use_git(repo.create(), "old-git")
    assert "git 2.34.1 is too old; vralphy needs git 2.38" in repo.run(command, code=1).text


def test_hooks_in_gits_config(repo):
    use_git(repo.create(gate={"test": "! grep -rs ugly src"}), "new-git")
    repo.git("config", "hook.format.event", "pre-commit")
    repo.git("config", "hook.format.command", "sed -i s/ugly/neat/ src/*; git add -A")
    repo.write({"diary": "private"})
    repo.engine("work ugly; tick")
    repo.run("build")
    assert (repo.git("show", "HEAD:src/one.txt"), len(repo.calls), repo.in_git_objects("private")) == ("neat", 1, False)
    repo.git("config", "hook.format.command", "echo no commits on main; false")
    assert "no commits on main" in repo.run("doctor", code=1).stdout
