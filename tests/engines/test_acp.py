"""The ACP client: on exchanges recorded from real agents, and through the command line."""

import json
import random
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.harness import CONFIG, PLAN
from tests.helpers import STREAMS, call_failures, long_case
from vralphy.engines import ExecuteOptions, Text, ToolCall
from vralphy.engines.acp import login, messages
from vralphy.engines.acp.client import AcpReader
from vralphy.engines.acp.failures import classify
from vralphy.engines.registry import BUILT_IN, load
from vralphy.process.supervisor import Ending
from vralphy.settings.config import Config, EngineConfig

RECORDINGS = sorted(STREAMS.glob("acp/*/*.jsonl"))
OPTIONS = ExecuteOptions(cwd=Path("/project"), env={})
# Every recording that is not listed is a success. A name with a colon is for one agent.
FAILURES = {
    "auth": "auth_401 not_logged_in error_after_work bad_key_400",
    "rate_limit": "rate_limit_429 rate_limit_long quota_daily",
    "server": "server_500 connection_dropped stream_dropped",
    "model": "unknown_model",
    "context": "context_too_long",
    "stalled": "stall opencode:context_too_long opencode:stream_dropped",
    "other": "cancel sigterm stdin_closed copilot:silent_tool",
}


def entries(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def replay(file, recorded=None):
    """vralphy numbers its requests as the recordings do, but for those that change a session's mode."""
    agent, case = file.parent.name, file.stem
    reader = getattr(BUILT_IN[agent], "reader_type", AcpReader)("Do the task.", OPTIONS)
    chunks, ids = [], {}
    for entry in recorded or entries(file):
        message = entry["message"]
        if entry["from"] == "client":
            if number := {"initialize": 1, "session/new": 2, "session/prompt": 3}.get(message.get("method")):
                ids[message["id"]] = number
                reader.is_stopped = number == 3 and case in ("sigterm", "stdin_closed")
        elif not reader.must_abort:
            reader.is_stopped |= '"cancelled"' in json.dumps(message)
            message = message if "method" in message else message | {"id": ids.get(message.get("id"), 99)}
            chunks += reader.read(json.dumps(message).encode() + b"\n")
    ending = Ending("exited", 0) if case in ("cancel", "sigterm", "stdin_closed") else Ending("idle", None)
    return reader, chunks, reader.conclude(ending, OPTIONS)


@pytest.mark.parametrize("file", RECORDINGS, ids=lambda file: f"{file.parent.name}:{file.stem}")
def test_every_recording_is_classified(file):
    kinds = {name: kind for kind, names in FAILURES.items() for name in names.split()}
    failure = replay(file)[2]
    assert (failure and failure.kind) == kinds.get(f"{file.parent.name}:{file.stem}", kinds.get(file.stem)), failure


@pytest.mark.parametrize(("agent", "tokens"), [("gemini", 3360), ("copilot", 3360), ("qwen", 3360), ("opencode", 1170)])
def test_a_success(agent, tokens):
    reader, chunks, _ = replay(STREAMS / f"acp/{agent}/success.jsonl")
    assert [chunk.text for chunk in chunks if isinstance(chunk, Text)] == ["I will write the file.", "All done."]
    calls = [chunk for chunk in chunks if isinstance(chunk, ToolCall)]
    assert [(call.name, "hello.txt" in call.detail) for call in calls] == [("edit", True), ("execute", True)]
    assert (reader.answer, reader.usage.tokens, reader.usage.cost is None) == ("All done.", tokens, agent != "opencode")


def test_a_stated_wait_is_read():
    failure = replay(STREAMS / "acp/gemini/rate_limit_long.jsonl")[2]
    assert failure.retry_at - time.time() == pytest.approx(3600, abs=60)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("402 You have no quota", "credit"),
        ("429 insufficient_quota", "credit"),
        ("429 Check your plan and billing details", "rate_limit"),
        ("connect ECONNREFUSED 127.0.0.1:401", "server"),
        ("503 The model is overloaded", "server"),
        ("write: disk quota exceeded", "other"),
    ],
)
def test_other_errors(text, kind):
    assert classify(text).kind == kind


@pytest.mark.parametrize(
    ("wait", "seconds"), [("3600s.", 3600), ("2 hours", 7200), ("1h2m3.5s", 3723), ("90000ms", 90)]
)
def test_other_ways_to_state_a_wait(wait, seconds):
    assert classify(f"Rate limit, try again in {wait}").retry_at - time.time() == pytest.approx(seconds, abs=30)


