"""Whether the `files` of two tasks may name the same file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vralphy.project.config import matcher
from vralphy.project.plan import Plan
from vralphy.threads.parallel import overlap

NAMES = st.sampled_from(["a", "b", "a.py", "b.js"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map(lambda parts: "src/" + "/".join(parts))
GLOBS = st.tuples(
    st.lists(st.sampled_from(["a", "b", "*", "**"]), max_size=2), NAMES | st.sampled_from(["**", "*.py", "a*"])
)


@given(GLOBS, GLOBS, PATHS)
def test_globs_that_share_a_file_overlap(one, other, path):
    one, other = (("/".join(["src", *folders, name]),) for folders, name in (one, other))
    is_plain = not any("." in part for part in path.split("/")[:-1]) and "." in path
    assert overlap(one, other) or not (matcher(one)(path) and matcher(other)(path) and is_plain)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("src/a/**, tests/a/**", "src/b/**, tests/b/**", False),
        ("src/a.py", "src/a.pyi", False),
        ("src/*.py", "src/*.js", False),
        ("./src/{a,b}.py (new)", "`src/b.py`", True),
        ("app/(shop)/**", "app/(admin)/**", False),
        ("*.py", "src", True),
        ("src/a", "", False),
    ],
)
def test_files_as_people_write_them(one, other, expected):
    tasks = Plan(f"- [ ] x\n  - files: {one}\n- [ ] y\n  - Files: {other}\n").tasks
    assert overlap(tasks[0].globs, tasks[1].globs) == expected
