"""What the sandbox does and does not confine."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.harness import Scratch, script

PROBE = """
git=$(git rev-parse --git-common-dir)
for path in "$HOME/file" "$HOME/.cache/file" "$HOME/granted/file" "$TMPDIR/file" \
    $git/hooks/pre-push $git/config $git/vralphy/file $git/refs/file; do
  (: >> "$path") 2>/dev/null && echo "$path"
done | sed "s,.*home/,,; s,.*/tmp/file,tmp,; s,.*/.git/,.git/," > "$LOG/$1.wrote"
cat "$HOME/.ssh/key" "$HOME/.aws/credentials" "$HOME/.git-credentials" "$HOME/plain" > "$LOG/$1.read"
rm -f $git/refs/file
"""


@pytest.fixture
def sandboxed(request):
    # Not under /tmp, all of which the sandbox may write to.
    folder = Path(tempfile.mkdtemp(prefix="vralphy-test-", dir="/var/tmp")).resolve()
    request.addfinalizer(lambda: shutil.rmtree(folder))
    repo = Scratch(folder).with_sandbox()
    secrets = (".ssh/key", ".aws/credentials", ".git-credentials")
    repo.write({f"../home/{name}": "secret\n" for name in secrets})
    repo.write({f"../home/{name}": "plain\n" for name in ("plain", ".cache/a", "granted/a")})
    script(repo.bin / "probe", PROBE)
    repo.create(gate={"test": "probe gate"}, sandbox_writable=["../log", "~/granted"])
    yield repo
    repo.close()


def test_engine_and_gate_are_confined_by_default(sandboxed):
    sandboxed.engine("probe engine; work; tick; mv .git .moved")
    assert "in the sandbox" in sandboxed.run("build").stdout
    for who in ("engine", "gate"):
        assert sandboxed.logged(f"{who}.wrote").split() == [".cache/file", "granted/file", "tmp", ".git/refs/file"]
        assert sandboxed.logged(f"{who}.read") == "plain\n"


@pytest.mark.long
def test_no_sandbox_confines_nothing(sandboxed):
    sandboxed.run("build", "--no-sandbox")
    assert len(sandboxed.logged("gate.wrote").split()) == 8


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
