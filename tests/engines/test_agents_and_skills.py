"""The engines' agent and skill files."""

import pytest

from tests.harness import PLAN
from tests.helpers import long_case


@pytest.mark.long
@pytest.mark.parametrize(
    ("engine", "file", "text"),
    [
        ("claude", ".claude/agents/sql.md", "tools: Read, Edit\n"),
        long_case("opencode", ".opencode/agents/sql.md", "  edit: allow\n"),
        long_case("codex", ".codex/agents/sql.toml", 'name = "sql"\n'),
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


@pytest.mark.long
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


@pytest.mark.long
def test_skills_are_those_that_the_engine_finds(repo):
    skill = "---\nname: {0}\ndescription: >\n  About\n  {0}\n---\n".format
    repo.create(files={".claude/skills/a/SKILL.md": skill("a"), ".agents/skills/b/SKILL.md": skill("b")})
    repo.write({".claude/skills/flat.md": "", "../home/.claude/skills/c/SKILL.md": skill("c")})
    found = {e: repo.run("skills", "--engine", e, "--json").json["skills"] for e in ("claude", "codex")}
    assert [(s["name"], bool(s["problem"])) for s in found["claude"]] == [("a", False), ("flat", True), ("c", False)]
    assert [s["description"] for s in found["codex"]] == ["About b"]


@pytest.mark.long
@pytest.mark.parametrize(
    "head", ["description: [Pro] `sql`\n<example>\nContext: x\n</example>\ndisallowedTools: Bash", "tools: Read, Edit"]
)
def test_agent_files_as_people_write_them(repo, head):
    repo.create(files={".claude/agents/db/sql.md": f"---\nname: sql\n{head}\n---\nSQL"})
    tools = repo.run("agents", "show", "sql", "--engine", "claude", "--json").json["tools"]
    assert ("Edit" in tools, "Bash" in tools) == (True, False)
