"""Engine calls that hang, stall or retry for ever."""

import pytest

from tests.harness import is_running
from tests.helpers import ONE_ATTEMPT, call_failures, create_with_claude, long_case, recorded_stream


@pytest.mark.long
@pytest.mark.parametrize(
    ("flag", "behaviour"),
    [("--idle-timeout", "hang"), long_case("--call-timeout", "while :; do echo busy; sleep 0.05; done")],
)
def test_a_hung_call_is_ended_and_its_work_is_gated(repo, flag, behaviour):
    repo.without_side_calls("review", "accept")  # the short time limit is meant for one call
    repo.create().engine(f"trap '' TERM INT; work; tick; {behaviour}")
    assert call_failures(repo.run("build", "--json", flag, "1s")) == ["stalled"]
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_output_keeps_a_slow_call_alive(repo):
    repo.without_side_calls("review", "accept")  # the short time limit is meant for one call
    repo.create().engine("for n in $(seq 25); do echo . >&2; sleep 0.1; done; work; tick")
    assert call_failures(repo.run("build", "--json", "--idle-timeout", "2s")) == [None]


def test_no_exit_after_the_result_is_no_failure(repo):
    create_with_claude(repo, f"work; tick; {recorded_stream('success')}; hang")
    assert call_failures(repo.run("build", "--json", "--idle-timeout", "1s")) == [None]
    assert not is_running(repo.logged("hanging"))


@pytest.mark.long
def test_a_stall_spends_no_attempt_but_cannot_go_on_for_ever(repo):
    repo.create(["one", "two"], limits=ONE_ATTEMPT).engine("hang", "hang", "hang")
    repo.run("build", "--idle-timeout", "0.7s", code=4)
    assert [call.partition(":")[2] for call in repo.calls] == ["one", "one", "one", "two"]


@pytest.mark.long
@pytest.mark.parametrize(("engine", "case"), [("opencode", "stream_cut_loop"), ("codex", "connection_refused")])
def test_an_endless_internal_retry_is_ended(repo, engine, case):
    repo.create(engine=engine).pose_as(engine)
    repo.engine(f"work; tick; {recorded_stream(case, engine)}; hang")
    repo.run("build")
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_alternating_trouble_cannot_hold_a_task_for_ever(repo):
    overflow = f"{recorded_stream('prompt_too_long')}; exit 1"
    create_with_claude(repo, default=f"[ $((N % 2)) = 0 ] && {{ {overflow}; }}; hang", limits=ONE_ATTEMPT)
    repo.run("build", "--idle-timeout", "0.7s", code=4)
    assert len(repo.calls) == 5
