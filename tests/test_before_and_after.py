"""`doctor`, `--branch`, `--pr`, help and completion."""

import subprocess
from pathlib import Path

import pytest

from tests.harness import CONFIG, PLAN, VRALPHY, script
from tests.reference import reference
from vralphy.cli import COMMANDS
from vralphy.journal.events import Event
from vralphy.project.config import PARSERS

DOCS = Path(__file__).parent.parent / "docs"
GH = """
echo "$*" >> "$LOG/gh"
case $2 in
  list) [ -f "$LOG/body" ] && echo '[{"url": "https://example.com/pull/7"}]' || echo '[]' ;;
  *) cat > "$LOG/body"; echo https://example.com/pull/7 ;;
esac
"""


def findings(repo, *flags, code):
    return {check["check"]: check for check in repo.run("doctor", "--json", *flags, code=code).json["checks"]}


def test_doctor_on_a_healthy_project_changes_nothing(repo):
    remote = repo.create(sandbox=False).add_remote()
    repo.commit("Unpushed")
    found = findings(repo, "--push", code=0)
    assert list(found) == "engine identity signing tree plan prompts sandbox disk push gate".split()
    assert {check["level"] for check in found.values()} == {"ok"}
    assert (repo.calls, repo.status, repo.git("-C", str(remote), "log", "--format=%s")) == ([], "", "Start")


def test_doctor_gives_the_cure_for_everything_at_once(repo):
    repo.create("- [~] one\n", engine="codex", sandbox=True, push=True, files={"src/a": "BUG"})
    repo.write({"src/base.txt": "dirty", ".vralphy/prompts/build.md": "{{ oops }}"})
    script(repo.bin / "codex", '[ "$1" = --version ]')
    repo.git("remote", "add", "origin", str(repo.folder / "missing.git"))
    (repo.home / ".gitconfig").write_text("[user]\nuseConfigOnly\n[commit]\ngpgsign\n")
    found = findings(repo, code=1)
    cures = {
        "engine": "codex login",
        "identity": "git config user.name",
        "signing": "commit.gpgsign false",
        "tree": "src/base.txt; commit or stash",
        "plan": f"{PLAN}:1",
        "prompts": "build.md:1: unknown name oops",
        "sandbox": "bubblewrap",
        "push": "git push origin",
        "gate": "src/a:BUG",
    }
    for check, cure in cures.items():
        assert (check, found[check]["level"], cure in found[check]["text"]) == (check, "fail", True)
    repo.write({CONFIG: "nonsense = 1"})
    assert "fail  config" in repo.run("doctor", code=1).stdout


@pytest.mark.long
def test_a_new_branch_leaves_the_old_one_alone_and_can_be_continued(repo):
    repo.create(["one", "two"]).engine("work; tick; git add -A; git commit -qm mine")
    repo.run("build", "1", "--branch", "night/1", code=3)
    repo.run("build", "--branch", "night/1")
    assert (repo.git("branch", "--show-current"), repo.subjects) == ("night/1", ["one", "two"])
    repo.git("switch", "-q", "main")
    assert repo.subjects == []
    assert "exists already" in repo.run("build", "--branch", "night/1", code=1).stderr
    repo.run("build", "--branch=-f", code=2)


def test_a_refused_run_creates_no_branch(repo):
    repo.create().write({"src/base.txt": "dirty"})
    repo.run("build", "--branch", "night", code=1)
    assert repo.git("branch") == "* main"


@pytest.mark.long
def test_a_pull_request_is_opened_then_updated(repo):
    remote = repo.create(["one", "two"]).add_remote()
    script(repo.bin / "gh", GH)
    assert "pull/7" in repo.run("build", "1", "--branch", "night", "--pr", code=3).stdout
    assert "pr create --head night --base main --title night: 1 task done" in repo.logged("gh")
    repo.run("build", "--pr")
    assert repo.logged("gh").count("pr create") == 1
    assert repo.logged("body") + "\n" == repo.run("report", "--markdown").stdout
    assert repo.git("-C", str(remote), "rev-parse", "night") == repo.git("rev-parse", "HEAD")


def test_what_would_stop_a_pull_request_is_said_first_and_a_failure_loses_nothing(repo):
    assert "install gh" in repo.create().run("build", "--pr", code=1).stderr
    script(repo.bin / "gh", "echo 'not logged in' >&2; exit 4")
    repo.add_remote()
    assert "add --branch" in repo.run("build", "--pr", code=1).stderr
    assert repo.calls == []
    assert "not logged in" in repo.run("build", "--pr", "--branch", "night").stdout


def test_the_command_reference_is_current_and_every_help_has_an_example():
    text = reference()
    assert text == (DOCS / "commands.md").read_text(), "run `make docs`"
    assert all(f"## vralphy {name}\n" in text for name in COMMANDS)
    assert all("Example" in section for section in text.split("\n## ")[1:])


def test_every_key_and_event_is_documented():
    keys, events = (DOCS / "configuration.md").read_text(), (DOCS / "scripting.md").read_text()
    assert [key for key in PARSERS if f"`{key}`" not in keys] == []
    for kind in Event.__subclasses__():
        [row] = [line for line in events.split("\n") if line.startswith(f"| `{kind.__struct_config__.tag}`")]
        own = set(kind.__struct_fields__) - set(Event.__struct_fields__)
        assert [field for field in own if f"`{field}`" not in row] == []


@pytest.mark.parametrize(("words", "expected"), [("res", "resume restore research"), ("build --max-c", "--max-cost")])
def test_completion_in_bash(repo, words, expected):
    script(repo.bin / "vralphy", f'exec {" ".join(VRALPHY)} "$@"')
    typed = f"COMP_WORDS=(vralphy {words}); COMP_CWORD={len(words.split())}"
    session = f'eval "$(vralphy completion bash)"; {typed}; _vralphy_completion vralphy; echo "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", session], env=repo.env, text=True).strip() == expected
