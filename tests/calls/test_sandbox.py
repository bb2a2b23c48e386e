"""What the sandbox does and does not confine."""

import subprocess
import sys

import psutil
import pytest

from tests.harness import VRALPHY, script, wait_for
from tests.helpers import long_case
from vralphy.sandbox import kinds
from vralphy.sandbox.kinds import Kind
from vralphy.sandbox.rules import Mode, Rules

PROBE = """
git="$HOME/../project/.git"
for path in "$HOME/file" "$HOME/.cache/file" "$HOME/granted/file" "$TMPDIR/file" \
    $git/hooks/pre-push $git/config $git/vralphy/file $git/refs/file $git/../src/base.txt; do
  (echo "# $1" >> "$path") 2>/dev/null
done
cat "$HOME"/.ssh/key "$HOME"/.cargo/credentials.toml "$HOME"/.codex/auth.json "$HOME"/code/other/.env \
  "$HOME"/notes "$HOME"/.nvm/node "$HOME"/.npmrc "$HOME"/shown/file > "$LOG/$1.read"
true
"""
PRIVATE = ".ssh/key", ".cargo/credentials.toml", ".codex/auth.json", "code/other/.env", "notes"
VISIBLE = ".nvm/node", ".npmrc", "shown/file"
WRITABLE = ["home/.cache/file", "home/granted/file", "tmp/file"]


@pytest.fixture
def sandboxed(confined):
    repo = confined
    repo.write({f"../home/{name}": f"{name}\n" for name in (*PRIVATE, *VISIBLE, ".cache/a", "granted/a")})
    script(repo.bin / "probe", PROBE)
    repo.create(gate={"test": "probe gate"}, sandbox_writable=["../log", "~/granted"], sandbox_readable=["~/shown"])
    repo.hook("pre-commit", "probe hook")
    repo.engine("probe engine; work; tick")
    return repo


def written_by(repo, who):
    files = (file for file in repo.folder.rglob("*") if file.is_file() and not file.is_symlink())
    return sorted(str(file.relative_to(repo.folder)) for file in files if f"# {who}\n".encode() in file.read_bytes())


def test_engine_gate_and_hooks_are_confined_by_default(sandboxed):
    assert "in the sandbox" in sandboxed.run("build").stdout
    for who in ("engine", "gate", "hook"):
        assert written_by(sandboxed, who) == WRITABLE
        assert tuple(sandboxed.logged(f"{who}.read").split()) == VISIBLE


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux-only")
def test_without_bubblewrap_landlock_stops_the_same_writes(sandboxed):
    (sandboxed.bin / "bwrap").unlink()
    assert "Landlock confines writes only" in sandboxed.run("build").stdout
    for who in ("engine", "gate", "hook"):
        assert written_by(sandboxed, who) == WRITABLE


@pytest.mark.parametrize("has_bubblewrap", [long_case(True), False])
def test_a_checkout_under_tmp_is_read_only_too_and_no_process_can_be_signalled(repo, has_bubblewrap):
    repo.with_sandbox() if has_bubblewrap else None
    editor = repo.start_sh("exec sleep 600")
    repo.create().engine(f'rm -rf "{repo.root}/src" "{repo.root}/.git"; kill {editor.pid}; work; tick')
    repo.run("build")
    assert (repo.subjects, repo.status, editor.poll()) == (["one"], "", None)


@pytest.mark.long
def test_an_engine_renews_its_login_but_keeps_its_settings(confined):
    files = {"settings.json": "{}", "skills/a/SKILL.md": "mine", ".credentials.json": "old", "projects/a": "history"}
    confined.write({f"../home/.claude/{name}": text for name, text in files.items()})
    confined.create(engine="claude", sandbox_writable=["../log"]).pose_as("claude")
    confined.engine(
        'work; tick; cd ~/.claude; cat projects/a > "$LOG/read"; rm -r skills; echo new > x; mv x .credentials.json;'
        " for name in settings.json CLAUDE.md; do echo new > x; mv x $name; cp x $name; done;"
        """ echo '{"type": "result", "result": ""}'"""
    )
    confined.run("build")
    found = {name: confined.read(f"../home/.claude/{name}") for name in (*files, "CLAUDE.md")}
    assert (found, confined.logged("read")) == (files | {".credentials.json": "new\n", "CLAUDE.md": ""}, "")


@pytest.mark.long
def test_a_toolchain_in_an_unusual_folder_is_found_by_path(confined):
    script(confined.home / "opt/lang-1.2/bin/lang", 'cat "$HOME/opt/lang-1.2/lib/standard"')
    confined.write({"../home/opt/lang-1.2/lib/standard": "", "../home/opt/private": ""})
    (confined.bin / "lang").symlink_to(confined.home / "opt/lang-1.2/bin/lang")
    confined.create(gate={"test": "lang && cd && ! test -e opt/private"}, sandbox_writable=["../log"])
    confined.run("build")
    assert confined.calls == ["build:one"]


@pytest.mark.long
def test_no_sandbox_confines_nothing(sandboxed):
    sandboxed.run("build", "--no-sandbox", code=None)
    assert {"home/file", "project/.git/config", "project/src/base.txt"} <= set(written_by(sandboxed, "gate"))


def test_a_read_only_call_cannot_write_to_the_project(sandboxed):
    sandboxed.engine("tick", """touch new || echo '{"verdict": true}'""")
    sandboxed.run("build")
    assert sandboxed.calls == ["build:one", "review:one"]


