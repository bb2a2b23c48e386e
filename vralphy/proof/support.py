"""Test support files, such as fixtures, snapshots and runner settings, and whether a change can affect old tests."""

import json
import re
import tomllib
from contextlib import suppress

from vralphy.repo import kinds

_SUPPORT = re.compile(
    r"(^|/)(tests?|__tests__|spec|test[-_]?data|fixtures|golden|__(mocks|fixtures)__|(__)?snapshots(__)?)/|^testing/"
    r"|(^|/)(conftest\.py|test_[^/]*|[^/]*([_.-]tests?|\.spec)\.\w+)$|\.(snap|ambr|golden)$"
)
_HARNESS = re.compile(
    r"(^|/)(\.?pytest\.(ini|toml)|(site|user)customize\.py|\.mocharc[.\w]*|\.cargo/config(\.toml)?"
    r"|(jest|vitest)[.-][\w.-]*|vite\.config\.\w+|setup-?[Tt]ests?\.\w+|tests?[.-]setup\.\w+)$"
)
# Code that can affect tests which never mention it, such as an autouse fixture or a global mock.
_REACHES_FAR = re.compile(
    rb"pytest_|autouse|collect_ignore|sys\.|setattr|patch|\.mock\(|(before|after)Each|TestMain|(?m:^[\w.]+\.\w+ *=)"
)
_DEFINITION = re.compile(
    rb"(?m)^(?:(?:async |export )*(?:def|class|function|func|const|let|var) +(\w+)|(\w+) *[:=]|from .* (\w+)$)"
)
_INLINE_TESTS = re.compile(rb"^#\[cfg\(test\)\]\s*(pub )?mod \w+ \{", re.MULTILINE)


def is_support(path: str) -> bool:
    return bool(_SUPPORT.search(path) or _HARNESS.search(path))


def is_harness(path: str) -> bool:
    return bool(_HARNESS.search(path))


def only_adds(path: str, old: bytes, new: bytes) -> bool:
    """Whether a support file has only gained text that cannot affect an old test, such as a new fixture at its end."""
    added = new[len(old.rstrip()) :]
    if _HARNESS.search(path) or not new.startswith(old.rstrip()) or (old and not kinds.is_source(path)):
        return False
    before, after = ({b"".join(groups) for groups in _DEFINITION.findall(text)} for text in (old, added))
    extends_last = re.match(rb"\s*\n[ \t]", added)
    may_affect_old_tests = before & after or _REACHES_FAR.search(added) or extends_last
    return not (kinds.is_source(path) and may_affect_old_tests)


def runner_settings(path: str, data: bytes) -> object:
    """The part of a manifest that tells the test runner what to do."""
    text = data.decode("utf-8-sig", errors="replace")
    with suppress(ValueError, AttributeError):
        if path.endswith("pyproject.toml"):
            return tomllib.loads(text).get("tool", {}).get("pytest")
        if path.endswith("package.json"):
            package = json.loads(text or "{}")
            return package.get("jest"), package.get("mocha"), package.get("scripts", {}).get("test")
    return re.findall(r"(?ms)^\[(?:tool:)?pytest\].*?(?=^\[|\Z)", text)


def split_inline_tests(rust: bytes) -> tuple[bytes, bytes]:
    """A Rust source file's code, and the test module at its end."""
    found = _INLINE_TESTS.search(rust)
    at = found.start() if found else len(rust)
    return rust[:at], rust[at:]
