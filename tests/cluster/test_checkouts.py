"""A worker's checkout gives the same work and the same verdict as one on the user's machine."""

import shutil
import subprocess

import pytest

from tests.cluster.test_nights import notices
from tests.harness import wait_for

pytestmark = pytest.mark.cluster


def test_a_gate_that_compares_with_another_branch(net):
    gate = "! git diff --name-only origin/main -- src | xargs -r grep -l BUG | grep ."
    user = net.start(net.a).user.create(gate={"test": gate})
    user.git("update-ref", "refs/remotes/origin/main", "HEAD")
    user.git("checkout", "-qb", "private")
    user.write({"diary": "on-a-private-branch"})
    user.commit("Private")
    user.git("checkout", "-q", "main")
    net.a.engine("work BUG; tick", "work")
    net.build()
    assert (user.read("src/one.txt"), net.a.calls) == ("fine\n", ["build:one", "fix:one"])
    assert not net.a.holds("on-a-private-branch")


def with_secrets(net):
    user = net.start(net.a).user.create()
    assert user.offer("git-crypt")
    subprocess.run([user.bin / "git-crypt", "init"], cwd=user.root, env=user.env, check=True, capture_output=True)
    user.write({".gitattributes": "*.sec filter=git-crypt\n", "a.sec": "first-plain\n", "b.sec": "second-plain\n"})
    user.commit("Add secrets")
    return user


def test_encrypted_files_survive_a_move_and_an_edit(net):
    user = with_secrets(net)
    net.a.engine(
        "work BUG; mv a.sec moved.sec; echo more >> b.sec; echo new > c.sec", 'cp moved.sec "$LOG"; work; tick'
    )
    ran = net.build()
    assert [user.read(name) for name in ("moved.sec", "b.sec", "c.sec")] == ["first-plain\n", "second-plain\n", "new\n"]
    assert (user.status, "b.sec" in notices(ran, "left_out")[0], net.a.holds("-plain")) == ("", True, False)


@pytest.mark.parametrize("change", ["echo more >> b.sec", "mv b.sec moved.sec"])
def test_work_on_encrypted_files_is_saved_but_not_resumed_after_a_crash(net, change):
    user = with_secrets(net)
    net.a.engine(f"{change}; hang", "work; tick")
    build = net.start_build()
    wait_for(lambda: net.a.hanging)
    build.kill()
    net.build()
    assert (user.subjects[-1], user.read("b.sec")) == ("one", "second-plain\n")
    assert "b.sec" in user.run("restore").stdout
    assert not user.in_git_objects("second-plain")


def test_only_whole_names_of_branches_count(net):
    user = net.start(net.a).user.create(gate={"test": "true test origin"})
    user.git("checkout", "-qb", "test/private")
    user.write({"diary": "on-a-private-branch"})
    user.commit("Private")
    user.git("update-ref", "refs/remotes/origin/other", "HEAD")
    user.git("checkout", "-qb", "c++", "main")
    net.a.engine("git for-each-ref --format='%(refname)' refs/heads refs/remotes > src/refs.txt; tick")
    net.build()
    assert user.read("src/refs.txt").split() == ["refs/heads/c++", "refs/heads/main"]
    assert not net.a.holds("on-a-private-branch")


def test_neither_setup_nor_the_workers_git_settings_hide_work(net):
    user = net.start(net.a).user.create(files={"app.txt": "a\n", "dir/c": "old\n"}, threads={"setup": "mkdir -p data"})
    (user.root / "link").symlink_to("dir")
    user.commit("Add a link")
    net.a.write({"../home/.config/git/ignore": "build/\n", "../home/.config/git/config": "[core]\nautocrlf = true\n"})
    files = "data/seed.csv", "build/make.sh", "link/c"
    net.a.engine(f"rm link; mkdir build link; touch {' '.join(files)}; echo b >> app.txt; tick")
    net.build()
    assert (set(files) - user.tracked, user.read("app.txt"), len(net.calls)) == (set(), "a\nb\n", 1)


def test_what_cannot_travel_is_kept_on_the_worker(net):
    net.start(net.a).user.create(["one", "two"])
    net.a.engine(
        "git init -q inner; echo in-inner > inner/x; mkdir -p a/.GIT; touch a/.GIT/f; work; tick", "work; tick"
    )
    [text] = notices(net.build("1", code=3), "left_out")
    [kept] = net.a.home.glob(".local/share/vralphy/cluster/*/*/left/*")
    assert (str(kept) in text, (kept / "inner/x").read_text()) == (True, "in-inner\n")
    shutil.rmtree(net.a.home / ".local/share/vralphy/cluster")
    net.build()
    assert net.user.subjects == ["one", "two"]


def test_servers_on_loopback_listen_nowhere_else(net):
    address = "tls://127.0.0.1:8786"
    net.a.serve("scheduler", address, until="listening").serve("worker", address, until="joined")
    assert {port.rpartition(":")[0] for port in net.a.listening} == {"127.0.0.1"}