@pytest.mark.long
def test_a_crash_ends_a_sandboxed_engine_and_resumes(sandboxed):
    sandboxed.engine("work; hang", "tick")
    process, _ = sandboxed.start_until_hanging("build")
    engine = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    sandboxed.run("build")
    wait_for(lambda: not any(part.is_running() and part.status() != psutil.STATUS_ZOMBIE for part in engine))
    assert sandboxed.subjects == ["one"]


# Runs a command on a kernel that seems to have no Landlock: a seccomp filter answers its first call with ENOSYS.
WITHOUT_LANDLOCK = """
import ctypes, os, struct, sys
program = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50026), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)
assert libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux-only")
def test_with_no_sandbox_a_run_exits_1_until_the_user_does_without(repo):
    repo.create().vralphy = [sys.executable, "-c", WITHOUT_LANDLOCK, *VRALPHY]
    for command in ("build", "doctor"):
        said = " ".join(repo.run(command, code=1).text.split())
        assert all(cure in said for cure in ("Install bubblewrap", "--no-sandbox"))
    assert (repo.calls, repo.gate_runs) == ([], 0)
    repo.run("build", "--no-sandbox")
    assert repo.subjects == ["one"]


@pytest.mark.parametrize(("kind", "program"), [(Kind.BUBBLEWRAP, "bwrap"), (Kind.SEATBELT, "sandbox-exec")])
def test_a_sandbox_that_lets_the_trial_write_through_is_not_used(tmp_path, monkeypatch, kind, program):
    script(tmp_path / program, 'until [ "$1" = /bin/sh ]; do shift; done; exec "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    assert kinds.why_not(kind) == f"{kind} does not stop a write here"


def test_a_path_is_never_part_of_the_seatbelt_profile(tmp_path):
    (odd := tmp_path / '")) (allow default').mkdir()
    rules = Rules()
    rules.set(Mode.WRITABLE, [tmp_path])
    rules.set(Mode.READ_ONLY, [odd])
    *parameters, profile = Kind.SEATBELT.wrapper(rules)
    assert (f"P1={odd.resolve()}" in parameters, odd.name in profile) == (True, False)
    assert profile.endswith('(deny file-write* (subpath (param "P1")))')


@pytest.mark.long
def test_a_fresh_home_gets_the_caches_of_installed_programs(confined):
    confined.pose_as("cargo")
    gate = "mkdir -p ~/.cache/tool ~/rust/registry/index && : > ~/rust/.package-cache; echo > ~/rust/config.toml; :"
    confined.create(gate={"test": gate}, sandbox_writable=["../log"])
    confined.run("build", env={"CARGO_HOME": str(confined.home / "rust")})
    made = [
        (confined.home / name).exists() for name in (".cache/tool", "rust/registry/index", "rust/config.toml", ".m2")
    ]
    assert (confined.calls, made) == (["build:one"], [True, True, False, False])


@pytest.mark.long
def test_what_a_gate_writes_into_the_hidden_home_is_thrown_away(confined):
    confined.create(gate={"test": "mkdir ~/.tool && echo > ~/.tool/state"}, sandbox_writable=["../log"]).run("build")
    assert (confined.subjects, (confined.home / ".tool").exists()) == (["one"], False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("gate", "path", "setting"),
    [
        ('echo > "$HOME/my data/file"', "~/my data", "sandbox_writable"),
        ("mkdir -p ~/.nvm/state", "~/.nvm", "sandbox_writable"),
        ("cat ~/.aws/config", "~/.aws/config", "sandbox_readable"),
    ],
)
def test_a_gate_that_the_sandbox_fails_is_told_the_path_and_no_engine_is_paid(confined, gate, path, setting):
    confined.write({f"../home/{name}": "" for name in ("my data/a", ".aws/config", ".nvm/b")})
    confined.create(gate={"test": gate}, sandbox_writable=["../log"])
    for command in (["init", "--no-ai"], ["doctor"], ["build"]):
        ran = confined.run(*command, code=None)
        assert f'keeps it from "{path}"; add it to {setting}' in " ".join(ran.text.split()), ran.text
    assert (ran.code, confined.calls) == (1, [])
    settings = {"sandbox_writable": ["../log"], "sandbox_readable": []}
    settings[setting].append(path)
    confined.configure(gate={"test": gate}, **settings)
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


@pytest.mark.long
def test_a_submodule_can_be_cloned_from_a_repository_beside_the_project(confined):
    repo = confined.create(gate={"test": "grep -qx 7 data/seven"}, sandbox_writable=["../log"])
    repo.sh("git init -q ../data; cd ../data; echo 7 > seven; git add -A; git commit -qm Data")
    repo.git("submodule", "-q", "add", str(repo.folder / "data"), "data")
    repo.commit("Add the data")
    repo.sh("git submodule -q deinit data; rm -rf .git/modules")
    repo.run("build")
    assert "src/one.txt" in repo.tracked


@pytest.mark.long
def test_a_path_with_a_variable_in_a_command_shows_only_the_files_that_fit(confined):
    repo = confined.create(gate={"test": "n=a; cat ~/$n.data && ! ls ~ | grep notes"}, sandbox_writable=["../log"])
    repo.write({"../home/a.data": "", "../home/notes": ""})
    repo.run("build")
    assert repo.calls == ["build:one"]
