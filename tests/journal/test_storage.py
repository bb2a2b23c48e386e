"""The journal and the transcripts on disk."""

import os
import sqlite3
from contextlib import closing

import pytest

from tests.helpers import long_case


@pytest.mark.parametrize(("damage", "message"), [("version", "newer vralphy"), long_case("bytes", "move it away")])
def test_a_journal_that_cannot_be_read_is_named(repo, damage, message):
    repo.create().run("build")
    journal = repo.root / ".git/vralphy/journal.sqlite"
    if damage == "version":
        with closing(sqlite3.connect(journal)) as db:
            db.execute("PRAGMA user_version = 99")
    else:
        journal.write_text("not a database" * 100)
    assert message in repo.run("build", code=1).stderr


@pytest.mark.long
def test_transcripts_are_private_and_capped(repo):
    repo.create().engine("work; tick; echo first; head -c 30000000 /dev/zero | tr '\\0' x; echo; echo last")
    repo.run("build")
    state = repo.root / ".git/vralphy"
    [log] = state.glob("transcripts/*/*-build.log")
    assert log.stat().st_size < 4_100_000
    assert (log.read_text()[:5], log.read_text()[-5:]) == ("first", "last\n")
    assert [os.stat(path).st_mode & 0o077 for path in (state, log.parent, log)] == [0, 0, 0]


@pytest.mark.long
def test_old_transcripts_are_pruned(repo):
    old = repo.create().root / ".git/vralphy/transcripts/earlier/old.log"
    old.parent.mkdir(parents=True)
    with old.open("w") as file:
        file.truncate(300_000_000)
    repo.run("build")
    assert not old.parent.exists()
