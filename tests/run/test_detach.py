"""`build --detach` and stop hooks."""

import pytest

from tests.harness import is_running, wait_for


@pytest.mark.long
def test_a_detached_run_goes_on_until_a_stop_hook_fails(repo):
    hook = '[ ! -f "$LOG/low" ] || { echo Battery low; exit 1; }'
    repo.create(threads={"stop_hooks": [hook], "stop_interval": "50ms"}).engine("work half; hang")
    repo.write({"IMPLEMENTATION_PLAN.md": "- [~] one\n"})
    assert "IMPLEMENTATION_PLAN.md:1" in repo.run("build", "--detach", code=1).stderr
    repo.git("checkout", ".")
    started = repo.run("build", "--detach", "--json").json
    pid = wait_for(lambda: repo.logged("hanging"))
    assert repo.run("threads", "status", started["thread"], "--json").json["type"] == "long-running"
    (repo.log / "low").touch()
    assert (
        repo.run("threads", "wait-all", started["thread"], "--json", code=4)
        .json["threads"][0]["reason"]
        .startswith("Battery low")
    )
    wait_for(lambda: not is_running(started["pid"]))
    assert (is_running(pid), repo.reachable("half")) == (False, True)
