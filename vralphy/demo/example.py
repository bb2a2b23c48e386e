"""The example project, as it stands before the loop runs."""

import json
import shlex
import sys
from pathlib import Path

from vralphy.errors import Stop
from vralphy.files import write_file
from vralphy.paths import CONFIG, GUIDE
from vralphy.repo.git import Git, init_repository

ENGINE = "scripted-demo"
_SPEC = """\
# Word statistics

`wordstats.py` answers questions about a text.

## Acceptance criteria
- `words(text)` gives the words in lower case, without punctuation.
- `most_common(text)` gives the most frequent word; on a tie, the first in the alphabet.
- `reading_minutes(text)` counts 200 words a minute, rounded up.
- `python wordstats.py FILE` prints the file's most common word and its reading time.

## Edge cases
- For a text with no words, `most_common` gives `None` and `reading_minutes` gives 0.
"""
_MODULE = '''\
"""Facts about a text."""

import re


def words(text):
    return re.findall(r"\\w+", text.lower())
'''
_TEST = """\
import unittest

from wordstats import words


class Words(unittest.TestCase):
    def test_drops_case_and_punctuation(self):
        self.assertEqual(words("Hello, world!"), ["hello", "world"])
"""
# Local git config, so that the demo needs none of the user's identity, hooks or signing keys.
_GIT_SETTINGS = {
    "user.name": "vralphy demo",
    "user.email": "demo@vralphy.invalid",
    "commit.gpgsign": "false",
    "core.hooksPath": ".git/hooks",
}


def create(root: Path) -> None:
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise Stop(f"{root} is not empty; name a new folder")
    test = f"{shlex.quote(sys.executable)} -m unittest"
    script = [sys.executable, str(Path(__file__).with_name("script.py"))]
    files = {
        ".gitignore": "__pycache__/\n",
        "specs/wordstats.md": _SPEC,
        "wordstats.py": _MODULE,
        "test_words.py": _TEST,
        GUIDE: f"# Guide\n\n- Test: `{test}`\n- Run: `python wordstats.py FILE`\n- Standard library only.\n",
        CONFIG: f"[gate]\ntest = {_toml(test)}\n\n[engines.{ENGINE}]\ncommand = {_toml(script)}\n",
    }
    for name, text in files.items():
        write_file(root / name, text)
    init_repository(root, "--initial-branch=main", "--template=")
    git = Git(root)
    for key, value in _GIT_SETTINGS.items():
        git.run("config", key, value)
    git.stage({}, files)
    git.run("commit", "--quiet", "--message=Start the example project")


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
