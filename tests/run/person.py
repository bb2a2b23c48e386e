"""A person who edits, stages, stashes and commits in their own checkout throughout a night."""

import itertools
import random
import shutil
import subprocess
import threading
import time

_MAX_COMMITS = 6  # each makes the work that is under way be gated again


class Person:
    """Their files are named mine*, which no engine writes, so all of it must stay byte for byte."""

    def __init__(self, repo, seed):
        self._repo, self._rng = repo, random.Random(f"person {seed}")
        self._git_program = shutil.which("git")
        self._files, self._staged, self._committed = {}, {}, {}
        self._subjects, self._stashes = [], []
        self._settings = self._read_settings()
        self._stop, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._work, daemon=True)

    def _read_settings(self):
        git = self._repo.root / ".git"
        files = git / "config", *git.glob("hooks/*"), *git.glob("info/*"), self._repo.root / "data.log"
        return self._repo.git("rev-parse", "v1", "other"), {file: file.read_bytes() for file in files}

    def start(self):
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()
        assert not self._error, self._error

    def _git(self, *args):
        """As with an editor that looks at git now and then, a command may have to be typed again."""
        for _ in range(100):
            argv = [self._git_program, *args]
            done = subprocess.run(argv, cwd=self._repo.root, env=self._repo.env, capture_output=True, text=True)
            if not done.returncode:
                return done.stdout.strip()
            # `git stash create` says nothing when the index is locked.
            assert "lock" in done.stderr or args == ("stash", "create"), (args, done.stdout, done.stderr)
            time.sleep(0.02)
        raise AssertionError(done.stderr)

    def _work(self):
        try:
            for number in itertools.count():
                if self._stop.wait(self._rng.uniform(0.05, 0.5)):
                    return
                name = f"mine{self._rng.randrange(3)}"
                self._files[name] = f"typed {number}\n"
                self._repo.write({name: self._files[name]})
                self._rng.choice([lambda _: None, self._stage, self._commit, self._stash])(name)
        except AssertionError as error:
            self._error = error

    def _stage(self, name):
        self._git("add", name)
        self._staged[name] = self._files[name]

    def _commit(self, name):
        self._stage(name)
        if len(self._subjects) < _MAX_COMMITS:
            self._subjects.append(f"Theirs {len(self._subjects)}")
            self._git("commit", "-qm", self._subjects[-1], name)
            self._committed[name] = self._files[name]

    def _stash(self, name):
        self._stage(name)
        self._git("stash", "store", "-m", name, stash := self._git("stash", "create"))
        self._stashes.insert(0, stash)

    def assert_all_is_as_they_left_it(self):
        repo = self._repo
        assert {name: repo.read(name) for name in self._files} == self._files
        for revision, wanted in (("", self._staged), ("main", self._committed)):
            found = {name: repo.git("show", f"{revision}:{name}", check=False) for name in self._files}
            assert {name: f"{text}\n" for name, text in found.items() if text} == wanted
        assert repo.git("log", "--reverse", "--format=%s", "main", "--", "mine*").splitlines() == self._subjects
        assert repo.git("log", "--format=%h", "--grep=^Theirs", "main", "--", ":!mine*") == ""
        assert repo.git("stash", "list", "--format=%H").split() == self._stashes
        assert self._read_settings() == self._settings
