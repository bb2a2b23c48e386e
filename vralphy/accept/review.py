"""The read-only review of the code against the specs, criterion by criterion."""

import os
import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.context.run import Run
from vralphy.gate.cases import may_hold_tests
from vralphy.gate.types import TestResult
from vralphy.journal.events import Criterion, Reviewed
from vralphy.plan.specs import INLINE_CHARACTERS, Spec, index
from vralphy.plan.task import NewTask
from vralphy.project.criteria import listed_in
from vralphy.project.playbook import are_alike
from vralphy.text import one_line

MAX_CRITERIA = 400
_FILE = re.compile(r"[\w./-]+\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|sh)\b")
_NO_SUCH_TEST = "no such test"
_NOT_PASSED = "it has not passed"


class _Answer(Struct):
    criterion: str
    met: bool
    spec: str = ""
    file: str = ""
    test: str = ""
    task: str = ""
    problem: str = ""
    number: int | None = None  # the criterion's number in the prompt's list


class _Answers(Struct):
    criteria: Annotated[list[_Answer], Meta(min_length=1, max_length=MAX_CRITERIA + 100)]


def known_criteria(run: Run, spec: Spec) -> list[str]:
    """Return the criteria that the spec lists, and those with scenarios that an earlier review has derived from it."""
    kept = run.scenarios.store.current(run.caller.prompts.specs.all)
    worded = [each.text for each in kept if each.spec == spec.path and each.spec_digest]
    return list(dict.fromkeys([*listed_in(spec.text), *worded]))


async def against_specs(
    run: Run, specs: list[Spec], *, diff: str = "", landed: str = "", tests: Mapping[str, TestResult] | None = None
) -> list[Criterion] | None:
    """Have an engine judge each criterion of the specs. Return None if its answer cannot be read.

    A `diff` limits the review to the criteria that it touches. `landed` is the diff of this run's commits, and `tests`
    are the gate's results, against which the cited tests are checked.
    """
    listed = [] if diff else [(spec.path, text) for spec in specs for text in known_criteria(run, spec)]
    if left := len(listed[MAX_CRITERIA:]):
        run.recorder.notice("not_verified", f"the last {left} criteria were not listed for the review")
    del listed[MAX_CRITERIA:]
    values = {
        "specs": _that_fit(specs),
        "spec_index": index(specs, most=len(specs)),
        "diff": diff,
        "run_diff": landed,
        "criteria": listed,
    }
    request = Request(phase="review", prompt=Prompt("review.md", values), engine=run.config.side.review)
    if not (answers := await run.ask(request, _Answers)):
        return None
    paths = [spec.path for spec in specs]
    others = {spec.path for spec in run.caller.prompts.specs.all}.difference(paths)
    unanswered = dict(enumerate(listed, 1))
    criteria = []
    for answer in answers.criteria:
        if number := _number_of(answer, unanswered):
            path, text = unanswered.pop(number)
        elif answer.spec in others:
            continue
        else:
            path = answer.spec if answer.spec in paths else paths[0]
            text = one_line(answer.criterion, 300)
        criteria.append(_checked(run, answer, spec=path, text=text, tests=tests or {}))
    for path, text in unanswered.values():
        criteria.append(Criterion(criterion=text, met=False, spec=path, test="(the review gave no answer)"))
    run.recorder.emit(Reviewed(criteria))
    return criteria


def _that_fit(specs: list[Spec]) -> list[Spec]:
    """Return the first specs whose text fits into the prompt. The engine finds the rest in the prompt's index."""
    room = INLINE_CHARACTERS
    fitting = []
    for spec in specs:
        room -= len(spec.text)
        if room >= 0:
            fitting.append(spec)
    return fitting


def _number_of(answer: _Answer, unanswered: Mapping[int, tuple[str, str]]) -> int | None:
    """Find the listed criterion that an answer is about: by number, else by the same words, else by similar ones."""
    if answer.number in unanswered:
        return answer.number
    same = (number for number, (_, text) in unanswered.items() if _words(text) == _words(answer.criterion))
    alike = (number for number, (_, text) in unanswered.items() if are_alike(text, answer.criterion))
    return next(same, None) or next(alike, None)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _checked(run: Run, answer: _Answer, *, spec: str, text: str, tests: Mapping[str, TestResult]) -> Criterion:
    """Turn an answer into a verdict. A criterion is met only if the review also cites a valid test for it."""
    test = one_line(answer.test)
    flaw = _flaw_of_test(run, test, tests) if test else ""
    criterion = Criterion(
        criterion=text,
        met=answer.met and bool(test) and not flaw,
        spec=spec,
        file=_checked_file(run, answer.file),
        test=f"{test} ({flaw})" if flaw else test,
        task=one_line(answer.task),
        problem=one_line(answer.problem, 400),
    )
    if answer.met and not criterion.met and flaw != _NOT_PASSED:
        criterion.verdict = "not shown"
    return criterion


def _flaw_of_test(run: Run, cited: str, tests: Mapping[str, TestResult]) -> str:
    """Return why the cited test is not evidence, or "" if it is.

    The test must have passed in the gate. If the gate gave no results for single tests, it is enough that its name
    appears in a test file.
    """
    found = _FILE.search(cited)
    file = found[0].removeprefix("./") if found else ""
    name = _test_name_in(cited)
    whole_name = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)" if name else "")
    named = (test for test in tests if file in test and whole_name.search(test))
    outcomes = {tests[test].outcome for test in named} if file or name else set()
    if outcomes:
        return "" if "passed" in outcomes and "failed" not in outcomes else _NOT_PASSED
    word = name.partition("[")[0] or file
    if tests or not word:
        return _NO_SUCH_TEST
    project = run.tip.project
    files = (project.git.ask("grep", "--untracked", "-lzwF", "-e", word) or "").split("\0")
    is_found = any(may_hold_tests(path) and path.endswith(file) for path in files)
    return "" if is_found or os.path.isfile(project.root / word) else _NO_SUCH_TEST


def _test_name_in(cited: str) -> str:
    """Pick the test's own name out of a citation such as `tests/test_a.py::TestA::test_b`."""
    without_file = _FILE.sub("", cited).replace("()", "")
    name = ""
    for part in re.split(r"::| > |\.(?=test)|, (?=test)", without_file):
        cleaned = re.sub(r"^:\d+|\bin$", "", part.strip()).strip("`'\" :,")
        name = cleaned or name
    return name


def _checked_file(run: Run, file: str) -> str:
    file = one_line(file)
    path = file.partition(":")[0]  # without a line number
    return file if os.path.exists(run.tip.project.root / path) else f"{file} (no such file)"


def task_for(gap: Criterion) -> NewTask:
    fields = [("spec", gap.spec), ("not met", gap.criterion), ("what is wrong", gap.problem), ("where", gap.file)]
    return NewTask(title=gap.task or f"Meet: {one_line(gap.criterion, 150)}", fields=fields)
