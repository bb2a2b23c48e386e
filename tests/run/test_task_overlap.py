"""Whether the `files` of two tasks may name the same file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vralphy.globs import matcher
from vralphy.plan.plan import Plan
from vralphy.run.overlap import overlap

FOLDERS = st.lists(st.sampled_from(["a", "b"]), max_size=2)
NAMES = st.sampled_from(["a.py", "b.js"])


@st.composite
def globs_for(draw, folders, name):
    """A glob that matches src/FOLDERS/NAME, by naming either the file or a folder above it."""
    stem, suffix = name.split(".")
    parts = ["src", *(draw(st.sampled_from([folder, "*", "**", "?", "[ab]"])) for folder in folders)]
    if draw(st.booleans()):
        last = draw(st.sampled_from([name, "*", "**", f"*.{suffix}", f"{stem}*", f"{stem}.*", f"?.{suffix}"]))
        return "/".join([*parts, last])
    depth = draw(st.integers(1, len(parts)))
    return "/".join(parts[:depth]) + draw(st.sampled_from(["", "/", "/**", f"/**/*.{suffix}"]))


@given(FOLDERS, NAMES, st.data())
def test_globs_that_share_a_file_overlap(folders, name, data):
    path = "/".join(["src", *folders, name])
    one, other = ((data.draw(globs_for(folders, name)),) for _ in range(2))
    assert matcher(one)(path) and matcher(other)(path)
    assert overlap(one, other)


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


@pytest.mark.parametrize(
    ("one", "other", "path"),
    [("a.py", "src/**", "src/a.py"), ("a.*", "src/*.py", "src/a.py"), ("a/", "src/**", "src/a/b.py")],
)
def test_a_glob_with_no_inner_slash_overlaps_wherever_it_matches(one, other, path):
    """As in .gitignore, such a glob matches at any depth."""
    shared = matcher((one,))(path) and matcher((other,))(path)
    assert overlap((one,), (other,)) or not shared
