"""Runs that leave state behind. `record.py` plays them with a release; the tests only see what they left."""

import signal

import psutil

from tests.harness import PLAN, is_running, wait_for

DIARY = {"diary": "private words\n"}
WORKFLOW = """\
let first = session "first"
let second = session "second"
output both = [first, second]
"""


def _interrupt(repo, number, *command):
    """Send a signal once a script hangs, and wait until all that the run started has ended."""
    process, _ = repo.start_until_hanging(*command)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    process.wait(30)
    wait_for(lambda: not any(is_running(child.pid) for child in children))


def suspended(repo):
    repo.create(["one", "two"]).write(DIARY | {"specs/new.md": "# Uncommitted\n"})
    repo.engine("work half; echo edited > src/base.txt; hang")
    _interrupt(repo, signal.SIGTERM, "build")


def killed_in_call(repo):
    repo.create(["one", "two"]).write(DIARY)
    repo.engine("echo edited > src/base.txt; work half; tick; hang")
    _interrupt(repo, signal.SIGKILL, "build")


def _killed_in_hook(repo, hook):
    repo.create(["one", "two"]).write(DIARY)
    repo.engine("work whole; rm diary; tick")
    # A run tries the hooks out before its first call, and that trial must pass.
    repo.hook(hook, '[ -f src/one.txt ] || exit 0; echo $$ > "$LOG/hanging"; sleep 600')
    _interrupt(repo, signal.SIGKILL, "build")


def killed_in_commit_msg(repo):
    _killed_in_hook(repo, "commit-msg")


def killed_in_post_commit(repo):
    _killed_in_hook(repo, "post-commit")


def killed_in_threads(repo):
    repo.create(["one", "two"]).write(DIARY)
    repo.by_task(one="work half; wait_for two; hang", two='work half; touch "$LOG/two"; sleep 600')
    _interrupt(repo, signal.SIGKILL, "build", "--parallel", "2")


def side_branch_unmerged(repo):
    repo.create(["one", "two"]).write(DIARY | {"specs/new.md": "# Uncommitted\n"})
    repo.run("build", "--worktree")


def side_branch_killed(repo):
    repo.create(["one", "two"]).write(DIARY)
    repo.engine("work; tick", "work half; hang")
    _interrupt(repo, signal.SIGKILL, "build", "--worktree")


def workflow_killed(repo):
    repo.create(files={"flow.prose": WORKFLOW}).write(DIARY)
    repo.engine("work whole; echo 'old answer'", "work half; hang")
    _interrupt(repo, signal.SIGKILL, "run", "flow.prose")


def retry_pending_in_subfolder(repo):
    repo.git("init", "-q")
    repo.root /= "app"
    repo.write({PLAN: "- [ ] T1: one\n- [ ] T2: two\n", "specs/app.md": "# App\n", "src/base.txt": "base\n"})
    repo.configure(limits={"attempts": 1})
    repo.commit("Start")
    repo.write(DIARY)
    repo.engine("echo half > src/half.txt; work BUG; tick")
    repo.run("build", code=4)
    repo.run("retry", "T1", "--from-saved")
    repo.run("tell", "--task", "T1", "mind the rounding")


SCENARIOS = [
    suspended,
    killed_in_call,
    killed_in_commit_msg,
    killed_in_post_commit,
    killed_in_threads,
    side_branch_unmerged,
    side_branch_killed,
    workflow_killed,
    retry_pending_in_subfolder,
]
