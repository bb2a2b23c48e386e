"""Adding a test that must fail, to check that a change has not stopped the test runner from reporting failures."""

import re
from collections.abc import Callable, Mapping

from vralphy.gate.types import TestResult
from vralphy.utf8 import to_bytes, to_text

_PYTEST = "def test_NAME():\n    assert 1 == 2\n"
_UNITTEST = (
    'class Test_NAME(__import__("unittest").TestCase):\n    def test_NAME(self):\n        self.assertEqual(1, 2)\n'
)
_GO = 'func Test_NAME(t *testing.T) {\n\tt.Fatal("1 is not 2")\n}\n'
_RUST = "#[test]\nfn test_NAME() {\n    assert_eq!(1, 2);\n}\n"
_MAIN_BLOCK = re.compile(r"^if __name__ ==|^unittest\.main\(|\Z", re.MULTILINE)
_JS_CALL = re.compile(r"(?<![\w.$])(it|test|specify)\s*[(.]")
_JS_MODULE = re.compile(r"^\s*(import\s*[\w{*'\"]|export\s)", re.MULTILINE)


def plant(tests: Mapping[str, TestResult], read: Callable[[str], bytes], name: str) -> dict[str, bytes]:
    """For each runner, one of its test files with one more test, which fails and has `name` in its id."""
    planted: dict[str, bytes] = {}
    served = set[str]()
    # A doctest's file, or a data file that a plugin collects, is no place for a test: `_with_test` refuses those.
    for runner, file in sorted({(t.runner, t.file) for t in tests.values() if t.outcome == "passed" and t.file}):
        if runner not in served and file not in planted:
            text = _with_test(runner, file, to_text(read(file), exact=True), name)
            if text:
                planted[file] = to_bytes(text, exact=True)
                served.add(runner)
    return planted


def _with_test(runner: str, file: str, text: str, name: str) -> str | None:
    if runner == "unittest" and file.endswith(".py"):  # `unittest.main()` sees only the classes above it
        return _MAIN_BLOCK.sub(lambda end: f"\n\n{_UNITTEST.replace('NAME', name)}\n\n{end[0]}", text, count=1)
    if runner == "pytest" and file.endswith(".py") and re.search(r"def test", text):
        test: str | None = _PYTEST
    elif runner == "go" and "*testing.T" in text:
        test = _GO
    elif runner == "cargo" and re.search(r"#\[(cfg\(test\)|[\w:]*test\b)|^\s*(pub )?mod \w+;", text, re.MULTILINE):
        test = _RUST
    elif re.search(r"\.[cm]?[jt]sx?$", file):
        test = _javascript(runner, file, text)
    else:
        return None
    return test and f"{text}\n\n{test.replace('NAME', name)}"


def _javascript(runner: str, file: str, text: str) -> str | None:
    is_module = file.endswith((".mjs", ".mts")) or _JS_MODULE.search(text)
    failure = '("NAME", () => {\n  throw new Error("1 is not 2");\n});\n'
    if runner == "vitest" or (runner == "node:test" and is_module):
        return f'import {{ test as test_NAME }} from "{runner}";\ntest_NAME{failure}'
    if runner == "node:test":
        return f';require("node:test").test{failure}'
    # The function that the file calls already is in scope, whether it is a global or imported.
    without_comments_and_strings = re.sub(r"//.*|/\*[\s\S]*?\*/|([\"'`]).*?\1", "", text)
    call = _JS_CALL.search(without_comments_and_strings)
    return f";{call[1]}{failure}" if call and runner in ("jest", "mocha") else None
