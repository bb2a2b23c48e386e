"""Writes the records that `results/records.py` reads. `node/records.cjs` does the same for node."""

import json
import os
from contextlib import suppress


def open_run(runner):
    """A new run, or None in a process that a test has started."""
    if "PYTEST_CURRENT_TEST" in os.environ:
        return None
    try:
        with open(os.environ["VRALPHY_RESULTS"], encoding="utf-8") as file:
            return Run(runner, json.load(file))
    except (KeyError, OSError, ValueError):
        return None


class Run:
    """One start of a test runner. A "selection" is a run of only the test files in `only`."""

    def __init__(self, runner, settings):
        self.runner = runner
        self.settings = settings
        self.root = settings["root"]
        self.pid = os.getpid()
        self.only = set(settings["only_files"])
        self.known = set(settings["known_failures"])
        self.keeps_going = bool(self.only or self.known)
        self.failed = set()
        self.hidden = {}
        self.files = {}
        self.real = os.open, os.write, os.close, os.getpid, json.dumps  # tests replace these with mocks

    def write(self, event, test="", file=""):
        open_file, write, close, getpid, dumps = self.real
        if getpid() == self.pid:  # not in a test's fork
            with suppress(OSError):
                descriptor = open_file(self.settings["records"], os.O_WRONLY | os.O_APPEND)
                write(descriptor, (dumps([self.pid, self.runner, event, test, file]) + "\n").encode())
                close(descriptor)

    def record(self, outcome, file, *names):
        test = "::".join(filter(None, (file, *names)))
        test = test.replace(self.root + "/", "").replace(self.root, ".")
        test = test.replace("\r", " ").replace("\n", " ").encode(errors="replace").decode().strip()
        if outcome in ("failed", "unloadable"):
            self.failed.add(test)
        self.write(outcome, test, file)

    def relative(self, path):
        """The path from the project's root, or "" for a file outside it."""
        if path not in self.files:
            real = os.path.realpath(path) if path else ""
            self.files[path] = real[len(self.root) + 1 :] if real.startswith(self.root + "/") else ""
        return self.files[path]

    def selects(self, file):
        return not self.only or not file or file in self.only

    def has_only_known_failures(self):
        return bool(self.failed) and self.failed <= self.known

    def status_of_selection(self):
        """The exit code for a run of only some files.

        Unless `may_pass` is set it is 1 even if all pass, since a task runner may cache a success and take it later for
        one of the whole suite.
        """
        return 0 if self.settings["may_pass"] and self.failed <= self.known else 1

    def hide(self):
        """Take vralphy's additions out of the environment, so that programs which tests start record nothing."""
        for name, added in self.settings["added"].items():
            if added in os.environ.get(name, ""):
                self.hidden[name] = os.environ.pop(name)
                if rest := self.hidden[name].replace(added, ""):
                    os.environ[name] = rest

    def unhide(self):
        os.environ.update(self.hidden)
