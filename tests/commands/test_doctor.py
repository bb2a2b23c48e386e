"""`doctor`."""

import pytest

from tests.harness import CONFIG, PLAN, script


def findings(repo, *flags, code):
    return {check["check"]: check for check in repo.run("doctor", "--json", *flags, code=code).json["checks"]}


@pytest.mark.long
def test_doctor_on_a_healthy_project_changes_nothing(repo):
    remote = repo.create(sandbox=False).add_remote()
    repo.commit("Unpushed")
    found = findings(repo, "--push", code=0)
    assert list(found) == "engine identity signing tree plan prompts sandbox disk push gate".split()
    assert {check["level"] for check in found.values()} == {"ok"}
    assert (repo.calls, repo.status, repo.git("-C", str(remote), "log", "--format=%s")) == ([], "", "Start")


@pytest.mark.long
def test_doctor_gives_the_cure_for_everything_at_once(repo):
    repo.create("- [~] one\n", engine="codex", push=True, files={"src/a": "BUG"})
    repo.write({"src/base.txt": "dirty", ".vralphy/prompts/build.md": "{{ oops }}"})
    script(repo.bin / "codex", '[ "$1" = --version ]')
    repo.git("remote", "add", "origin", str(repo.folder / "missing.git"))
    (repo.home / ".gitconfig").write_text("[user]\nuseConfigOnly\n[commit]\ngpgsign\n")
    found = findings(repo, code=1)
    cures = {
        "engine": "codex login",
        "identity": "git config user.name",
        "signing": "commit.gpgsign false",
        "plan": f"{PLAN}:1",
        "prompts": "build.md:1: unknown name oops",
        "push": "git push origin",
        "gate": "src/a:BUG",
    }
    for check, cure in cures.items():
        assert (check, found[check]["level"], cure in found[check]["text"]) == (check, "fail", True)
    assert (found["tree"]["level"], "src/base.txt" in found["tree"]["text"]) == ("warn", True)
    repo.write({CONFIG: "nonsense = 1"})
    assert "fail  config" in repo.run("doctor", code=1).stdout
