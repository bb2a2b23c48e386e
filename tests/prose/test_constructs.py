"""What each construct of a workflow means."""

import pytest

from tests.harness import is_running
from tests.workflows import outputs, prepare, run, titles
from vralphy.prose.values import Output, as_list, parse_yes_no


def test_sessions_agents_and_context(repo):
    text = '''
        input topic: "what about"
        let first = session "echo one" -> session "echo two"
        session "echo three"
        session: expert
          prompt: "echo four"
          context: { first, topic }
        session named: expert
        session "echo five" context: []
        output all = [first, named, "{topic} \\{topic} {} {unbound}\\t\\"", 7]
        agent expert:
          prompt: """
        echo "knows {topic}"
        """
        '''
    result = run(repo, text, "--input", "topic={first}={{ 1 }}")
    assert result == {"all": ["two", "knows {first}={{ 1 }}", '{first}={{ 1 }} {topic} {} {unbound}\t"', "7"]}
    assert {call.partition(":")[0] for call in repo.calls} == {"session"}
    assert '<value name="previous">\ntwo\n' in repo.prompt(3)
    assert repo.prompt(4).startswith('# Your role\necho "knows {first}={{ 1 }}"')
    assert ('name="first">\ntwo' in repo.prompt(4), "three" in repo.prompt(4)) == (True, False)
    assert ("# Your role" in repo.prompt(5), "knows" in repo.prompt(5), "<value" in repo.prompt(6)) == (
        False,
        True,
        False,
    )
    assert (repo.subjects, repo.gate_runs) == ([], 1)


def test_loops(repo):
    text = """
        let seen = ""
        repeat 2 as i:
          let own = "r{i}"
          seen = "{seen} {own}"
        for x, i in ["a", "b"]:
          seen = "{seen} {x}{i}"
        loop until **[ {n} = 2 ]** (max: 9) as n:
          seen = "{seen} u{n}"
        loop while **false**:
          seen = "never"
        loop while **true** (max: 1):
          seen = "{seen} w"
        output last = loop as n:
          "{n}"
        output all = seen
        """
    assert run(repo, text) == {"last": "19", "all": " r0 r1 a0 b1 u0 u1 w"}
    assert titles(repo) == [f"Decide: {q}" for q in ("[ 0 = 2 ]", "[ 1 = 2 ]", "[ 2 = 2 ]", "false", "true")]


def test_if_and_choice(repo):
    text = """
        let clue = session "echo quokka"
        if **false**:
          let arm = "first"
        elif **true**:
          let arm = "second"
        elif **: never asked**:
          let arm = "third"
        else:
          let arm = "last"
        output picked = choice ***
          echo BIG
        ***:
          option "small":
            "s"
          option "big":
            "b {arm}"
        """
    assert run(repo, text) == {"picked": "b second"}
    assert [call.partition(":")[0] for call in repo.calls] == ["session", "judge", "judge", "judge"]
    assert '<value name="clue">\nquokka' in repo.prompt(2)


@pytest.mark.long
def test_an_unreadable_decision_is_asked_twice_and_changes_nothing(repo):
    command = prepare(repo, 'if **it is so**:\n  session "echo yes"\n')
    repo.engine("touch stray; echo Yes", 'echo \'{"verdict": "maybe"}\'')
    assert "flow.prose:1:1: the judge gave no readable answer" in repo.run(*command, code=1).stderr
    assert (len(repo.calls), repo.status) == (2, "")


@pytest.mark.long
def test_blocks_have_frames_and_leave_their_parallel_results(repo):
    text = """
        let word = "outer"
        let kept = "mine"
        block pair(a, b):
          let word = "inner"
          parallel:
            left = "{a}{word}"
            kept = "theirs"
          output result = "{left}|{b}"
          "not the value"
        output value = do pair(
          "x",
        )
        output after = [word, left, kept]
        """
    assert run(repo, text) == {"value": "xinner|", "after": ["outer", "xinner", "mine"]}


@pytest.mark.long
def test_pipelines(repo):
    text = """
        let names = session "printf 'These:\\\\n- a\\\\n- b\\\\n- c\\\\n'"
        output joined = names
          | filter:
              session "[ {item} = b ] && echo '**No**, not it' || echo Yes."
          | pmap:
              session "echo {item}{item}"
          | reduce(all, one):
              "{all}+{one}"
        output inline = ["x"] | map:
          "<{item}>"
          | filter:
            "That is what it seems."
        output none = [] | reduce(a, b):
          throw "unreached"
        """
    command = prepare(repo, text)
    repo.engine(*[repo.logged("default.sh")] * 6, default="""echo '{"verdict": true}'""")
    assert outputs(repo.run(*command, "--json")) == {"joined": "aa+cc", "inline": ["<x>"], "none": ""}
    assert '<value name="previous">\nb\n' in repo.prompt(3)
    assert repo.calls[-1] == "judge:Decide: The answer says yes."


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ('Here:\n```json\n["a", {"b": 1}]\n```\nDone.', ["a", '{"b": 1}']),
        ("Intro\r\n\r\n1. one\r\n   more\r\n2) two\r\n\r\nThat is all.", ["one\n   more", "two"]),
        ("I found none.\n[]", []),
        ("Files:\n  - a\n    - part\n  - b", ["a\n    - part", "b"]),
        ("a\n\n b \n", ["a", "b"]),
        (Output("- odd name\nplain"), ["- odd name", "plain"]),
    ],
)
def test_text_as_a_list(text, items):
    assert as_list(text) == items


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("YES", True),
        ("Looked.\n\n**No.**", False),
        ("No tests are missing", None),
        ("Yes,\nno.", None),
        ("yesterday", None),
    ],
)
def test_only_a_plain_answer_needs_no_judge(text, said):
    assert parse_yes_no(text) is said


