"""`spec`."""

import os
import pty
import subprocess

import pytest

from tests.harness import VRALPHY
from tests.helpers import long_case


@pytest.mark.parametrize("source", ["-", long_case("../notes.txt")])
def test_spec_from_a_description(repo, source):
    repo.create().write({"../notes.txt": "\ufeffUsers {{ reset }}\r\n", "src/base.txt": "mine"})
    repo.git("add", "-u")
    repo.engine("echo '# Reset' > specs/password-reset.md; echo x > src/base.txt")
    ran = repo.run("spec", "Password", "reset", "--from", source, stdin="Users {{ reset }}")
    assert "wrote specs/password-reset.md" in ran.stdout
    assert repo.calls == ["spec:"]
    for expected in ("\nUsers {{ reset }}\n", "`specs/password-reset.md`", "Acceptance criteria"):
        assert expected in repo.prompt(1)
    assert (repo.read("src/base.txt"), repo.status) == ("mine", "M  src/base.txt\n?? specs/password-reset.md")


@pytest.mark.long
def test_a_rewritten_uncommitted_spec_can_be_restored(repo):
    repo.create().write({"specs/app.md": "my draft\n"})
    repo.engine("echo '# New' > specs/app.md")
    repo.run("spec", "app", "--from", "-", stdin="more")
    repo.restore("specs/app.md")
    assert repo.read("specs/app.md") == "my draft\n"


@pytest.mark.long
def test_spec_says_when_nothing_was_written(repo):
    repo.create().engine("echo Sure, done.")
    assert "wrote no spec" in repo.run("spec", "x", "--from", "-", stdin="idea", code=1).stderr
    assert "is empty" in repo.run("spec", "x", "--from", "-", code=1).stderr
    assert "--from" in repo.run("spec", "x", code=2).stderr


def test_spec_hands_the_terminal_to_the_engine(repo):
    repo.create(engine="claude")
    (repo.bin / "claude").write_text('#!/bin/sh\ntest -t 0 && read answer && echo "$answer $*" > specs/login.md\n')
    (repo.bin / "claude").chmod(0o755)
    ours, theirs = pty.openpty()
    os.write(ours, b"typed\n")
    subprocess.run(
        [*VRALPHY, "spec", "login"], cwd=repo.root, env=repo.env, stdin=theirs, stdout=theirs, check=True, timeout=60
    )
    assert repo.read("specs/login.md").startswith("typed --model opus -- # Write a spec")
    assert b"wrote specs/login.md" in os.read(ours, 1000)
