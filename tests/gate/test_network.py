"""The gate's own network: no server of the user's makes it green, and a gate that needs one still passes."""

import socket

import pytest

from tests.helpers import ONE_ATTEMPT, long_case

CONNECT = """python -c 'import socket; socket.create_connection(("127.0.0.1", {}))'"""
# In a network of its own this fails as a download would. With the machine's it sends nothing, and passes.
DOWNLOAD = """python -c '
import os, socket
if os.readlink("/proc/self/ns/net") != os.environ["NETWORK"]:
    socket.create_connection(("192.0.2.1", 443))'"""


@pytest.fixture
def connect():
    """A command that needs a server of the user's."""
    with socket.create_server(("127.0.0.1", 0), backlog=64) as server:
        yield CONNECT.format(server.getsockname()[1])


def create(repo, tests, tasks=("one",)):
    repo.with_sandbox().create(tasks, {"suite.sh": tests}, gate={"test": "sh -e suite.sh"}, limits=ONE_ATTEMPT)


def network_notices(ran):
    return [event["text"] for event in ran.events("notice") if event["kind"] == "network"]


def test_work_that_only_the_users_server_makes_green_does_not_land(repo, connect):
    create(repo, "true\n")
    (repo.log / "suite.sh").write_text(connect)
    repo.engine('cp "$LOG/suite.sh" .; tick')
    assert "network of its own" in repo.run("build", "--json", code=4).events("attempt_failed")[0]["detail"]
    assert repo.read("suite.sh") == "true\n"


@pytest.mark.long
def test_a_gate_that_needs_a_local_database_from_the_start_gets_it(repo, connect):
    create(repo, f'echo run >> "$LOG/gate"; {connect}', tasks=["one", "two"])
    [notice] = network_notices(repo.run("build", "--json"))
    assert ("from now on" in notice, repo.calls, repo.gate_runs) == (True, ["build:one", "build:two"], 4)


@pytest.mark.parametrize(("ending", "code"), [("true", 0), long_case("false", 4)])
def test_a_later_gate_that_lacks_only_the_network_is_not_the_engines_fault(repo, ending, code):
    create(repo, "true\n")
    repo.sh('python -c \'import os; print(os.readlink("/proc/self/ns/net"), end="")\' > "$LOG/network"')
    (repo.log / "suite.sh").write_text(f"{DOWNLOAD}\n{ending}\n")
    repo.engine('cp "$LOG/suite.sh" .; tick')
    ran = repo.run("build", "--json", code=code, env={"NETWORK": repo.logged("network")})
    assert (len(network_notices(ran)), len(ran.events("attempt_failed"))) == ((1, 0) if code == 0 else (0, 2))