@pytest.mark.long
def test_try_catch_finally_and_throw(repo):
    text = """
        let log = ""
        try:
          try:
            session "echo broken >&2; exit 3"
            log = "{log} skipped"
          catch as error:
            session "true"
            throw
          finally:
            log = "{log} inner"
        catch:
          log = "{log} outer"
        finally:
          log = "{log} last"
        throw "end:{log}"
        """
    assert "flow.prose:16:1: end: inner outer last" in repo.run(*prepare(repo, text), code=1).stderr
    assert "broken" in repo.prompt(2)
    assert "Blocked" not in repo.run("report").stdout


@pytest.mark.long
def test_retry_and_backoff(repo):
    text = """
        output got = session "[ $N = 3 ] && echo third"
          retry: 2
          backoff: "exponential"
        try:
          shell "echo >> $LOG/tries; false"
            retry: 1
        catch as e:
          output failure = e
        """
    ran = repo.run(*prepare(repo, text), "--json", env={"VRALPHY_LIMITS_BACKOFF": "0.2s"})
    assert outputs(ran) == {"got": "third", "failure": "`echo >> $LOG/tries; false` failed (exit 1)"}
    retries = [e["text"].partition(":")[0] for e in ran.events("traced") if e["text"].startswith("retry")]
    assert (retries, repo.logged("tries")) == (["retry 1 of 2 in 0.1s", "retry 2 of 2 in 0.2s", "retry 1 of 1"], "\n\n")


@pytest.mark.long
def test_parallel_branches_run_at_once_in_threads(repo):
    text = """
        output all = parallel:
          a = session "touch $LOG/a; wait_for b; echo A > src/a; echo did a"
          build = session "touch $LOG/b; wait_for a; echo B > src/b; echo $VRALPHY_THREAD | cut -c5"
        output each = parallel for x in ["a", "b"]:
          shell "cat src/{x}"
        output named = a
        """
    assert run(repo, text) == {"all": ["did a", "-"], "each": ["A", "B"], "named": "did a"}
    assert (len(repo.subjects), repo.status) == (2, "")
    repo.assert_no_threads_left()


@pytest.mark.long
def test_parallel_bounds_the_steps_at_once(repo):
    text = 'parallel for x in [1, 2, 3]:\n  session "mkdir $LOG/seat && sleep 0.05 && rmdir $LOG/seat && echo {x}"\n'
    assert run(repo, text, "--parallel", "1") == {"result": ["1", "2", "3"]}


@pytest.mark.long
def test_first_cancels_the_rest_and_leaves_no_process(repo):
    text = """
        output winner = parallel ("first"):
          slow = try:
            session "echo half > src/slow; setsid sleep 600 & echo $! > $LOG/daemon; hang"
          finally:
            shell "touch $LOG/cleaned"
          quick = session "wait_for hanging; echo fast"
        output loser = slow
        """
    assert run(repo, text) == {"winner": "fast", "loser": ""}
    assert not any(is_running(repo.logged(name)) for name in ("hanging", "daemon"))
    assert (repo.has("../log/cleaned"), repo.has("src/slow"), repo.reachable("half")) == (True, False, True)
    repo.assert_no_threads_left()


@pytest.mark.long
def test_joins_and_failure_policies(repo):
    text = """
        block slow:
          repeat 10000:
            "spin"
        output any = parallel (count: 2, "any"):
          throw "lost"
          "one"
          never = do slow
          "two"
        output continued = parallel (on-fail: "continue"):
          bad = throw "no"
          "fine"
        output ignored = parallel ("any", on-fail: "ignore"):
          throw "no"
          do slow
        output errors = [["all"], ["any"]] | map:
          try:
            parallel:
              do slow
              throw "fast"
          catch as e:
            e
        try:
          parallel ("any", count: 2):
            throw "too few"
            "one"
        catch as e:
          output short = [e, never, bad]
        """
    ran = repo.run(*prepare(repo, text), "--json")
    expected = {"any": ["one", "two"], "continued": ["failed: no", "fine"], "ignored": [""], "errors": ["fast"] * 2}
    assert outputs(ran) == expected | {"short": ["too few", "", "failed: no"]}
    assert len(ran.events("traced")) < 100  # `slow` was cancelled each time


@pytest.mark.long
def test_programs_use_local_programs(repo):
    text = """
        use "./lib/greet.prose" as hello
        let secret = "hidden"
        let r = hello(name: "Ada")
        let { loud } = hello(name: r.plain)
        output both = "{r.plain} {loud}"
        """
    repo.write(
        {"../lib/greet.prose": 'input name: "who"\noutput plain = "hi {name}"\noutput loud = "{plain}!{secret}"'}
    )
    assert run(repo, text) == {"both": "hi Ada hi hi Ada!{secret}"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("block again:\n  do again\ndo again", "nested 100 deep"),
        ('let x = "ab"\nrepeat 99:\n  x = "{x}{x}"', "may have 1,000,000 characters"),
        ('let x = "ab"\nrepeat 99:\n  x = [x]', "nested 20 deep"),
        ('let many = shell "seq 1001"\nfor x in many:\n  x', "1,001 items"),
        ('if **false**:\n  let x = "a"\nx', "3:1: x has no value"),
        ('parallel ("any", on-fail: "continue"):\n  throw "a"\n  throw "b"', "3:3: b"),
    ],
)
def test_limits_at_run_time(repo, text, message):
    assert message in repo.run(*prepare(repo, text), code=1).stderr


@pytest.mark.long
def test_catch_opens_no_scope(repo):
    text = """
        block show:
          "{fallback}"
        try:
          output r = throw "no"
        catch:
          let fallback = "spare"
          r = do show
        """
    assert run(repo, text) == {"r": "spare"}