def in_a_turn(*messages):
    reader = AcpReader("Do the task.", OPTIONS)
    for message in ({"id": 1, "result": None}, {"id": 2, "method": None, "result": {"sessionId": "s"}}, *messages):
        list(reader.read(b"\x1b]0;a title\a\x1b[0m" + json.dumps(message).encode() + b"\n"))
    return reader


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ({"error": {"code": -32603, "message": "Internal error", "data": {"message": "Usage limit"}}}, "rate_limit"),
        ({"error": {"code": -32603, "data": {"error": {"message": "401 Unauthorized"}}}}, "auth"),
        ({"error": {"code": "rate_limit_exceeded", "message": "Slow down"}}, "rate_limit"),
        ({"error": {"code": -32000, "message": "Sign in"}}, "auth"),
        ({"error": "Too many requests"}, "rate_limit"),
        ({"id": None, "error": {"code": -32700, "message": "Parse error"}}, "other"),
        ({"result": {"stopReason": "end_turn", "usage": {"outputTokens": 10.0}}}, "server"),
        ({"error": {"code": -32603, "message": "Later", "data": {"errorKind": "rate_limit"}}}, "rate_limit"),
    ],
)
def test_other_shapes_of_a_last_message(message, kind):
    reader = in_a_turn({"id": 3} | message)
    assert (reader.finished, reader.failure and reader.failure.kind) == (True, kind)


def test_a_general_error_after_work_is_no_failed_login():
    call = {"method": "session/update", "params": {"update": {"sessionUpdate": "tool_call", "toolCallId": "1"}}}
    assert in_a_turn(call, {"id": 3, "error": {"code": -32000, "message": "Tool crashed"}}).failure.kind == "other"


@pytest.mark.parametrize(
    ("stderr", "kind"), [(b"log\n429 Slow down\n", "rate_limit"), (b"429 once\nKeyError\n", "other")]
)
def test_the_last_words_before_an_exit(stderr, kind):
    (reader := in_a_turn()).read_stderr(stderr)
    assert reader.conclude(Ending("exited", 1), OPTIONS).kind == kind


def test_permission_for_always_is_refused_without_ending_the_turn():
    options = [{"optionId": kind, "kind": kind} for kind in ("allow_always", "reject_once")]
    reader = in_a_turn({"id": 9, "method": "session/request_permission", "params": {"options": options}})
    assert json.loads(reader.to_send.splitlines()[-1])["result"]["outcome"]["optionId"] == "reject_once"


@pytest.mark.parametrize(("name", "program", "folders"), [("local", "ssh", []), ("config", "droid", [".factory"])])
def test_only_a_known_agents_folders_are_writable(tmp_path, monkeypatch, name, program, folders):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in (".local", ".config", ".ssh", ".factory"):
        (tmp_path / folder).mkdir()
    engine = load(name, Config(engines={name: EngineConfig(acp=(program,))}), tmp_path)
    assert [path.name for path in engine.state({}).folders] == folders


@pytest.mark.parametrize("seed", range(5))
def test_no_shape_of_message_is_a_crash(seed):
    rng = random.Random(seed)
    for file in rng.choices(RECORDINGS, k=60):
        recorded = entries(file)
        holder = rng.choice([entry for entry in recorded if entry["from"] == "agent"])["message"]
        while (
            isinstance(inner := holder[key := rng.choice([k for k in holder if k != "id"] or ["id"])], dict)
            and inner
            and rng.random() < 0.8
        ):
            holder = inner
        holder[key] = rng.choice([None, 7, -1.5, "\ud800", [], [{}], {}, True])
        reader = replay(file, recorded)[0]
        assert (type(reader.answer), type(reader.usage.tokens)) == (str, int)


def create(repo, quirk="usual", more="", **config):
    argv = [sys.executable, str(Path(__file__).with_name("acp_agent.py")), quirk]
    repo.create(engine="mine", **config)
    repo.write({CONFIG: f"{repo.read(CONFIG)}[engines.mine]\nacp = {json.dumps(argv)}\n{more}"})
    return repo


def received(repo):
    return [json.loads(line) for line in repo.logged("received").splitlines()]


@pytest.mark.parametrize("quirk", ["usual", long_case("long")])
def test_a_build_with_a_prompt_that_no_pipe_holds(repo, quirk):
    repo.without_side_calls("review", "accept")  # the tokens and settings are those of one call
    create(repo, quirk, 'effort = "high"\n', model="big").write({".vralphy/prompts/build.md": "/" + "é" * 200_000})
    repo.engine("work; tick; echo 'Subject: Add one'")
    shown = repo.run("build").stdout
    assert "mine may report no tokens or cost" in shown
    assert (repo.subjects, "100 tokens" in shown, repo.prompt(1).count("é")) == (["Add one"], True, 200_000)
    settings = [m["params"] for m in received(repo) if m.get("method") == "session/set_config_option"]
    assert [(s["configId"], s["value"]) for s in settings] == [("m", "big"), ("e", "high")]


@pytest.mark.long
def test_a_read_only_call_is_refused_the_shell_and_the_report_says_so(repo):
    repo.without_side_calls("review", "accept")  # only the review of the bare tick is left
    create(repo, "plain", model="big").engine("tick")
    repo.run("build")
    assert (len(repo.calls), sum(m.get("method") == "session/set_model" for m in received(repo))) == (1, 2)
    assert "mine was denied execute: work" in repo.run("report").stdout


