"""Runs in a worktree, runs in the background, and agents."""

import tomllib

import pytest

from tests.harness import CONFIG, GUIDE, PLAN, is_running, script, wait_for

SIDE = "vralphy/main"


@pytest.mark.long
def test_a_worktree_run_leaves_the_checkout_alone_until_it_is_merged(repo):
    repo.create(["old"], gate={"test": None}, files={GUIDE: "- Test: `true`\n"})
    repo.write({PLAN: "- [ ] one\n- [ ] two\n", "specs/new.md": "New", "src/base.txt": "mine"})
    before = repo.status
    ran = repo.run("build", "1", "--worktree", code=3)
    assert "are not in it: src/base.txt" in ran.stdout
    assert "going on with vralphy/main" in repo.run("build", "--worktree", "--parallel", "2").stdout
    assert (repo.status, repo.subjects, repo.calls) == (before, [], ["build:one", "build:two"])
    repo.assert_no_threads_left(["main", SIDE])
    thread, tip = ran.stdout.split()[-1], repo.git("rev-parse", SIDE)
    assert "Waiting to be merged" in repo.run("report").stdout
    assert "uncommitted changes" in repo.run("threads", "merge", thread, code=1).stderr
    repo.git("checkout", "src/base.txt")
    repo.run("threads", "merge", thread)
    assert (repo.git("rev-parse", "HEAD"), repo.status, repo.read(PLAN)) == (tip, "", "- [x] one\n- [x] two\n")
    repo.assert_no_threads_left()
    assert "nothing to merge" in repo.run("threads", "merge", thread, code=1).stderr


@pytest.mark.long
def test_a_merge_onto_a_branch_that_moved_is_gated_and_linear(repo):
    repo.create(["one", "two"], gate={"test": "! [ -f src/two.txt -a -f clash ]"}).run("build", "--worktree")
    repo.write({"clash": "", PLAN: "- [ ] one\n- [ ] mine\n- [ ] two\n"})
    repo.commit("Mine")
    assert "does not fit main" in repo.run("threads", "merge", code=1).stderr
    assert (repo.subjects, repo.status) == (["Mine"], "")
    repo.git("rm", "-q", "clash")
    repo.commit("Mend")
    repo.run("threads", "merge")
    assert (repo.subjects, repo.read(PLAN)) == (["Mine", "Mend", "one", "two"], "- [x] one\n- [ ] mine\n- [x] two\n")
    repo.assert_no_threads_left()


@pytest.mark.parametrize("how", ["kill", "terminate"])
@pytest.mark.long
def test_a_worktree_run_resumes_with_an_ignored_plan(repo, how):
    repo.create(["one", "two"], files={".gitignore": f"{PLAN}\n.vralphy\n"}).engine(
        "work; tick", "work half; hang", "tick"
    )
    process, _ = repo.start_until_hanging("build", "--worktree")
    assert "already working on vralphy/main" in repo.run("build", "--worktree", code=1).stderr
    getattr(process, how)()
    process.wait()
    repo.run("build", "--worktree")
    repo.run("threads", "merge")
    assert (repo.read("src/two.txt"), repo.read(PLAN), len(repo.calls)) == ("half\n", "- [x] one\n- [x] two\n", 3)
    repo.assert_no_threads_left()


@pytest.mark.long
def test_auto_merge_needs_earned_trust(repo):
    repo.create([f"t{n}." for n in range(19)]).run("build")
    repo.write({PLAN: "- [ ] one\n- [ ] two\n- [ ] three\n"})
    assert "19 of the last 19 tasks" in repo.run("build", "--auto-merge", code=1).stderr
    repo.run("build", "1", code=3)
    assert repo.run("trust", "--json").json == {"tasks": 20, "first_try": 20, "rate": 1, "earned": True}
    repo.by_task(two_build="work BUG", three_build="work BUG")
    repo.run("build", "--worktree", "--auto-merge")
    assert repo.subjects[-2:] == ["two", "three"]
    assert repo.run("trust").stdout.startswith("Not earned: 20 of the last 22")
    repo.assert_no_threads_left()


def test_a_detached_run_goes_on_until_a_stop_hook_fails(repo):
    hook = '[ ! -f "$LOG/low" ] || { echo Battery low; exit 1; }'
    repo.create(threads={"stop_hooks": [hook], "stop_interval": "50ms"}).engine("work half; hang")
    repo.write({"src/base.txt": "dirty"})
    assert "uncommitted changes" in repo.run("build", "--detach", code=1).stderr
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


def test_init_finds_what_worktrees_need(repo):
    repo.git("init", "-q")
    repo.write({"package.json": "{}", ".env": "", ".env.example": ""})
    repo.run("init", "--no-ai")
    assert tomllib.loads(repo.read(CONFIG))["threads"] == {"setup": "npm install", "copy": [".env"]}


