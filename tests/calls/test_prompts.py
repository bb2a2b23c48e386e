"""Prompt templates, and what goes into a prompt."""

from pathlib import Path

import pytest

from tests.harness import PLAN
from tests.helpers import long_case


@pytest.mark.long
def test_a_failure_buried_in_noise_reaches_a_bounded_prompt(repo):
    noise = "seq 400000 | sed 's/^/warning: error rate fine /'"
    needle = "echo 'AssertionError: 41 is not 42'"
    repo.create(gate={"test": f"grep -rqs BUG src || exit 0; {noise}; {needle}; {noise}; exit 1"})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert "AssertionError: 41 is not 42" in repo.prompt(2)
    assert len(repo.prompt(2)) < 20_000


@pytest.mark.long
def test_the_prompt_keeps_its_size_and_its_start(repo):
    def sized(tasks, specs):
        repo.write({f"specs/s{n}.md": f"# Topic {n}\n{'text ' * 200}" for n in range(specs)})
        repo.write({PLAN: "".join(f"- [ ] T{n}: do\n  - spec: specs/s{n}.md\n" for n in range(tasks))})
        return repo.run("build", "--dry-run", "--json").json["prompt"]

    repo.create()
    small, large = sized(100, 10), sized(1000, 100)
    assert len(large) < 1.2 * len(small)
    assert '<spec path="specs/s0.md">' in large
    assert large.index("## The gate") < large.index("<spec") < large.index("T0: do")


BUILD = ".vralphy/prompts/build.md"


def test_a_projects_own_prompt(repo):
    shell = "${HOME} ${#list[@]} ${{ github.sha }} ${x:-${y}}"
    repo.create(
        engine="claude",
        files={BUILD: f"\ufeff${{model}} ${{executor}} {{{{ engine }}}} ${{skillsDir}} ${{agentsDir}}\r\n{shell}"},
    )
    prompt = repo.run("build", "--dry-run", "--json").json["prompt"]
    assert prompt == f"opus sonnet claude .claude/skills .claude/agents\n{shell}\n\n## Your task\n- [ ] one\n"


@pytest.mark.long
def test_the_fix_prompt_builds_on_the_projects_own(repo):
    repo.create(files={BUILD: "House style. {{ task.title }}"}).engine("work BUG; tick", "work")
    repo.run("build")
    assert repo.prompt(2).startswith("House style. one")
    assert "src/one.txt:BUG" in repo.prompt(2)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("fix.md", "a\n{{ modle }}", "fix.md:2: unknown name modle"),
        long_case("build.md", "a\n\n{% if %}", "build.md:3: "),
        long_case("build.md", "a\n{{ task.nope }}", "build.md:2: UndefinedError"),
        long_case("build.md", "{{ engine.__class__.__mro__ }}", "build.md:1: SecurityError"),
        long_case("build.md", "{% include '../config.toml' %}", "build.md:1: TemplateNotFound"),
    ],
)
def test_a_bad_template_fails_before_any_call(repo, name, text, message):
    repo.create(files={f".vralphy/prompts/{name}": text})
    assert message in repo.run("build", code=1).stderr
    assert repo.calls == []


def test_a_projects_prompt_includes_the_packaged_one_and_takes_more_lines(repo):
    repo.create()
    packaged = repo.run("build", "--dry-run", "--json").json["prompt"]
    repo.write({".vralphy/prompts/build.md": '<!-- mine -->\n\n{% include "packaged/build.md" %}\nBe brief.\n'})
    assert repo.run("build", "--dry-run", "--json").json["prompt"] == packaged + "Be brief.\n"


@pytest.mark.parametrize("edit", ["", "Be brief.\r\n"])
def test_the_copy_that_the_first_releases_init_wrote_works_as_the_projects_own(repo, edit):
    released = (Path(__file__).parents[1] / "compatibility/v1-build-prompt.txt").read_text()
    repo.create(files={".vralphy/prompts/build.md": released.replace("\n", "\r\n") + edit})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert (repo.calls, repo.subjects) == (["build:one", "fix:one"], ["one"])
    for prompt in (repo.prompt(1), repo.prompt(2)):
        assert "commits your work if the gate passes. Saying that" in prompt
        assert "The gate sees only what git" not in prompt
        assert ("Be brief." in prompt) == bool(edit)
    assert "src/one.txt:BUG" in repo.prompt(2)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.toml", "a = " + "[" * 2000),
        long_case("config.toml", "a" + ".a" * 3000 + " = 1"),
        long_case("config.toml", "engine = " + "[" * 400 + "]" * 400),
        long_case("prompts/build.md", "{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}"),
        long_case("prompts/build.md", "{% if 1 %}" * 150 + "{% endif %}" * 150),
    ],
    ids=range(5),
)
def test_deep_nesting_is_refused(repo, name, text):
    repo.create(files={f".vralphy/{name}": text})
    assert name in repo.run("build", code=1).stderr
    assert repo.calls == []
