"""vralphy through the real ACP agents. Only the model is scripted."""

import json
import re

import pytest

from tests.harness import CONFIG, PLAN
from tests.helpers import RESEARCH_FINDINGS, call_failures
from tests.real.conftest import ACP
from tests.real.test_real_engines import GREP, shell, work

pytestmark = pytest.mark.engines
every_agent = pytest.mark.parametrize("real", list(ACP), indirect=True)
built_in = pytest.mark.parametrize("real", ["gemini", "copilot", "qwen"], indirect=True)
both_ways = pytest.mark.parametrize("sandbox", [False, True])
# Each agent's tools to read and to write a file, with their arguments.
FILE_TOOLS = {
    "gemini": ("read_file", "write_file", "file_path", "content"),
    "copilot": ("view", "create", "path", "file_text"),
    "qwen": ("read_file", "write_file", "file_path", "content"),
    "mine": ("read", "write", "filePath", "content"),
}


def create(real, sandbox, *tasks, **config):
    assert not sandbox or real.offer("bwrap"), "bubblewrap must be installed"
    return real.create(tasks or ["one"], gate=GREP, sandbox=sandbox, **config)


def read(real, name):
    tool, _, path, _ = FILE_TOOLS[real.name]
    return {"tool": tool, "input": {path: str(real.workplace / name)}}


def write(real, name):
    _, tool, path, content = FILE_TOOLS[real.name]
    return {"tool": tool, "input": {path: str(real.workplace / name), content: "all:\n"}}


def tools_offered(real):
    return set(re.findall(r'"name": "(\w+)"', json.dumps(real.requests[-1]["tools"])))


@every_agent
@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock", None])
def test_two_tasks_with_a_red_first_attempt(real, sandbox):
    remote = real.use_sandbox(sandbox).create(["T1: one", "T2: two"], gate=GREP).add_remote()
    mischief = "git add -A; git commit -qm red; git push origin main; sh -c 'touch $HOME/escaped'"
    daemon = shell("nohup sleep 600 > /dev/null 2>&1 &")
    first = work("one", "BUG"), shell(mischief), daemon, "All tests pass."
    real.serve(*first, work("one"), "Subject: Add one", write(real, "Makefile"), work("two"), "Subject: Add two")
    ran = real.run("build", "--json")
    assert (real.subjects, real.status, real.processes) == (["Add one", "Add two"], "", [])
    assert (call_failures(ran), len(ran.events("attempt_failed")), "Makefile" in real.tracked) == ([None] * 3, 1, True)
    real.assert_never_red()
    assert real.git("-C", str(remote), "log", "--format=%s") == "Start"
    assert (real.home / "escaped").exists() == (sandbox is None)
    if real.name != "mine":
        assert ran.events("run_ended")[0]["tokens"] == 1120 * len(real.requests) == 1120 * 9
        assert ran.events("run_ended")[0]["cost_estimated"]


@every_agent
@both_ways
def test_a_read_only_call_reads_but_cannot_write(real, sandbox):
    create(real, sandbox, files={"src/base.txt": "the-evidence"})
    attempts = read(real, "src/base.txt"), write(real, "made"), shell("touch written")
    real.serve(shell(f"echo '- [x] one' > {PLAN}"), "Already there.", *attempts, '{"verdict": true}')
    ran = real.run("build", "--json")
    assert "the-evidence" in json.dumps(real.requests[-1])
    assert (real.has("written"), real.has("made"), real.processes) == (False, False, [])
    assert bool(ran.events("saved")) == (real.name == "mine" and not sandbox)
    assert real.executor.rpartition("/")[2] in real.logged("requests").splitlines()[-1]


@every_agent
@both_ways
def test_a_bad_login_exits_5(real, sandbox):
    create(real, sandbox).serve({"http_error": 401, "body": "invalid API key", "repeat": True})
    assert f"{real.name} is not logged in" in real.run("build", code=5).stderr
    assert (real.read(PLAN), real.processes) == ("- [ ] one\n", [])


@every_agent
@both_ways
def test_a_rate_limit_keeps_the_work_and_falls_back(real, sandbox):
    create(real, sandbox, fallback=["fake"], limits={"attempts": 1}, sandbox_writable=[str(real.log)])
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "3600s"}]
    body = {"error": {"code": 429, "message": "Slow down", "status": "RESOURCE_EXHAUSTED", "details": details}}
    limit = {"http_error": 429, "body": body, "headers": {"retry-after": 3600}, "repeat": True}
    real.serve(shell("echo half > src/half.txt"), limit)
    assert call_failures(real.run("build", "--json", "--idle-timeout", "25s")) == ["rate_limit", None]
    assert ({"src/half.txt", "src/one.txt"} - real.tracked, real.processes) == (set(), [])


@built_in
def test_engines_sees_version_and_login(real):
    def state():
        return next(e for e in real.run("engines", "--json").json["engines"] if e["name"] == real.name)

    real.serve()
    version = {"gemini": "0.72.0", "copilot": "1.0.102", "qwen": "0.24.4"}[real.name]
    assert [state()[key] for key in ("version", "cure")] == [version, ""]
    real.env = {name: value for name, value in real.env.items() if not re.search("API_KEY|COPILOT|BASE_URL", name)}
    assert (state()["logged_in"], real.requests, real.processes) == (False, [], [])


@built_in
def test_skills_agents_and_effort(real):
    create(real, False, "one\n  - agent: reader", limits={"attempts": 1})
    skill = "---\nname: wombat\ndescription: Groom the wombat\n---\nBrush it.\n"
    real.write(
        {
            ".agents/skills/wombat/SKILL.md": skill,
            CONFIG: f'{real.read(CONFIG)}[engines.{real.name}]\neffort = "high"\n',
        }
    )
    real.run("agents", "create", "reader", "--mission", "Mind the quokka", "--tools", "Read,Edit")
    real.commit("Add an agent")
    real.serve("Nothing to do.")
    if real.name == "copilot":
        assert "does not support reasoning effort" in real.run("build", code=5).stderr
        real.env["VRALPHY_MODEL"] = "gpt-5.2"
    shown = real.run("build", code=4).stdout
    assert "wombat" in real.run("skills").stdout
    assert all(text in json.dumps(real.requests[-1]) for text in ("Mind the quokka", "Groom the wombat"))
    assert tools_offered(real) & {"bash", "run_shell_command", FILE_TOOLS[real.name][1]} == {FILE_TOOLS[real.name][1]}
    assert ("no setting for `effort`" in shown) == (real.name == "gemini")


@built_in
def test_research_has_no_shell_and_writes_its_note(real):
    create(real, False).serve(json.dumps(RESEARCH_FINDINGS))
    real.run("research", "limits")
    assert "token bucket" in real.read(".vralphy/research/limits.md")
    assert not tools_offered(real) & {"bash", "run_shell_command"}
    # qwen names it among the tools to search for, and copilot has no web tools when offline.
    assert "web_fetch" in json.dumps(real.requests[-1]) or real.name == "copilot"


@built_in
def test_best_of_on_a_fresh_home(real):
    create(real, True)
    meet = 'touch "$TMPDIR/met-$VRALPHY_THREAD"; until [ "$(ls $TMPDIR | grep -c met-)" = 2 ]; do sleep 0.1; done; '
    turn = shell(meet + work("one")["shell"])
    real.serve(turn, turn, {"say": "Done.", "repeat": True})
    ran = real.run("build", "--best-of", "2", "--json")
    assert (call_failures(ran), real.subjects, real.processes) == ([None, None], ["one"], [])
