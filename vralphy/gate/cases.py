"""Finding test files, test cases and skips by pattern matching, without running anything."""

import re
from dataclasses import dataclass

from vralphy.repo.kinds import is_source

_TEST_NAME = re.compile(r"(^|/)(tests?|test[_-][^/]*|[^/]*[_.-](tests?|spec)|[^/]*[a-z](Tests?|Spec)|conftest)\.\w+$")
_TEST_FOLDER = re.compile(r"(^|/)(tests?|__tests__|spec|testing)/")
# One alternative, and one group for the name, each for Python, Go, Rust and JUnit. Groups 5 to 7 are for `it("name")`.
_CASE = re.compile(
    r"^[ \t]*(?:async +)?def +(test\w*)"
    r"|^func +((?:Test|Fuzz|Example)\w*)"
    r"|^[ \t]*#\[(?:\w+::)?test\b[^\]]*\](?:\s*#\[[^\]]*\])*\s*(?:pub +)?(?:async +)?fn +(\w+)"
    r"|^[ \t]*@(?:Parameterized)?Test\b(?:\s*@\w+(?:\([^)]*\))?)*[^({]{0,200}?(\w+|`[^`]+`) *\("
    r"|^(?![ \t]*(?://|#|\*))[^\n'\"`]{0,80}?(?<![\w.])[xf]?(?:it|test|@test)(?:\.\w+)*"
    r"[ (]\s*(?:'([^'\n]*)'|\"([^\"\n]*)\"|`([^`\n]*)`)",
    re.MULTILINE,
)
_FIRST_QUOTED_NAME_GROUP = 5
_SKIPS = {
    (".py",): r"\bmark\.(skip|skipif|xfail)\b|\bpytest\.(skip|xfail|importorskip)\(|\bskipTest\("
    r"|\bSkipTest\b|@(unittest\.)?(skip|skipIf|skipUnless|expectedFailure)\b|\bcollect_ignore"
    r"|__test__ *= *False",
    (".go",): r"\.Skip(f|Now)?\(",
    (".rs",): r"#\[ignore\b",
    (".java", ".kt"): r"@(Disabled|Ignore)\b",
    ("",): r"\b(it|test|describe|suite|t|this)(\.\w+)?\.(skip|skipIf|todo|fails|failing|only)(\.each)?\("
    r"|(?<![\w.])(xit|xtest|xdescribe|fdescribe)\(|\b(it|test)\(.*\{ *(skip|todo) *: *(true|['\"])",
}
# Skips that depend on a condition. A `skip()` call inside a test counts, since it normally stands under an `if`.
_CONDITIONAL = re.compile(r"skip[iI]f|skipUnless|importorskip|pytest\.skip|[sS]kipTest|\.Skip|(\bt|this)\.skip")
_HELPER = re.compile(r"(?i)(helper|util|fixture|support|common|mock|factor)[^/]*$|\.(py|go)$")


@dataclass(frozen=True)
class Case:
    name: str
    body: str  # without its name and white space, so that a rename leaves it the same


def is_test_file(path: str) -> bool:
    return is_source(path) and bool(_TEST_NAME.search(path) or _TEST_FOLDER.search(path))


def is_helper(path: str) -> bool:
    """Whether a file in a test folder that has no test cases is support code, judged by its path."""
    return bool(_HELPER.search(path)) and not _TEST_NAME.search(path)


def may_hold_tests(path: str) -> bool:
    return is_test_file(path) or path.endswith(".rs")


def cases_in(path: str, source: str) -> list[Case]:
    # Python's and Go's runners ignore other file names, even in a test folder.
    if path.endswith((".py", ".go")) and not _TEST_NAME.search(path):
        return []
    source = _without_comments(source)
    cases = []
    for found in _CASE.finditer(source):
        group = found.lastindex or 0
        if group < _FIRST_QUOTED_NAME_GROUP or not path.endswith((".py", ".go", ".rs")):
            cases.append(Case(name=found[group], body=_body(source, found.end(group))))
    return cases


def _without_comments(source: str) -> str:
    # First squeeze each triple-quoted string onto one line, so that nothing in it looks like a comment or a test.
    source = re.sub(r"(?s)(\"\"\"|''').*?\1", lambda found: "".join(found[0].split()), source)
    return re.sub(r"(?ms)^[ \t]*(/\*.*?\*/|(//|# )[^\n]*)", "", source)


def _body(source: str, start: int) -> str:
    """A case's body without white space: the rest of its line, and all that is indented under it."""
    opening = source[source.rfind("\n", 0, start) + 1 : start]
    depth = len(opening) - len(opening.lstrip())
    end = re.compile(rf"\n[ \t]{{0,{depth}}}[^\s)]").search(source, start)
    return "".join(source[start : end.start() if end else None].split())


def skips_in(path: str, source: str, only_unconditional: bool = False) -> int:
    pattern = next(pattern for suffixes, pattern in _SKIPS.items() if path.endswith(suffixes))
    skips = (found[0] for found in re.finditer(pattern, _without_comments(source)))
    if only_unconditional:
        skips = (skip for skip in skips if not _CONDITIONAL.search(skip))
    return len(list(skips))
