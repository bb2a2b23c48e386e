"""The parts of a cluster that need no network."""

import os
import stat
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vralphy.cluster import files

PARTS = st.sampled_from(["a", "b", "..", ".", "", ".git", ".GiT", ".g\u200cit", "\0", "x y"])
PATHS = st.lists(PARTS, min_size=1, max_size=3).map("/".join)
CONTENTS = st.none() | st.tuples(
    st.sampled_from([0o100644, 0o100755, 0o120000, 0o160000]),
    st.sampled_from([b"..", b".git", b"a", b"", b"../outside"]),
)


@given(st.lists(st.dictionaries(PATHS, CONTENTS, max_size=2), max_size=8))
def test_whatever_a_worker_returns_stays_in_the_work_tree(answers):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for path in ("top/.git", "outside"):
            (folder / path).mkdir(parents=True)
        (folder / "top/b").symlink_to("../outside")
        for answer in answers:
            try:
                files.check(answer)
            except ValueError:
                continue
            written = answer.keys() - files.write(folder / "top", answer)
            expected = {path: answer[path] for path in written if answer[path]}
            assert files.read(folder / "top", expected) == (expected, [])
        assert [sorted(os.listdir(folder / path)) for path in (".", "outside", "top/.git")] == [
            ["outside", "top"],
            [],
            [],
        ]


def test_the_largest_files_stay_behind_at_the_limit(tmp_path):
    (tmp_path / "small").write_text("x")
    with (tmp_path / "large").open("w") as file:
        file.truncate(files.MAX_BYTES)
    assert files.read(tmp_path.resolve(), ["large", "small", "gone"]) == (
        {"small": (0o100644, b"x"), "gone": None},
        ["large"],
    )


def test_keys_are_private_never_committed_and_never_replaced(repo):
    repo.create().run("cluster", "init", "keys")
    key = repo.read("keys/key.pem")
    assert (stat.S_IMODE((repo.root / "keys/key.pem").stat().st_mode), repo.status) == (0o600, "")
    assert "not an empty folder" in repo.run("cluster", "init", "keys", code=1).stderr
    assert repo.read("keys/key.pem") == key


@pytest.mark.parametrize("address", ["tcp://host:8786", "host:8786", "tls://host", "tls://host:99999"])
def test_only_tls_addresses_are_taken(repo, address):
    for command in (["build", "--cluster"], ["cluster", "scheduler"], ["cluster", "worker"]):
        assert "tls://HOST:PORT" in repo.run(*command, address, code=2).stderr


def test_dask_is_only_needed_for_a_cluster(repo):
    hide = "import sys; sys.modules.update(dask=None, distributed=None); from vralphy.cli import main; main()"
    repo.create().vralphy = [sys.executable, "-P", "-c", hide]
    for command in (["build", "--cluster", "local"], ["cluster", "init", "keys"]):
        assert "`cluster` extra" in repo.run(*command, code=1).stderr
    repo.run("build")
    assert repo.subjects == ["one"]
