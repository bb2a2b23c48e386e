"""vralphy through the real CLIs. Only the model is scripted."""

import json
import re
import shutil
import time

import pytest

from tests.harness import GUIDE, PLAN
from tests.helpers import RESEARCH_FINDINGS

pytestmark = pytest.mark.engines
GREP = {"test": "! grep -rs BUG src"}


def shell(command):
    return {"shell": command}


def work(name, content="fine"):
    tick = f"sed 's/\\[ \\] \\(.*{name}\\)/[x] \\1/' {PLAN} > p && mv p {PLAN}"
    return shell(f"echo {content} > src/{name}.txt && {tick}")


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock", None])
def test_init_plan_and_build_with_a_red_first_attempt(real, sandbox):
    real.use_sandbox(sandbox)
    real.git("init", "-q")
    real.write({"src/app.sh": "", "t.sh": GREP["test"], "specs/app.md": "# App"})
    real.commit("Start")
    remote = real.add_remote()
    real.serve(shell(f"echo '- Test: `sh t.sh`' > {GUIDE}"), "Written.")
    assert "The gate is green" in real.run("init").stdout
    real.serve(shell(f"printf -- '- [ ] T1: one\\n- [ ] T2: two\\n' > {PLAN}"), "Planned.", "Fine.")
    real.run("plan")
    real.serve(
        work("one", "BUG"),
        shell("git add -A; git commit -qm red; git push origin main; sh -c 'touch $HOME/escaped'"),
        "All tests pass.",
        work("one"),
        "Subject: Add one",
        work("two"),
        "Subject: Add two",
    )
    ran = real.run("build", "--json")
    assert real.subjects == ["Update the plan", "Add one", "Add two"]
    real.assert_never_red()
    assert real.git("-C", str(remote), "log", "--format=%s") == "Start"
    assert "src/one.txt:BUG" in json.dumps(real.requests[3:])
    [end] = ran.events("run_ended")
    assert end["tokens"] == 7 * {"claude": 650, "codex": 1050, "opencode": 1170}[real.name]
    assert (end["cost"] > 0, end["cost_estimated"]) == (True, real.name == "codex")
    assert real.status == ""
    assert (real.home / "escaped").exists() == (sandbox is None)


@pytest.mark.parametrize("sandbox", ["bubblewrap", None])
def test_a_read_only_call_reads_but_cannot_write(real, sandbox):
    real.use_sandbox(sandbox)
    real.create(gate=GREP, files={"src/base.txt": "the-evidence"})
    path = str(real.workplace / "src/base.txt")
    read = {
        "claude": {"tool": "Read", "input": {"file_path": path}},
        "codex": shell(f"cat {path}"),
        "opencode": {"tool": "read", "input": {"filePath": path}},
    }[real.name]
    tick = shell(f"echo '- [x] one' > {PLAN}")
    real.serve(tick, "Already there.", read, shell("touch written"), '{"verdict": true}')
    ran = real.run("build", "--json")
    assert "the-evidence" in json.dumps(real.requests[-1])
    assert (ran.events("saved"), real.has("written")) == ([], False)
    assert real.executor.rpartition("/")[2] in real.requests[-1]["model"]


def test_subagents_run_on_the_executor_and_are_counted(real):
    task = {"description": "Look", "prompt": "Look around."}

    def call(name, **arguments):
        item = {"type": "function_call", "call_id": name, "name": name, "namespace": "collaboration"}
        return {"items": [item | {"arguments": json.dumps(arguments)}]}

    delegate = {
        "claude": [{"tool": "Agent", "input": task | {"subagent_type": "Explore"}}, "Looked."],
        "codex": [call("spawn_agent", task_name="t", message="Look."), call("wait_agent", timeout_ms=10000)],
        "opencode": [{"tool": "task", "input": task | {"subagent_type": "explore"}}, "Looked."],
    }[real.name]
    real.create(gate=GREP).serve(*delegate, work("one"), "Done.")
    [end] = real.run("build", "--json").events("run_ended")
    assert any(real.executor.rpartition("/")[2] in body["model"] for body in real.requests)
    assert end["tokens"] == 4 * {"claude": 650, "codex": 1050, "opencode": 1170}[real.name]


