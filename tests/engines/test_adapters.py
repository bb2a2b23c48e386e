"""The adapters, on streams recorded from the real CLIs."""

import json
import time
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import CONFIG, script
from tests.helpers import STREAMS, long_case
from vralphy.engines import ExecuteOptions, Quota, Text, ToolCall, Usage
from vralphy.engines.codex import reset_time
from vralphy.engines.registry import BUILT_IN
from vralphy.process.supervisor import Ending
from vralphy.settings.config import EngineConfig

ENDINGS = {name: json.loads((STREAMS / name / "endings.json").read_text()) for name in ("claude", "codex", "opencode")}
OPTIONS = ExecuteOptions(cwd=Path(), env={})
# Every recording that is not listed is a success.
FAILURES = {
    "claude": {
        "auth": "not_logged_in auth_401 oauth_401",
        "credit": "credit_400",
        "model": "unknown_model",
        "rate_limit": "rate_limit_429 rate_limit_429_long usage_limit usage_limit_weekly_midrun",
        "server": "overloaded_529_opus overloaded_529_sonnet server_500 connection_refused "
        "request_timeout stream_dropped",
        "context": "prompt_too_long",
        "budget": "max_budget",
        "start": "root_bypass no_verbose session_id_in_use resume_unknown sandbox_required",
        "other": "max_turns structured_invalid sigint sigint_api sigterm sigkill",
    },
    "codex": {
        "auth": "not_logged_in http_401",
        "credit": "quota_429",
        "model": "unknown_model",
        "rate_limit": "rate_limit_429 rate_limit_429_no_header rate_limit_429_long usage_limit "
        "rate_limit_stream usage_limit_later_day usage_limit_no_reset usage_limit_after_work",
        "server": "http_500 http_503 overloaded_503 connection_refused connection_refused_bounded "
        "stall_default stall_short_timeout",
        "context": "context_too_long prompt_too_large",
        "start": "resume_unknown_id prompt_empty not_a_git_repo removed_flag_full_auto",
        "stalled": "stdin_left_open",
        "other": "sigint sigterm",
    },
    "opencode": {
        "auth": "not_logged_in auth_401",
        "credit": "credit_too_low",
        "model": "model_404 unknown_model bare_model not_logged_in_noconfig",
        "rate_limit": "rate_limit_short rate_limit_long",
        "server": "overloaded_529 server_500 connection_refused stall_short_timeout",
        "context": "context_too_long_no_compact context_too_long_loop",
        "start": "empty_prompt bad_config bad_session bad_flag first_start_race",
        "stalled": "stream_cut_loop stdin_open",
        "other": "permission_rejected max_tokens refusal sigint sigterm",
    },
}


def replay(engine, case):
    reader, ending = BUILT_IN[engine](EngineConfig()).reader("", OPTIONS), ENDINGS[engine][case]
    stream = STREAMS / engine / f"{case}.jsonl"
    reader.read_stderr(ending["stderr"].encode())
    chunks = list(reader.read(stream.read_bytes() if stream.exists() else b""))
    how = Ending("idle" if ending["cut"] else "exited", ending["exit"])
    return reader, chunks, reader.conclude(how, OPTIONS)


@pytest.mark.parametrize(("engine", "case"), [(e, case) for e in ENDINGS for case in ENDINGS[e]])
def test_every_recording_is_classified(engine, case):
    expected = [kind for kind, cases in FAILURES[engine].items() if case in cases.split()]
    failure = replay(engine, case)[2]
    assert ([failure.kind] if failure else []) == expected


@pytest.mark.parametrize(
    ("engine", "usage", "answer", "tool"),
    [
        ("claude", (300, 150, 900, 600, 0.00369), "Done.", ToolCall("Bash", "echo oops >&2; exit 3")),
        ("codex", (2000, 200, 1600, 400, None), "All done.", ToolCall("shell", "'cat a.txt'")),
        ("opencode", (300, 60, 3000, 150, 0.0032625), "All done.", ToolCall("bash", "echo oops >&2; exit 3")),
    ],
)
def test_a_success(engine, usage, answer, tool):
    reader, chunks, _ = replay(engine, "success")
    last = [chunk for chunk in chunks if isinstance(chunk, Usage)][-1]
    assert last == Usage(*usage[:4], usage[4] and pytest.approx(usage[4]))
    assert reader.answer == answer
    assert tool in chunks


def test_claudes_cumulative_results_are_counted_once():
    lines = (STREAMS / "claude/wakeup.jsonl").read_text().splitlines()
    costs = [e["total_cost_usd"] for e in map(json.loads, lines) if e["type"] == "result"]
    assert len(costs) > 1
    assert replay("claude", "wakeup")[0].usage.cost == costs[-1]


def test_claudes_quota_and_reset():
    assert Quota(0.2, 1798221600) in replay("claude", "usage_allowed")[1]
    assert replay("claude", "usage_limit")[2].retry_at == 1798221600


