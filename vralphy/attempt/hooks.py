"""What the user's commit hooks do to vralphy's own files, and what their refusals mean."""

import re
import tomllib
from contextlib import suppress

from vralphy.errors import Stop
from vralphy.files import normalise, read_raw
from vralphy.gate.types import Red
from vralphy.journal.events import Committed
from vralphy.journal.recorder import Recorder
from vralphy.paths import CONFIG
from vralphy.text import clip
from vralphy.utf8 import to_text
from vralphy.workspace.workspace import Workspace


def reformatted_inputs(workspace: Workspace) -> set[str]:
    """The user's uncommitted inputs, such as specs, that a git hook has reformatted. Those changes are kept."""
    project = workspace.project
    tip = workspace.tip
    kept = set()
    for path, change in workspace.git.diff(tip.head, tip.commit).items():
        if not (change.new and project.is_input(path)):
            continue
        new = read_raw(workspace.git.top / path)
        if new is None:
            continue
        old = to_text(workspace.git.as_checked_out(path, change.new), exact=True)
        if path == project.prefix + CONFIG:
            is_harmless = _same_settings(old, new)
        else:
            is_harmless = project.is_frozen(path) or old.split() == new.split()
        if is_harmless and new != old:
            kept.add(path)
    return kept


def _same_settings(old: str, new: str) -> bool:
    """Whether two configs differ only in layout. An engine could edit a tracked hook so that it rewrites the gate."""
    with suppress(ValueError, RecursionError):
        return tomllib.loads(normalise(old)) == tomllib.loads(normalise(new))
    return False


def is_final(complaint: str, branch: str) -> bool:
    """Whether no change to the files could satisfy a hook: it objects to the branch, or it cannot start."""
    lines = (line for line in complaint.split("\n") if not re.search(r"(Passed|Skipped)$", line))
    last_words = "\n".join(lines)[-300:]
    name = rf"(branch|(?<![\w/.-]){re.escape(branch)}(?![\w/(-]|\.\w))"
    rule = rf"(commit\w*|push\w*|not|never)\W+(\w+\W+){{0,3}}(to|on|into)\W+(\w+\W+){{0,2}}{name}"
    rule += rf"|(protected|bad|wrong|invalid|new|another|feature) branch\b|branch[- ]nam|{name}\W+is (protected|locked)"
    is_about_branch = re.search(rule, last_words, re.IGNORECASE) and not re.search(r"(?i)nothing|empty", last_words)
    cannot_start = re.search(r"(command|:) not found|env: .*No such file|bad interpreter|cannot exec", last_words)
    return bool(is_about_branch or cannot_start)


def _words(complaint: str) -> set[str]:
    """The words of a hook's output, without numbers and file names, which differ from one commit to the next."""
    return set(re.findall(r"[^\W\d]+", re.sub(r"\S*(/|\w\.\w)\S*", "", complaint)))


class HookRefusals:
    """Tells a hook that refuses some work from one that refuses every commit."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._empty_commit_complaint: str | None = None

    def note_empty_commit(self, complaint: str) -> None:
        """Remember what a hook printed when it refused the empty trial commit at the start of the run."""
        self._empty_commit_complaint = complaint

    def red(self, complaint: str, reason: str) -> Red:
        """The failure for a commit that a hook has refused.

        Raises Stop if the hook said the same about an empty commit, and has accepted no commit since.
        """
        if self._empty_commit_complaint is not None and not self._recorder.tally[Committed]:
            said = _words(complaint)
            before = _words(self._empty_commit_complaint)
            if said == before or (before and before <= said):
                raise refuses_everything(complaint)
        return Red(reason, clip(complaint, 8000))


def refuses_everything(complaint: str) -> Stop:
    cure = "see to that, or work on another branch with --branch NAME; [commit] sets a message's form"
    return Stop(f"a git hook refuses every commit here; {cure}\n{clip(complaint.strip(), 1500)}".strip())