@pytest.mark.parametrize(
    ("engine", "file", "text"),
    [
        ("claude", ".claude/agents/sql.md", "tools: Read, Edit\n"),
        ("opencode", ".opencode/agents/sql.md", "  edit: allow\n"),
        ("codex", ".codex/agents/sql.toml", 'name = "sql"\n'),
    ],
)
def test_agents_are_written_in_the_native_format(repo, engine, file, text):
    repo.create(files={"rules.md": 'Say """no""": always\\n'})
    create = "agents", "create", "--engine", engine
    repo.run(*create, "base", "--mission", "Be brief: always", "--tools", "read,Edit", "--model", "p/m")
    repo.run(*create, "sql", "--mission", "Write SQL", "--base", "base", "--standards", "rules.md")
    assert text in repo.read(file)
    shown = repo.run("agents", "show", "sql", "--show-prompt", "--engine", engine, "--json").json
    assert all(part in shown["prompt"] for part in ("Be brief: always", "Write SQL", 'Say """no""": always\\n'))
    assert (shown["model"], shown["tokens"]) == ("p/m", -(-len(shown["prompt"]) // 4))


def test_a_task_picks_an_agent(repo):
    agent = "\ufeff---\r\nname: sql\r\ndescription: Use when: a query\r\nmodel: haiku\r\n"
    agent += "tools: Read, Write\r\n---\r\nYou love SQL.\r\n"
    repo.create(["one\n  - agent: nobody"], files={".claude/agents/sql.md": agent, ".claude/agents/bad.md": "Text"})
    assert f"{PLAN}:2: there is no agent nobody" in repo.run("build", code=1).stderr
    repo.write({PLAN: "- [ ] one\n  - agent: `sql`\n"})
    repo.pose_as("claude")
    repo.run("build", "--engine", "claude")
    assert repo.prompt(1).startswith("# Your role\nYou love SQL.\n")
    assert "--model\nhaiku\n--disallowedTools\nBash,WebFetch,WebSearch\n" in repo.logged("1.argv")
    listed = repo.run("agents", "list", "--engine", "claude").stdout
    assert "Use when: a query" in listed and "bad.md:1: has no front matter" in listed


def test_skills_are_those_that_the_engine_finds(repo):
    skill = "---\nname: {0}\ndescription: >\n  About\n  {0}\n---\n".format
    repo.create(files={".claude/skills/a/SKILL.md": skill("a"), ".agents/skills/b/SKILL.md": skill("b")})
    repo.write({".claude/skills/flat.md": "", "../home/.claude/skills/c/SKILL.md": skill("c")})
    found = {e: repo.run("skills", "--engine", e, "--json").json["skills"] for e in ("claude", "codex")}
    assert [(s["name"], bool(s["problem"])) for s in found["claude"]] == [("a", False), ("flat", True), ("c", False)]
    assert [s["description"] for s in found["codex"]] == ["About b"]


def test_a_dropped_branch_is_forgotten_with_its_ticks(repo):
    repo.create(files={".gitignore": f"{PLAN}\n"}).run("build", "--worktree")
    repo.git("branch", "-D", SIDE)
    assert "nothing to merge" in repo.run("threads", "merge", code=1).stderr
    assert (repo.read(PLAN), repo.run("status", "--json").json["unmerged"]) == ("- [ ] one\n", [])


def test_a_commit_that_a_person_amended_is_not_replayed(repo):
    repo.create().run("build", "--worktree")
    repo.git("switch", "-q", SIDE)
    repo.write({"specs/app.md": "# Reworded\n"})
    repo.git("commit", "-qa", "--amend", "--no-edit")
    repo.git("switch", "-q", "main")
    repo.commit("Mine")
    assert "holds a person's commit" in repo.run("threads", "merge", code=1).stderr
    assert repo.status == ""


@pytest.mark.parametrize(
    "move", ["commit --amend -qam Reworded", f"commit -qam Mine;rebase -q main {SIDE};switch main"]
)
def test_a_merge_after_history_was_rearranged(repo, move):
    repo.create("Intro\n\n\n- [ ] one\n").run("build", "--worktree")
    repo.write({PLAN: "A note\nIntro\n\n\n- [ ] one\n"})
    for command in move.split(";"):
        repo.git(*command.split())
    repo.run("threads", "merge")
    assert (repo.read(PLAN), repo.subjects[-1], repo.status) == ("A note\nIntro\n\n\n- [x] one\n", "one", "")


def test_hooks_lock_files_and_ignored_work_in_a_worktree(repo):
    files = {".gitignore": ".husky\ndata\n", "uv.lock": "old"}
    repo.create(files=files, threads={"setup": "echo new > uv.lock"}).git("config", "core.hooksPath", ".husky/_")
    script(repo.root / ".husky/_/commit-msg", 'echo ran >> "$LOG/hook"')
    repo.engine("mkdir data; echo weights > data/model; work; tick")
    repo.run("build", "--worktree")
    assert (repo.logged("hook"), repo.git("show", f"{SIDE}:uv.lock")) == ("ran\n", "old")
    repo.restore("data/model")
    assert repo.read("data/model") == "weights\n"


@pytest.mark.parametrize(
    ("gate", "cure"), [("grep -q x .env", "`setup` and `copy`"), ("cd {root} && true", "make the path relative")]
)
def test_a_gate_that_cannot_judge_a_worktree_costs_no_call(repo, gate, cure):
    repo.create(gate={"test": gate.format(root=repo.root)}).write({".env": "x"})
    assert cure in repo.run("build", "--worktree", "--detach", code=1).stderr
    assert repo.calls == []
    repo.assert_no_threads_left()


@pytest.mark.parametrize(
    "head", ["description: [Pro] `sql`\n<example>\nContext: x\n</example>\ndisallowedTools: Bash", "tools: Read, Edit"]
)
def test_agent_files_as_people_write_them(repo, head):
    repo.create(files={".claude/agents/db/sql.md": f"---\nname: sql\n{head}\n---\nSQL"})
    tools = repo.run("agents", "show", "sql", "--engine", "claude", "--json").json["tools"]
    assert ("Edit" in tools, "Bash" in tools) == (True, False)


@pytest.mark.parametrize("mode", [["--worktree"], ["--parallel", "2"]])
def test_an_ignored_file_too_large_to_save_is_named(repo, mode):
    repo.create(files={".gitignore": "*.dat\n"})
    repo.engine("work; tick; echo x > small.dat; head -c 20000001 /dev/zero > big.dat")
    repo.run("build", *mode)
    assert "are removed with the worktree: big.dat" in repo.run("report", "--markdown").stdout
    assert [save["files"] for save in repo.saves()] == [["small.dat"]]
