"""What the sandbox does and does not confine."""

import subprocess
from pathlib import Path

import pytest

from tests.harness import VRALPHY, script

PROBE = """
git="$HOME/../project/.git"
for path in "$HOME/file" "$HOME/.cache/file" "$HOME/granted/file" "$TMPDIR/file" \
    $git/hooks/pre-push $git/config $git/vralphy/file $git/refs/file $git/../src/base.txt; do
  (: >> "$path") 2>/dev/null && echo "$path"
done | sed "s,.*home/,,; s,.*/tmp/file,tmp,; s,.*/.git/,.git/," > "$LOG/$1.wrote"
cat "$HOME/.ssh/key" "$HOME/.aws/credentials" "$HOME/.git-credentials" "$HOME/plain" > "$LOG/$1.read"
rm -f $git/refs/file
"""


@pytest.fixture
def sandboxed(confined):
    repo = confined
    secrets = (".ssh/key", ".aws/credentials", ".git-credentials")
    repo.write({f"../home/{name}": "secret\n" for name in secrets})
    repo.write({f"../home/{name}": "plain\n" for name in ("plain", ".cache/a", "granted/a")})
    script(repo.bin / "probe", PROBE)
    repo.create(gate={"test": "probe gate"}, sandbox_writable=["../log", "~/granted"])
    return repo


def test_engine_and_gate_are_confined_by_default(sandboxed):
    sandboxed.engine("probe engine; work; tick")
    assert "in the sandbox" in sandboxed.run("build").stdout
    for who in ("engine", "gate"):
        assert sandboxed.logged(f"{who}.wrote").split() == [".cache/file", "granted/file", "tmp"]
        assert sandboxed.logged(f"{who}.read") == "plain\n"


@pytest.mark.long
def test_no_sandbox_confines_nothing(sandboxed):
    sandboxed.run("build", "--no-sandbox")
    assert len(sandboxed.logged("gate.wrote").split()) == 9


def test_a_read_only_call_cannot_write_to_the_project(sandboxed):
    sandboxed.engine("tick", """touch new || echo '{"verdict": true}'""")
    sandboxed.run("build")
    assert sandboxed.calls == ["build:one", "review:one"]


@pytest.mark.long
def test_a_crash_ends_a_sandboxed_engine_and_resumes(sandboxed):
    sandboxed.engine("work; hang", "tick")
    process, engine = sandboxed.start_until_hanging("build")
    process.kill()
    sandboxed.run("build")
    assert not Path(f"/proc/{engine}").exists()
    assert sandboxed.subjects == ["one"]


@pytest.mark.long
def test_without_bubblewrap_auto_says_what_is_covered_and_true_refuses(repo):
    repo.create(engine="codex").pose_as("codex")
    assert "bubblewrap" in repo.run("build", "--sandbox", code=1).stderr
    assert repo.calls == []
    assert "codex's own sandbox" in repo.run("build").stdout
    assert "workspace-write" in repo.logged("1.argv")


@pytest.mark.long
def test_a_fresh_home_gets_the_caches_of_installed_programs(confined):
    confined.pose_as("cargo")
    gate = "mkdir -p ~/.cache/tool ~/rust/registry/index && : > ~/rust/.package-cache && ! touch ~/rust/config.toml"
    confined.create(gate={"test": gate}, sandbox_writable=["../log"])
    confined.run("build", env={"CARGO_HOME": str(confined.home / "rust")})
    assert (confined.calls, (confined.home / ".m2").exists()) == (["build:one"], False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("gate", "path"),
    [
        ("mkdir -p ~/.tool/state", "~/.tool"),
        ('echo > "$HOME/my data/file"', "~/my data"),
        ("""python -c 'import os; os.makedirs(os.path.expanduser("~/.local/a/b"), exist_ok=True)'""", "~/.local/a"),
        ("cat ~/.aws/config", "~/.aws"),
    ],
)
def test_a_gate_that_the_sandbox_fails_is_told_the_path_and_no_engine_is_paid(confined, gate, path):
    confined.write({f"../home/{name}": "" for name in ("my data/a", ".aws/config", ".local/b")})
    confined.create(gate={"test": gate}, sandbox_writable=["../log"])
    for command in (["init", "--no-ai"], ["doctor"], ["build"]):
        ran = confined.run(*command, code=None)
        assert f'keeps it from "{path}"' in " ".join(ran.text.split()), ran.text
    assert (ran.code, confined.calls) == (1, [])
    (confined.home / path[2:]).mkdir(exist_ok=True)
    confined.configure(gate={"test": gate}, sandbox_writable=["../log", path])
    confined.run("build")


@pytest.mark.long
def test_a_refused_set_up_and_a_nested_sandbox_are_named_too(confined):
    confined.create(gate={"test": "test -e ~/.tool"}, threads={"setup": "mkdir ~/.tool"})
    assert '"~/.tool"; create that' in confined.run("build", code=1).stderr
    confined.configure(gate={"test": "bwrap --ro-bind / / --unshare-user --uid 5 true"})
    assert "sandbox = false" in confined.run("build", code=1).stderr


@pytest.mark.long
def test_a_gate_that_is_red_anywhere_is_repaired(confined):
    gate = "touch $(git rev-parse --path-format=absolute --git-common-dir)/hooks/new; test -e src/fixed"
    confined.create(gate={"test": gate}, sandbox_writable=["../log"]).engine("touch src/fixed")
    assert "sandbox_writable" not in confined.run("build").text


@pytest.mark.long
def test_gpu_and_kvm_are_passed_through(confined):
    assert confined.offer("unshare", "mount")
    gate = "head -c1 /dev/kvm /dev/nvidia0 /dev/dri/card0 && ! test -e /dev/sda"
    confined.create(gate={"test": gate}, sandbox_writable=["../log"])
    own_dev = """set -e; mkdir -p ../dev/dri; cd ../dev
    for name in null zero full random urandom tty; do touch $name; mount --bind /dev/$name $name; done
    for name in kvm nvidia0 dri/card0 sda; do touch $name; mount --bind /dev/zero $name; done
    mount --rbind . /dev; cd ../project; exec "$@" """
    argv = ["unshare", "-rm", "sh", "-c", own_dev, "sh", *VRALPHY, "build", "--sandbox"]
    subprocess.run(argv, cwd=confined.root, env=confined.env, check=True)
    assert confined.calls == ["build:one"]
