"""`--max-cost` holds or is refused, and a run that is billed by the call has a limit."""

import pytest

from tests.calls.test_money import PRICED, TASKS
from tests.helpers import create_with_claude, long_case

# As codex. At gpt-5's list prices of $1.25 and $10 for a million tokens, that is $2.25.
MILLION_TOKENS = (
    """work; tick; echo '{"type": "turn.completed", "usage": {"input_tokens": 1000000, "output_tokens": 100000}}'"""
)


def create_with_codex(repo, model):
    repo.create(TASKS, engine="codex", model=model).pose_as("codex")
    repo.engine(default=MILLION_TOKENS)
    return repo


def test_tokens_are_priced_and_the_limit_holds(repo):
    [end] = create_with_codex(repo, "gpt-5").run("build", "--max-cost", "5", "--json", code=3).events("run_ended")
    assert (len(repo.calls), end["cost"], end["cost_estimated"]) == (2, pytest.approx(4.5), True)
    assert "estimated" in repo.run("report").stdout


@pytest.mark.parametrize("command", ["build", long_case("doctor")])
def test_the_limit_is_refused_for_an_engine_that_reports_nothing(repo, command):
    repo.create(limits={"cost": 5})
    assert "cost limit cannot hold" in repo.run(command, code=1).text
    assert repo.calls == []


@pytest.mark.long
def test_the_limit_is_refused_for_a_model_with_no_price(repo):
    create_with_codex(repo, "own-model")
    assert "price of own-model is not known" in repo.run("build", "--max-cost", "5", code=1).stderr
    assert repo.calls == []


@pytest.mark.parametrize(
    ("env", "flags", "calls"),
    [
        ({"ANTHROPIC_API_KEY": "x"}, [], 2),
        long_case({"CLAUDE_CODE_USE_VERTEX": "1"}, [], 2),
        long_case({"ANTHROPIC_API_KEY": "x"}, ["--max-cost", "70"], 3),
        long_case({}, [], 8),
    ],
)
def test_a_billed_run_stops_at_fifty_dollars_and_says_so_first(repo, env, flags, calls):
    create_with_claude(repo, tasks=TASKS, default=f"price=20{PRICED}")
    ran = repo.run("build", "--json", *flags, env=env, code=0 if calls == len(TASKS) else 3)
    assert len(repo.calls) == calls
    assert ("stops at $50" in ran.stdout.partition('"call_started"')[0]) == (calls == 2)


@pytest.mark.long
def test_the_key_of_a_provider_in_the_engines_settings_is_billed(repo):
    create_with_codex(repo, "gpt-5").write({"../home/.codex/config.toml": '[model_providers.a]\nenv_key = "A_KEY"\n'})
    assert "stops at $50" in repo.run("build", env={"A_KEY": "x"}).stdout
