"""Text and JSON output, and where it is sent."""

import pytest


@pytest.mark.long
def test_json_is_one_event_per_line(repo):
    ran = repo.create().run("--json", "build")
    [commit], [end] = ran.events("committed"), ran.events("run_ended")
    assert (commit["commit"], commit["task"]) == (repo.git("rev-parse", "HEAD"), "one")
    assert (end["code"], end["done"], end["commits"], end["open"]) == (0, 1, 1, 0)


@pytest.mark.long
def test_text_stays_text(repo):
    title = "$(touch pwned) `touch pwned` {{ 7*7 }} ${model} --amend"
    repo.create([title], files={"specs/app.md": "{% raw {{ 6*7 }}"})
    repo.engine(r"echo x > new; tick; printf '\033]0;title\007\033[2Jhi\nSubject: --amend $(id) \033[31m\n'")
    ran = repo.run("build")
    assert title in repo.prompt(1)
    assert "{% raw {{ 6*7 }}" in repo.prompt(1)
    assert "\x1b" not in ran.text
    assert repo.subjects == ["--amend $(id)"]
    assert not repo.has("pwned")


def test_an_error_is_json_too(repo):
    assert repo.run("status", "--json", code=1).json["code"] == 1


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_output_pipe_loses_nothing(repo, flags):
    process = repo.create(["one", "two"]).start("build", *flags)
    process.stdout.close()
    assert process.wait(60) == 0
    assert repo.subjects == ["one", "two"]


@pytest.mark.long
def test_output_sent_to_a_file_in_the_tree_is_left_alone(repo):
    with (repo.create().root / "night.log").open("w") as log:
        assert repo.start("build", "--include-dirty", stdout=log).wait(60) == 0
    assert (repo.status, repo.saves()) == ("?? night.log", [])