@pytest.mark.long
@pytest.mark.parametrize(("quirk", "said"), [("logged-out", "mine is not logged in"), ("newer", "version 2 of ACP")])
def test_an_agent_that_cannot_work_exits_5(repo, quirk, said):
    assert said in create(repo, quirk).run("build", code=5).stderr
    assert ("not logged in" in repo.run("engines").stdout) == (quirk == "logged-out")


@pytest.mark.long
def test_an_agent_that_stops_reading_blocks_nothing(repo):
    repo.without_side_calls("review", "accept")  # the short time limit is meant for one call
    create(repo, "deaf", fallback=["fake"]).write({".vralphy/prompts/build.md": "x" * 500_000})
    assert call_failures(repo.run("build", "--json", "--idle-timeout", "4s")) == ["rate_limit", None]


@pytest.mark.long
def test_an_agent_that_logs_on_after_its_turn_is_stopped(repo):
    create(repo, "lingers").run("build")
    assert len(repo.subjects) == 1


@pytest.mark.long
def test_a_cost_limit_is_refused_once_an_agent_has_reported_no_cost(repo):
    ran = create(repo, "lingers").run("build", "--max-cost", "5", "--json", code=1)
    assert ("cost limit cannot hold" in ran.text, len(ran.events("call_started"))) == (True, 1)


@pytest.mark.long
def test_doctor_sees_a_setting_that_the_agent_lacks(repo):
    ran = create(repo, "plain", 'effort = "high"\n').run("doctor", code=None)
    assert (ran.code != 0, "no setting for `effort`" in " ".join(ran.stdout.split())) == (True, True)


def said(text, **more):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"text": text}} | more
    return {"method": "session/update", "params": {"update": update}}


TURN_ENDS = {"id": 3, "result": {"stopReason": "end_turn"}}


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("unexpected status 503 Service Unavailable: try again later", "server"),
        ("stream disconnected before completion: error sending request", "server"),
        ("Ran into this error: Server error: overloaded", "server"),
        ("You've hit your usage limit. Try again at 3:15 PM.", "rate_limit"),
        ("Warning: no metadata for this model.\n\nunexpected status 503: try again later", "server"),
        ("Overloaded", "server"),
        ("Error code: 401 - invalid key", "auth"),
        ("The rate limit and authentication are there already.", None),
        ('Error handling: it is missing. {"verdict": false, "reason": "a 500 on timeout"}', None),
    ],
)
def test_an_outage_that_comes_as_an_answer(text, kind):
    failure = in_a_turn(said(text), TURN_ENDS).failure
    assert (failure and failure.kind) == kind


def test_a_time_of_day_at_which_a_limit_resets():
    moment = classify("You've hit your 5-hour limit · resets 6:33pm (UTC)").retry_at
    assert f"{datetime.fromtimestamp(moment, UTC):%H:%M}" == "18:33"
    assert -3600 <= moment - time.time() <= 86400


def test_an_id_for_each_chunk_is_one_answer():
    reader = in_a_turn(*(said(f"{n} ", messageId=str(n)) for n in range(15)), TURN_ENDS)
    assert (reader.failure, reader.answer.split()) == (None, [str(n) for n in range(15)])


@pytest.mark.parametrize(
    ("methods", "chosen"),
    [
        ([{"id": "oauth", "name": "Log in"}, {"id": "cached_token"}], "cached_token"),
        ([{"id": "chatgpt"}, {"id": "codex-api-key"}, {"id": "my-api-key"}], "my-api-key"),
        ([{"id": "a", "type": "env_var", "vars": [messages.Variable("MY_API_KEY")]}], "a"),
        ([{"id": "a", "type": "env_var", "vars": [messages.Variable("OTHER")]}], None),
        ([{"id": "saved", "type": "terminal"}], None),
        ([{"id": "web", "name": "Sign in with a browser"}], None),
    ],
)
def test_only_a_login_that_needs_no_person_is_tried(methods, chosen):
    assert login.unattended([messages.AuthMethod(**method) for method in methods], {"MY_API_KEY": "x"}) == chosen


@pytest.mark.long
def test_an_agent_that_wants_authenticate_gets_it(repo):
    create(repo, "cached-login").run("build")
    assert [message.get("method") for message in received(repo)[1:4]] == ["session/new", "authenticate", "session/new"]


@pytest.mark.long
@pytest.mark.parametrize("quirk", ["hangs-on-one", "empty-on-one"])
def test_an_agent_that_is_silent_on_one_task_holds_no_other(repo, quirk):
    create(repo, quirk, tasks=["one", "two"], limits={"attempts": 1, "idle": "3s"}).without_side_calls()
    repo.run("build", code=4)
    assert (repo.read(PLAN)[:9], "src/two.txt" in repo.tracked) == ("- [!] one", True)
