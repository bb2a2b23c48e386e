"""`run --check` and `run --dry-run`."""

import re
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vralphy.prose.loader import Loader, named
from vralphy.prose.outline import Estimator, outline

SAMPLE = '''input goal: "why"
agent a:
  model: opus
  permissions:
    write: ["src/**"]
block b(x):
  parallel ("any", count: 1):
    r = session: a
      prompt: """
{x}"""
      retry: 1
    shell "true"
loop until **src/**/a.py is fine** (max: 3) as i:  # comment
  try:
    do b({ goal, "k": [1] }) -> build
  catch as e:
    throw
let y = [goal, goal]
  | map:
      choice **which one**:
        option "A":
          session "{item}" context: r
        option "B":
          item
'''


def check(folder, content):
    (file := folder / "w.prose").write_bytes(content if isinstance(content, bytes) else content.encode())
    loader = Loader(folder, {"installed": "SKILL.md"})
    return loader.load(file), loader.problems


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Session "a"', "1:1: error: Session begins no statement | did you mean session?"),
        ('session "a\n', "1:9: error: this string is never closed"),
        (
            "session “a”",
            '1:9: error: the character left double quotation mark is not expected here | strings take a plain "',
        ),
        ('session """\na\\q"""', "2:2: error: \\q is no escape"),
        ('session "a"\nprompt: "b"', "2:1: error: prompt cannot stand here | indent it"),
        ('session "a"\nelse:\n  "b"', "2:1: error: else cannot stand here"),
        ("do:\n  agent a:\n    model: opus", "2:3: error: agent cannot stand here"),
        ('if **a b**\n  "x"', "1:11: error: the end of the line is not expected here | expected `:`"),
        ('session "a"\n  context:\n    - a', "3:5: error: a list takes no bullets | write [a, b]"),
        ('if **a b:\n  "x"', "1:4: error: this condition is never closed"),
        ('if ****:\n  "x"', "1:4: error: the condition is empty"),
        ('do:\n    "a"\n  "b"', "3:3: error: this indentation matches no line above"),
        ('do:\n  "a"\n\t"b"', "3:2: error: tabs and spaces are both used"),
        ('"a"\n  "b"', "2:3: error: this line is indented"),
        ('let x = ["a",\n"b"', "1:9: error: this [ is never closed"),
        ('repeat 2:\n"a"', "1:1: error: this has no body"),
        ('repeat 0:\n  "a"', "1:8: error: this is no value for repeat | it takes a whole number from 1 to 10,000"),
        ('session "a"\n  model: gpt', "2:10: error: this is no value for model"),
        ('session "a"\n  retry: 1\n  retry: 2', "3:3: error: retry is given twice"),
        ('session "a"\n  context: "text"', "2:12: error: this is no value for context"),
        ("agent writer:\nsession: writr", "2:10: error: there is no agent writr | did you mean writer?"),
        ('agent a:\nagent a:\n"x"', "2:1: error: agent a is there already, in line 1"),
        ('agent a:\nlet a = "x"', "2:5: error: a is the name of an agent"),
        ("session", "1:1: error: this session has no prompt and no agent"),
        ("do nothing", "1:4: error: there is no block nothing"),
        ('let x = "a"\nlet x = "b"', "2:5: error: x is declared already"),
        ('const x = "a"\nx = "b"', "2:1: error: x cannot be changed"),
        ('for x in ["a"]:\n  x = "b"', "2:3: error: x cannot be changed"),
        ('for x in ["a"]:\n  let y = x\ny', "3:1: error: y is not defined here"),
        ('try:\n  "a"\ncatch as e:\n  e\ne', "5:1: error: e is not defined here"),
        ('parallel:\n  a = "x"\n  b = a', "3:7: error: a is not defined here"),
        ('parallel:\n  a = "x"\n  a = "y"', "3:3: error: another branch sets a too"),
        ('parallel (count: 2):\n  "a"', '1:11: error: count goes with "any"'),
        ("block b:\n  build\nparallel:\n  do b", "4:3: error: `build` cannot run in a parallel branch"),
        ('try:\n  "a"', "1:1: error: this try has neither catch nor finally"),
        ('use "ship"\nparallel:\n  ship()', "3:3: error: `build` cannot run in a parallel branch"),
        ('agent a:\n  prompt: "p"\nconst x = "1"\nsession x: a', "4:9: error: x cannot be changed"),
        ("throw", "1:1: error: there is no error to throw again"),
        ("choice **which**:", "1:1: error: this choice has no option"),
        ('["a"] | reduce:\n  "x"', "1:9: error: reduce takes two names"),
        ('"a"\ninput x: "y"', "2:1: error: an input comes before the statements"),
        ('use "@who/slug"\n"a"', "1:1: error: @who/slug is remote"),
        ('use "./w.prose"\n"a"', "1:1: error: ./w.prose would use itself"),
        ('use "fix"\nfix()', "2:1: error: fix needs the input command"),
        ("let x = " + "[" * 40, "1:38: error: this is nested over 30 deep"),
        ('"a"\n' * 30_000, "25001:1: error: a file may have 50,000 tokens"),
        ("#" * 500_001, "1:1: error: a file may have 500,000 bytes"),
        ('"a"\n"caf\xe9"'.encode("latin-1"), "2:5: error: this is not UTF-8 text"),
        ('"a"'.encode("utf-16"), "1:1: error: this is not UTF-8 text"),
        (
            'let name = "a"\n"{nmae}"',
            "2:2: warning: nmae is not defined here, so {nmae} stays as it is | did you mean name?",
        ),
        (
            'session "a"\n  retyr: 1',
            "2:3: warning: retyr means nothing under session, and is ignored | did you mean retry?",
        ),
        ('import "s" from "github:a/b"\n"a"', "1:1: warning: the skill s is not installed"),
        ('session "a"\n  skills: ["installed", "s"]', "2:25: warning: the skill s is neither imported nor installed"),
        ('session "a"\n  permissions:\n    read: ["a"]', "3:5: warning: read cannot be enforced"),
        ('loop:\n  "a"', "1:1: warning: this loop has neither a condition nor a max"),
        ("block b(x):\n  x\ndo b", "3:1: warning: b takes 1 argument"),
        ("# Only a title", "1:1: warning: there is nothing to run"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_each_problem_has_its_place_and_a_hint(tmp_path, text, expected):
    [problem] = check(tmp_path, text)[1]
    assert f"{problem.summary} | {problem.hint}".partition("w.prose:")[2].startswith(expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(?m)^(  )+", lambda indent: "\t" * (len(indent[0]) // 2), text),
        lambda text: "# Title\n\n" + re.sub(r"(?<!\"\"\")\n", "  \n\n   # note\n", text).rstrip(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, change):
    (clean, _), (program, problems) = check(tmp_path, SAMPLE), check(tmp_path, change(SAMPLE))
    assert problems == []
    assert re.sub(r"Place\(.*?\)", "", repr(program.body)) == re.sub(r"Place\(.*?\)", "", repr(clean.body))


PIECES = [*re.findall(r"\w+|\s+|.", SAMPLE), *"elif else finally pmap reduce const output use import from".split()]


@pytest.mark.long
@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 30), st.sampled_from(PIECES) | st.text(max_size=3))),
    st.none() | st.binary(max_size=30),
)
def test_any_text_gives_a_program_or_a_located_error(tmp_path_factory, edits, noise):
    text = SAMPLE
    for start, length, piece in edits[:4]:
        text = text[:start] + piece + text[start + length :]
    program, problems = check(tmp_path_factory.getbasetemp(), text if edits else noise or b"")
    for problem in problems:
        assert (
            1 <= problem.line <= len(program.source.lines) + 1 and problem.column >= 1 and problem.hint in str(problem)
        )
    if not program.source.errors:
        assert Estimator(3).estimate(program).calls >= 0 and len(outline(program)) <= len(program.source.lines)


