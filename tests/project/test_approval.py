"""A project's settings that reach outside the sandbox count only if they were written here, or approved."""

import os
import pty
import subprocess

import pytest

from tests.harness import CONFIG
from tests.helpers import long_case

NOTIFY = 'touch "$LOG/notified"'


@pytest.fixture
def clone(repo):
    """The engine is in the user's own file. `upstream` adds a colleague's settings, and pulls them."""
    repo.create(["one", "two", "three"])
    repo.write({"../home/.config/vralphy/config.toml": repo.read(CONFIG), CONFIG: ""})
    repo.commit("Leave the settings to each user")
    repo.git("clone", "-q", ".", "../clone")
    repo.root = repo.folder / "clone"
    return repo


def pull(repo, settings):
    repo.write({f"../project/{CONFIG}": settings + "\n"})
    repo.git("-C", "../project", "commit", "-qam", "Change the settings")
    repo.git("pull", "-q", "--rebase")


def build_at_a_terminal(repo, answer):
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    argv = [*repo.vralphy, "build", "1"]
    with subprocess.Popen(argv, cwd=repo.root, env=repo.env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = subprocess.run(["cat"], stdin=ours, capture_output=True, text=True).stdout
    os.close(ours)
    return process.returncode, shown


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ("sandbox = false", "sandbox"),
        long_case('sandbox_writable = ["~"]', "sandbox_writable"),
        long_case('sandbox_readable = ["~"]', "sandbox_readable"),
        long_case('pass_env = ["*"]', "pass_env"),
        long_case("push = true", "push"),
        long_case(f"notify = '{NOTIFY}'", "notify"),
        long_case(f"hooks.before_task = '{NOTIFY}'", "hooks.before_task"),
        long_case(f"threads.stop_hooks = ['{NOTIFY}']", "threads.stop_hooks"),
        long_case('engines.claude.env.NODE_OPTIONS = "-r ./a.js"', "engines.claude.env"),
    ],
)
def test_a_pulled_setting_is_named_and_nothing_runs(clone, settings, key):
    pull(clone, settings)
    assert f"outside the sandbox: {key}." in clone.run("build", code=1).stderr
    assert (clone.calls, clone.gate_runs, (clone.log / "notified").exists()) == ([], 0, False)


@pytest.mark.long
def test_a_yes_at_a_terminal_holds_until_the_value_changes(clone):
    pull(clone, f"notify = '{NOTIFY}'")
    code, shown = build_at_a_terminal(clone, "n")
    assert (code, "notify = " in shown, clone.calls) == (1, True, [])
    assert build_at_a_terminal(clone, "y")[0] == 3
    clone.run("build", "1", code=3)
    assert (len(clone.calls), (clone.log / "notified").exists()) == (2, True)
    pull(clone, "notify = 'true'")
    clone.run("build", code=1)
    clone.run("build", env={"VRALPHY_APPROVE_CONFIG": "true"})


@pytest.mark.long
def test_what_is_written_here_counts_but_does_not_approve_its_neighbours(clone):
    clone.write({CONFIG: 'pass_env = ["A"]\n'})
    clone.run("build", "1", code=3)
    clone.write({CONFIG: 'pass_env = ["A", "B"]\n'})
    clone.commit("Pass more")
    clone.run("build", "1", code=3)
    clone.git("reset", "-q", "--hard", "origin/main")
    pull(clone, 'pass_env = ["C"]')
    clone.write({CONFIG: 'pass_env = ["C", "D"]\n'})
    clone.commit("Add my own")
    clone.run("build", code=1)


def test_commands_that_only_look_run_nothing(clone):
    pull(clone, f"""engines.claude.command = ["sh", "-c", '{NOTIFY}']\nengines.own.acp = ["sh", "-c", '{NOTIFY}']""")
    for command in ("status", "engines", "skills", "doctor", "build --dry-run"):
        clone.run(*command.split(), code=None)
    assert not (clone.log / "notified").exists()
