"""A private checkout's path needs no quotes and has no hidden folder, wherever the data folder and the home are."""

import os
import stat
from pathlib import Path

import pytest

from tests.harness import Scratch
from tests.helpers import PARALLEL, crash

pytestmark = pytest.mark.long
UNQUOTED = {"test": 'cat $PWD/src/base.txt && echo "$PWD" >> "$LOG/places"'}


@pytest.mark.parametrize("folder", ["plain", "Pat O'Neil"])
def test_unquoted_paths_work(tmp_path, folder):
    repo = Scratch(tmp_path.resolve() / "scratch", "my app")
    (home := repo.folder / folder).symlink_to(repo.home.rename(repo.folder / f"{folder}.real"))
    repo.env |= {"HOME": str(home), "XDG_DATA_HOME": str(home / "Application Support")}
    repo.create(gate=UNQUOTED).engine("cat $PWD/src/base.txt && work && tick")
    repo.run(*PARALLEL)
    repo.run("cleanup", "--yes")
    assert repo.calls == ["build:one"]
    own = home / "vralphy-checkouts" if folder == "plain" else Path(f"/var/tmp/vralphy-{os.getuid()}")
    assert all(Path(place).is_relative_to(own.resolve()) for place in repo.logged("places").splitlines())
    assert "/." not in repo.logged("places")
    assert stat.S_IMODE(own.stat().st_mode) == 0o700


@pytest.mark.parametrize("flags", [PARALLEL, ("build", "--worktree")])
def test_work_in_a_former_data_folder_is_taken_over(repo, flags):
    repo.create().engine("work half; hang", "grep half src/one.txt && tick")
    repo.env["XDG_DATA_HOME"] = str(repo.home / "former")
    crash(repo.start_until_hanging(*flags)[0])
    del repo.env["XDG_DATA_HOME"]
    repo.run(*flags)
    assert (repo.reachable("+half"), len(repo.calls)) == (True, 2)
    assert not list(repo.home.glob("former/vralphy/checkouts/*/*/.state/holds-work"))
