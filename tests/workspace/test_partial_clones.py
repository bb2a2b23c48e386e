"""Sparse and blobless clones."""

import pytest

from tests.helpers import add_feature, create_calc


@pytest.mark.long
@pytest.mark.parametrize("sparse_index", ["--sparse-index", "--no-sparse-index"])
@pytest.mark.parametrize("flags", [[], ["--parallel", "2"], ["--worktree"]])
def test_nothing_outside_the_cone_is_fetched(repo, flags, sparse_index):
    create_calc(repo, ["one", "two"], {f"far/{name}": f"import {name}" for name in ("a.py", "test_b.py")})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--filter=blob:none", "--sparse", f"file://{repo.root}", "../clone")
    repo.approve_settings().root = repo.folder / "clone"
    repo.git("sparse-checkout", "set", sparse_index, "src", "specs", ".vralphy")
    repo.write({"specs/new.md": ""})
    repo.by_task(one=f"{add_feature()}; tick", two="echo 'def test_b(): assert 0' > test_b.py; tick")
    repo.run("doctor")
    repo.run("build", *flags, code=4)
    repo.run("report", "--html", "../page.html")
    repo.run("threads", "merge") if "--worktree" in flags else None
    repo.restore("test_b.py")
    assert repo.git("rev-list", "--objects", "--missing=print", "--all").count("\n?") == 2
    assert ({"far/a.py", "far/test_b.py"} <= repo.tracked, repo.has("far"), "one" in repo.subjects) == (
        True,
        False,
        True,
    )