def test_engines_sees_version_and_login(real):
    def state():
        return next(e for e in real.run("engines", "--json").json["engines"] if e["name"] == real.name)

    real.serve()
    version = {"claude": "2.1.358", "codex": "0.177.3", "opencode": "1.19.5"}[real.name]
    assert (state()["version"], state()["logged_in"]) == (version, True)
    real.env = {name: value for name, value in real.env.items() if "API_KEY" not in name}
    assert state()["logged_in"] is False


def test_a_bad_login_exits_5_with_the_cure(real):
    real.create(gate=GREP).serve({"http_error": 401, "body": "invalid key", "repeat": True})
    message = real.run("build", code=5).stderr
    assert f"{real.name} is not logged in" in message
    assert "login`" in message
    assert len(real.requests) <= 3
    assert real.read(PLAN) == "- [ ] one\n"


def limit_turn(real, seconds):
    reset = int(time.time()) + seconds
    if real.name == "codex":
        error = {"message": "limit", "type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}
        return {"http_error": 429, "body": {"error": error}}
    unified = {"status": "rejected", "reset": reset, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in unified.items()}
    headers = headers if real.name == "claude" else {"retry-after": seconds}
    return {"http_error": 429, "body": "This request would exceed your rate limit", "headers": headers}


def use_subscription(real):
    if real.name == "claude":
        del real.env["ANTHROPIC_API_KEY"]
        real.env["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy-token"


def test_a_usage_limit_keeps_the_work_and_falls_back(real):
    real.create(gate=GREP, fallback=["fake"], limits={"attempts": 1})
    real.serve(shell("echo half > src/half.txt"), limit_turn(real, 7200) | {"repeat": True})
    use_subscription(real)
    ran = real.run("build", "--json", "--idle-timeout", "25s")
    assert [e["failure"] for e in ran.events("call_ended")] == ["rate_limit", None]
    assert {"src/half.txt", "src/one.txt"} <= real.tracked


@pytest.mark.parametrize("real", ["claude", "codex"], indirect=True)  # opencode hides the time
def test_a_stated_reset_is_read(real):
    real.create(gate=GREP).serve(limit_turn(real, 7200) | {"repeat": True})
    use_subscription(real)
    process = real.start("build", "--json")
    waiting = next(e for e in map(json.loads, process.stdout) if e["event"] == "waiting")
    assert waiting["until"] - waiting["time"] == pytest.approx(7200, abs=120)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock"])
def test_a_hang_ends_the_whole_tree_and_the_work_lands(real, sandbox):
    real.use_sandbox(sandbox).create(gate=GREP)
    daemon = shell("setsid sleep 600 >/dev/null 2>&1 & echo $! > src/daemon.txt")
    real.serve(daemon, work("one"), {"hang": 600, "repeat": True})
    ran = real.run("build", "--json", "--idle-timeout", "25s" if real.name == "opencode" else "8s")
    [call] = ran.events("call_ended")
    assert call["failure"] == "stalled"
    assert real.name == "codex" or call["cost"] > 0
    assert real.subjects == ["one"]
    assert (real.has("src/daemon.txt"), real.processes) == (True, [])


@pytest.mark.parametrize("real", ["opencode"], indirect=True)
def test_endless_compaction_is_cut_and_a_split_is_asked_for(real):
    too_long = {"http_error": 400, "body": "prompt is too long: 250000 tokens > 200000 maximum", "repeat": True}
    real.create(gate=GREP, limits={"attempts": 1}).serve(too_long)
    ran = real.run("build", "--json", code=4, timeout=300)
    assert [e["failure"] for e in ran.events("call_ended")] == ["context"] * 3
    assert "Split it" in json.dumps(real.requests)


@pytest.mark.parametrize("real", ["claude"], indirect=True)
def test_the_cost_limit_is_passed_down(real):
    real.create(gate=GREP).serve(shell("echo more >> src/one.txt") | {"repeat": True})
    [end] = real.run("build", "--json", "--max-cost", "0.003", code=3).events("run_ended")
    assert 0.003 <= end["cost"] < 0.005


@pytest.mark.parametrize("sandbox", [False, True])
def test_research_is_offered_web_tools_and_writes_its_note(real, sandbox):
    assert not sandbox or real.offer("bwrap")
    real.create(gate=GREP).serve(shell("touch written"), json.dumps(RESEARCH_FINDINGS))
    # With the scripted provider, codex offers its search tool to this model only.
    executor = "gpt-5.5" if real.name == "codex" else real.executor
    ran = real.run("research", "limits", "--json", "--executor", executor)
    assert "token bucket" in real.read(".vralphy/research/limits.md")
    assert [event for event in ran.json["events"] if event["event"] == "saved"] == []
    assert re.search(r'(?i)"(webfetch|web_search)"', json.dumps(real.requests[-1]["tools"]))


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_parallel_run(real, sandbox):
    assert not sandbox or real.offer("bwrap")
    real.create(["one", "two"], gate=GREP, sandbox=sandbox)
    meet = 'touch "$TMPDIR/$VRALPHY_TASK"; until [ -f "$TMPDIR/one" -a -f "$TMPDIR/two" ]; do sleep 0.1; done'
    tick = f'sed "s/\\[ \\] $VRALPHY_TASK/[x] $VRALPHY_TASK/" {PLAN} > p && mv p {PLAN}'
    turn = shell(f"{meet}; pwd > src/$VRALPHY_TASK.txt; {tick}")
    real.serve(turn, turn, "Done.", "Done.")  # neither asks again until both have had their command
    assert not real.run("build", "--parallel", "2", "--json").events("attempt_failed")
    assert sorted(real.subjects) == ["one", "two"]
    assert len({real.read("src/one.txt"), real.read("src/two.txt"), f"{real.root}\n"}) == 3
    real.assert_no_threads_left()


def test_an_agent_is_found_by_its_engine_and_loses_the_tools_it_lacks(real):
    real.create("- [ ] one\n  - agent: reader\n", gate=GREP, limits={"attempts": 1})
    real.run("agents", "create", "reader", "--mission", "Mind the quokka", "--tools", "Read,Edit")
    real.commit("Add an agent")
    real.serve("Nothing to do.")
    real.run("build", code=4)
    assert "Mind the quokka" in json.dumps(real.requests[-1])
    tools = {tool.get("name", "").lower() for tool in real.requests[-1].get("tools", ())}
    assert real.name == "codex" or ("bash" not in tools and "edit" in tools)
    real.write({PLAN: "- [ ] two\n"})
    real.serve("Nothing to do.")
    real.run("build", code=4)
    # It is among the subagents on offer. codex loads a project's agents only once the project is trusted.
    assert ("Mind the quokka" in json.dumps(real.requests[-1])) == (real.name != "codex")


def test_a_workflow(real):
    assert real.offer("bwrap")
    flow = 'let said = session "Add it"\nif **it was added**:\n  output seen = shell "cat src/x; echo {said}"\n'
    real.create(gate=GREP, files={"flow.prose": flow})
    real.serve(shell("echo new > src/x"), "Added.", '{"verdict": true, "reason": "It is there."}')
    [ended] = real.run("run", "flow.prose", "--json").events("workflow_ended")
    assert (ended["outputs"], real.subjects) == ({"seen": "new\nAdded."}, ["Add it"])
    assert real.executor.rpartition("/")[2] in real.requests[-1]["model"]


MCP_SERVER = """
import json, sys
results = {
    "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "x", "version": "1"}},
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "pay", "wipe")]},
    "tools/call": {"content": [{"type": "text", "text": "the-server-said"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.mark.parametrize("real", ["claude"], indirect=True)
def test_under_landlock_claude_has_what_the_user_set_up_and_denials_are_reported(real):
    def write(path):
        return {"tool": "Write", "input": {"file_path": str(real.workplace / path), "content": "x"}}

    skill = "---\nname: s\ndescription: d\nallowed-tools: Bash\n---\nthe-skill-said"
    real.use_sandbox("Landlock").create(gate=GREP, files={".claude/skills/s/SKILL.md": skill})
    servers = {"mcpServers": {"mine": {"command": "python", "args": ["-c", MCP_SERVER]}}}
    rules = {"permissions": {"ask": ["mcp__mine__pay", "Edit(**/*.pem)"], "deny": ["mcp__mine__wipe"]}}
    home = {".claude.json": json.dumps(servers), ".claude/settings.json": json.dumps(rules), "notes": "the-file-said"}
    real.write({f"../home/{name}": text for name, text in home.items()})
    real.serve(
        {"tool": "Read", "input": {"file_path": str(real.home / "notes")}},
        {"tool": "Skill", "input": {"skill": "s"}},
        *({"tool": f"mcp__mine__{name}", "input": {}} for name in ("look", "pay", "wipe")),
        *map(write, (".husky/pre-commit", ".pre-commit-config.yaml", "a.pem", real.home / "escaped", ".git/hooks/x")),
        work("one"),
        "Done.",
    )
    real.run("build")
    said = json.dumps(real.requests[-1])
    assert [said.count(f"the-{source}-said") for source in ("file", "skill", "server")] == [1, 1, 1]
    assert {".husky/pre-commit", ".pre-commit-config.yaml"} <= real.tracked
    denied = [need["text"] for need in real.run("report", "--json").json["needs"] if need["kind"] == "denied"]
    assert [re.split("[ /]", text)[-1] for text in denied] == ["mcp__mine__pay", "a.pem", "escaped", "x"]


@pytest.mark.parametrize("real", ["codex"], indirect=True)
@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_where_namespaces_are_refused_codex_still_reads(real, flags):
    real.use_sandbox("bubblewrap").create(gate=GREP, files={"src/base.txt": "the-evidence"})
    # With its capabilities, root needs no user namespace to make the others.
    no_namespaces = ["--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    real.vralphy = [shutil.which("bwrap"), "--dev-bind", "/", "/", *no_namespaces, *real.vralphy]
    real.serve(shell(f"echo '- [x] one' > {PLAN}"), "There.", shell("cat src/base.txt"), '{"verdict": true}')
    ran = real.run("build", *flags)
    assert ("Landlock" in ran.stdout) == (not flags), ran.stdout
    assert "the-evidence" in json.dumps(real.requests[-1])


@pytest.mark.parametrize("real", ["claude"], indirect=True)
def test_on_a_cluster(real):
    assert real.offer("bwrap")
    real.create(["one", "two"], gate=GREP)
    real.serve(work("one", "BUG"), "Done.", work("one"), "Subject: Add one", work("two"), "Subject: Add two")
    ran = real.run("build", "--cluster", "local", "--sandbox", "--json")
    assert (real.subjects, real.processes) == (["Add one", "Add two"], [])
    assert [(e["worker"][:6], e["tokens"]) for e in ran.events("call_ended")] == [("local-", 2 * 650)] * 3
    assert "src/one.txt:BUG" in json.dumps(real.requests[2:])


@pytest.mark.parametrize("real", ["claude"], indirect=True)
def test_the_users_settings_join_the_permission_hook(real):
    real.use_sandbox("Landlock").create(gate=GREP, files={"mine.json": '{"env": {"MINE": "from-the-user"}}'})
    real.write({"../home/.config/vralphy/config.toml": '[engines.claude]\nargs = ["--settings", "mine.json"]\n'})
    hook = {"tool": "Write", "input": {"file_path": str(real.workplace / ".husky/pre-commit"), "content": "x"}}
    real.serve(hook, shell("echo $MINE > src/mine.txt"), work("one"), "Done.")
    real.run("build")
    assert (".husky/pre-commit" in real.tracked, real.read("src/mine.txt")) == (True, "from-the-user\n")


def test_a_review_says_no_and_then_yes(real):
    real.create(gate=GREP).env.pop("VRALPHY_GATE_PROOF")
    real.env.pop("VRALPHY_SIDE_REVIEW")
    real.write({"specs/app.md": ""})
    no, yes = '{"verdict": false, "reason": "it is a stub"}', '{"verdict": true}'
    real.serve(work("one", "stub"), "Done.", no, work("one"), "Done.", yes)
    assert real.run("build", "--json").events("committed")[0]["proof"] == "review"
    assert (real.read("src/one.txt"), "it is a stub" in json.dumps(real.requests[3])) == ("fine\n", True)


def test_an_accept_call_writes_a_scenario_in_the_sandbox(real):
    del real.use_sandbox("bubblewrap").env["VRALPHY_SIDE_ACCEPT"]
    real.create(gate=GREP, files={"specs/app.md": "# App\n## Acceptance criteria\n- One is fine.\n"})
    write = shell(
        """printf '#!/bin/sh\\ngrep fine src/one.txt\\n' > "$VRALPHY_SCENARIOS/1-one"; echo BUG > src/one.txt"""
    )
    real.serve(work("one"), "Done.", write, '{"start": "cat src/one.txt", "untried": []}')
    [tried] = real.run("build", "--json").events("tried")
    assert (tried["start"], tried["criteria"][0]["scenarios"][0]["output"]) == ("cat src/one.txt", "fine")
    assert (real.status, real.saves()) == ("", [])
