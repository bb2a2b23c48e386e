"""`[engines.NAME]`."""

import pytest

from tests.harness import CONFIG, script
from tests.helpers import create_with_claude, long_case
from vralphy.engines import ExecuteOptions
from vralphy.engines.command import CommandEngine
from vralphy.settings.config import EngineConfig


def add(repo, text):
    repo.write({CONFIG: repo.read(CONFIG) + text})
    return repo


def test_args_env_and_effort_keep_the_adapter(repo):
    repo.write({"../home/.config/vralphy/config.toml": '[engines.claude.env]\nMINE = "1"\nOURS = "old"\n'})
    add(
        create_with_claude(repo),
        '[engines.claude]\nargs = ["--max-turns", "9"]\neffort = "High"\nenv.OURS = "$x {files}"\n',
    )
    assert "1,950 tokens" in repo.run("build").stdout
    assert all(text in repo.logged("1.argv") for text in ("--effort\nhigh\n", "--max-turns\n9\n", "stream-json"))
    assert {"MINE=1", "OURS=$x {files}"} <= set(repo.logged("1.env").splitlines())


@pytest.mark.long
@pytest.mark.parametrize(
    ("engine", "flags"),
    [("codex", "model_reasoning_effort=high"), ("opencode", "--variant high"), ("copilot", "--reasoning-effort high")],
)
def test_effort_and_args_for_the_others(repo, engine, flags):
    add(repo.create(engine=engine), f'[engines.{engine}]\neffort = "high"\nargs = ["--mine"]\n')
    argv = " ".join(repo.run("build", "--dry-run", "--json").json["argv"])
    assert (flags in argv, argv.removesuffix(" -").endswith("--mine")) == (True, True)


@pytest.mark.long
def test_a_command_under_a_built_in_name_says_what_it_replaces(repo):
    add(repo.create(engine="claude"), '[engines.claude]\ncommand = ["stand-in"]\neffort = "low"\n')
    for shown in (repo.run("doctor").stdout, repo.run("build").stdout):
        assert "replaces the built-in adapter" in shown
        assert "has no setting for `effort`" in shown


@pytest.mark.parametrize("argument", ["{prompt}", long_case("--text={prompt}"), long_case("{prompt_file}")])
def test_the_prompt_as_an_argument_or_a_file(repo, argument):
    text = "$(touch pwned) {model} {prompt_file} {files} 'q\""
    add(repo.create(files={"specs/app.md": text}), f"args = ['{argument}', 'say {{prompt}}']\n")
    repo.without_side_calls()  # the stand-in tells them apart by what it reads from stdin
    repo.engine('cat "$1" > "$LOG/file" 2> /dev/null; work; tick')
    repo.run("build")
    assert text in repo.logged("file" if "file" in argument else "1.argv")
    assert (repo.prompt(1), repo.logged("1.argv").endswith("\nsay {prompt}\n")) == ("", True)
    assert list((repo.folder / "tmp").glob("vralphy-*")) == []


@pytest.mark.long
def test_a_prompt_that_is_too_long_for_an_argument(repo):
    add(repo.create(files={".vralphy/prompts/build.md": "x" * 1_900_000}), "args = ['{prompt}']\n")
    assert "use {prompt_file}" in repo.run("build", code=5).stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('acp = ["x"]', "config.toml:9: engines.fake.acp: an engine has `command` or `acp`, not both"),
        ("env = {A = 1}", "expected text in quotes for A"),
        ('args = "--x"', "expected a list"),
        ('efort = "x"', "did you mean engines.NAME.effort?"),
        ('[engines.typo]\nargs = ["x"]', "needs `command` or `acp`"),
    ],
)
def test_mistakes(repo, text, problem):
    assert problem in add(repo.create(fallback=["typo"]), text).run("build", code=None).stderr
    assert repo.calls == []


@pytest.mark.long
def test_a_stub_that_npm_left_gets_the_command_that_works(repo):
    script(repo.create().bin / "claude", "echo native binary not installed; exit 1")
    assert "--allow-scripts=@anthropic-ai/claude-code" in repo.run("engines").stdout


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        ("--model openai/{model} --yes", "--yes"),
        ("-c reasoning={effort} --yes", "--yes"),
        ("--yes --model={model} {effort}", "--yes"),
        ("--yes --model {model} {effort} run", "--yes run"),
    ],
)
def test_a_placeholder_that_is_not_set_takes_only_its_own_flag(tmp_path, arguments, left):
    engine = CommandEngine("mine", EngineConfig(command=("agent", *arguments.split())), tmp_path, None)
    assert engine.flags(ExecuteOptions(cwd=tmp_path, env={})) == left.split()


@pytest.mark.long
def test_where_a_program_is_looked_for(repo):
    script(repo.home / "own/agent", "true")
    engines = (
        f'[engines.typo]\nacp = ["~nobody-here/x"]\n[engines.own]\ncommand = ["agent"]\nenv.PATH = "{repo.home}/own"\n'
    )
    found = {e["name"]: e["installed"] for e in add(repo.create(), engines).run("engines", "--json").json["engines"]}
    assert (found["typo"], found["own"]) == (False, True)


@pytest.mark.long
def test_a_prompt_inside_a_longer_argument_is_refused(repo):
    add(repo.create(), "args = ['Do this: {prompt}']\n")
    assert ("only as a whole argument" in repo.run("build", code=1).stderr, repo.calls) == (True, [])


@pytest.mark.long
def test_claude_in_another_permission_mode_stops_the_run_and_blocks_no_task(repo):
    init = """echo '{"type": "system", "subtype": "init", "permissionMode": "default"}'"""
    create_with_claude(repo, default=f"""{init}; echo '{{"type": "result", "result": "I need permission."}}'""")
    assert "starts in the permission mode default" in repo.run("build", code=5).stderr
    assert repo.read("IMPLEMENTATION_PLAN.md") == "- [ ] one\n"