@pytest.mark.parametrize(
    ("engine", "case"),
    [
        ("claude", "auth_401"),
        ("codex", "connection_refused"),
        ("opencode", "stream_cut_loop"),
        ("opencode", "context_too_long_loop"),
    ],
)
def test_endless_retries_are_cut_short(engine, case):
    assert replay(engine, case)[0].must_abort


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("try again at 5:08 PM.", datetime(2026, 12, 25, 17, 9)),
        ("try again at 12:05 AM.", datetime(2026, 12, 26, 0, 6)),
        ("try again at 3:10 PM.", datetime(2026, 12, 25, 15, 11)),
        ("try again at Dec 28th, 2026 3:08 PM.", datetime(2026, 12, 28, 15, 9)),
        ("Please try again in 3s.", datetime(2026, 12, 25, 15, 10, 33)),
    ],
)
def test_codex_reset_times(text, expected):
    assert reset_time(text, datetime(2026, 12, 25, 15, 10, 30).timestamp()) == expected.timestamp()


def test_opencode_retry_after():
    assert replay("opencode", "rate_limit_short")[2].retry_at == pytest.approx(time.time(), abs=60)


def test_a_line_separator_inside_a_line_splits_nothing():
    assert any(isinstance(c, Text) and "\u2028" in c.text for c in replay("codex", "unicode_line_separators")[1])


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.long
@given(st.data(), st.sampled_from(sorted(STREAMS.glob("*/*.jsonl"))), JSON)
def test_an_event_of_any_other_shape_is_skipped(data, stream, junk):
    events = [json.loads(line) for line in stream.read_bytes().split(b"\n") if line.endswith(b"}")]
    holder = data.draw(st.sampled_from(events))
    while isinstance(inner := holder[key := data.draw(st.sampled_from(sorted(holder)))], dict):
        if not inner or data.draw(st.booleans()):
            break
        holder = inner
    holder[key] = junk
    reader = BUILT_IN[stream.parent.name](EngineConfig()).reader("", OPTIONS)
    list(reader.read(b'{"type": "new"}\n{cut\nnoise\n' + "\n".join(map(json.dumps, events)).encode()))
    assert isinstance(reader.answer, str)
    assert isinstance(reader.usage.tokens, int)


@pytest.mark.parametrize(
    ("engine", "tokens", "executor"),
    [
        ("claude", "1,950 tokens, cost $0.0037", "CLAUDE_CODE_SUBAGENT_MODEL=small"),
        long_case("codex", "4,200 tokens, estimated cost", 'agents.default_subagent_model="small"'),
        long_case("opencode", "3,510 tokens, cost $0.0033", '"explore": {"model": "small"}'),
    ],
)
def test_a_build_through_each_adapter(repo, engine, tokens, executor):
    repo.create(engine="").pose_as(engine)
    repo.engine(f"work; tick; cat {STREAMS}/{engine}/success.jsonl")
    assert tokens in repo.run("build", "--executor", "small").stdout
    assert executor in repo.logged("1.env") + repo.logged("1.argv")
    assert ("opus" in repo.logged("1.argv")) == (engine == "claude")


@pytest.mark.long
@pytest.mark.parametrize(("flags", "argv"), [([], "-x\n"), (["--model", "a b"], "--model\na b\n-x\n")])
def test_a_command_engines_arguments(repo, flags, argv):
    repo.create().write({CONFIG: repo.read(CONFIG).replace('"stand-in"', '"stand-in", "--model", "{model}", "-x"')})
    repo.run("build", *flags)
    assert repo.logged("1.argv") == argv


PLUGIN = """
from contextlib import asynccontextmanager
from vralphy.engines import Result, Usage

class Mine:
    name = "mine"
    def command(self): return "mine"
    def flags(self, options): return []
    def supports_interactive(self): return False
    async def is_available(self): return True
    @asynccontextmanager
    async def execute(self, prompt, options):
        async def chunks():
            (options.cwd / "made.txt").write_text(options.env["VRALPHY_TASK"])
            (options.cwd / "IMPLEMENTATION_PLAN.md").write_text("- [x] one\\n")
            yield Usage(input=7, cost=0.5)
            yield Result("Subject: From a plugin")
        yield chunks()
"""


@pytest.mark.long
def test_an_engine_from_another_package(repo):
    repo.without_side_calls("review", "accept")  # the tokens and the cost are those of one call
    info = repo.folder / "site/mine-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[vralphy.engines]\nmine = mine:Mine\nbad = nope:X\n")
    (info.parent / "mine.py").write_text(PLUGIN)
    repo.create().env["PYTHONPATH"] = str(info.parent)
    assert "failed to load" in repo.run("build", "--engine", "bad", code=5).stderr
    assert "7 tokens, cost $0.50" in repo.run("build", "--engine", "mine").stdout
    assert repo.subjects == ["From a plugin"]


@pytest.mark.long
def test_no_engine_exits_5_with_the_cure(repo):
    assert "npm install -g --allow-scripts=@anthropic-ai" in repo.create(engine="").run("build", code=5).stderr
    assert "choose from claude" in repo.run("build", "--engine", "nope", code=5).stderr


@pytest.mark.long
def test_engines_lists_version_login_and_cure(repo):
    script(repo.bin / "codex", '[ "$1" = --version ] && echo codex-cli 0.177.3')
    rows = {row["name"]: row for row in repo.run("engines", "--json").json["engines"]}
    assert rows["codex"] == {
        "name": "codex",
        "installed": True,
        "version": "0.177.3",
        "logged_in": False,
        "cure": "run: codex login",
    }
    assert "npm install" in rows["claude"]["cure"]
    assert "* codex      0.177.3, logged in" in repo.run("engines", env={"CODEX_API_KEY": "k"}).stdout