def test_the_packaged_workflows_and_the_manuals_examples_have_no_problem(tmp_path):
    loader, manual = Loader(tmp_path, {}), Path(__file__).parents[2] / "docs/guides/workflows.md"
    assert len([loader.load(file) for file in named(tmp_path).values()]) == 3
    examples = re.findall(r"(?s)```prose\n(.*?)```", manual.read_text())
    assert examples and loader.problems + [p for text in examples for p in check(tmp_path, text)[1]] == []


@pytest.mark.long
def test_check_needs_no_engine_and_no_repository(repo):
    repo.write({"bad.prose": 'let a = "x"\n\tsession b\x1b[31m', "odd.prose": 'session "{what}"'})
    shown = repo.run("run", "--check", "bad.prose", code=1).stdout
    assert shown.startswith(
        "bad.prose:2:2: error: this line is indented, but the one above opens no body\n   session b\n   ^\n  hint:"
    )
    assert repo.run("run", "--check", "odd.prose").stdout.endswith("odd.prose: 0 errors, 1 warning\n")
    assert repo.run("run", "bad.prose", "--json", code=1).json["problems"][0]["line"] == 2
    assert "no such workflow among fix, review, ship" in repo.run("run", "nope", code=1).stderr


@pytest.mark.long
def test_a_dry_run_counts_the_most_calls(repo):
    repo.create(files={"w.prose": SAMPLE})
    shown = repo.run("run", "w.prose", "--dry-run").stdout
    assert '  15      do b({ goal, "k": [1] }) -> build\n  16    catch as e:\n' in shown
    # 3 passes of a decision, a session with a retry and a command; 2 items of a decision and a session.
    assert "At most 8 sessions, 5 decisions, 3 commands: 34 engine calls" in shown
    repo.write({"w.prose": dedent('block b:\n  session "x"\n  do b\ndo b')})
    assert ("recursion" in repo.run("run", "w.prose", "--dry-run").stdout, repo.calls) == (True, [])


@pytest.mark.parametrize(
    ("text", "sessions"),
    [
        ('input files: "x"\nblock b:\n  let files = ["a"]\nfor f in files:\n  session "s"', 1000),
        ('repeat 10000:\n  repeat 10000:\n    session "s"', 200_000),
        ("block b:\n" + "  do b\n" * 3000 + '  session "s"\ndo b', 200_000),
    ],
    ids=["an input", "past the limit", "recursion"],
)
def test_the_most_sessions(tmp_path, text, sessions):
    assert Estimator(3).estimate(check(tmp_path, text)[0]).sessions == sessions
