"""Notifications."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.harness import is_running, wait_for
from tests.helpers import last_run_state


def test_the_notify_command_gets_events_as_json(repo):
    notify = 'cat >> "$LOG/notified"; echo "$VRALPHY_MESSAGE" >> "$LOG/said"'
    repo.create(["one", "two"], notify=notify, limits={"attempts": 1}).engine("work BUG; tick")
    repo.run("build", code=4)
    events = [json.loads(line) for line in repo.logged("notified").splitlines()]
    assert [(e["event"], e["task"]) for e in events] == [("task_ended", "one"), ("run_ended", "")]
    assert "1 task done, 0 open, 1 blocked" in repo.logged("said")


@pytest.mark.long
def test_a_failing_notifier_changes_nothing(repo):
    assert "notify failed (exit 127)" in repo.create(notify="no-such-notifier").run("build").stdout


@pytest.mark.long
def test_a_hanging_notifier_holds_up_no_task(repo):
    repo.create(["one", "two"], notify='echo $$ > "$LOG/hanging"; sleep 600', limits={"attempts": 1})
    repo.engine("work BUG; tick")
    process, notifier = repo.start_until_hanging("build")
    wait_for(lambda: last_run_state(repo) == "finished")
    assert is_running(notifier)
    process.terminate()
    assert (process.wait(30), repo.subjects[-1], is_running(notifier)) == (4, "two", False)


@pytest.mark.long
def test_apprise_urls(repo):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        repo.create(notify_urls=[f"json://127.0.0.1:{server.server_port}/hook"]).run("build")
        server.shutdown()
    [message] = received
    assert message["title"] == "vralphy: project"
    assert "every task is done" in message["message"]
