"""What the user's commit hooks do to vralphy's own files, and what their refusals mean."""

import re
import tomllib
from contextlib import suppress

from vralphy.errors import Stop
from vralphy.files import normalise, read_raw
from vralphy.gate.types import Red
from vralphy.journal.events import Committed
from vralphy.text import clip
from vralphy.workspace.workspace import Workspace


def carried_inputs(workspace: Workspace) -> dict[str, str]:
    """Before a hook: the texts of the carried inputs that no engine may change, and none has."""
    project, carried = workspace.project, workspace.state.carried
    paths = {path for path, item in carried.items() if item and project.is_input(path) and not project.is_note(path)}
    paths -= workspace.files.changes(workspace.files.staged).touched.keys() if paths else set()
    return {path: read_raw(workspace.git.top / path) or "" for path in paths}


def keep_reformatted(workspace: Workspace, before: dict[str, str]) -> None:
    """After a hook. Otherwise the old texts would be staged again."""
    for path, old in before.items():
        if (new := read_raw(workspace.git.top / path)) is None or new == old:
            continue
        if path == workspace.ownership.config_path:
            if _same_settings(old, new):
                workspace.carry_config()
        elif workspace.project.is_frozen(path) or old.split() == new.split():
            workspace.carry_own_write(path)


def _same_settings(old: str, new: str) -> bool:
    """An engine can edit a hook that is tracked, and must not reach the gate's commands that way."""
    with suppress(ValueError, RecursionError):
        return tomllib.loads(normalise(old)) == tomllib.loads(normalise(new))
    return False


def names_branch(complaint: str, branch: str) -> bool:
    return bool(re.search(rf"(?i)\bbranch(es)?\b|(?<![\w/.-]){re.escape(branch)}(?![\w/(-]|\.\w)", complaint))


def is_final(complaint: str, branch: str) -> bool:
    """Whether a refusal is plainly not about what is committed: it is about the branch, or the hook cannot start."""
    last_words = "\n".join(line for line in complaint.split("\n") if not re.search(r"(Passed|Skipped)$", line))[-300:]
    name = rf"(branch|(?<![\w/.-]){re.escape(branch)}(?![\w/(-]|\.\w))"
    rule = rf"(commit\w*|push\w*|not|never)\W+(\w+\W+){{0,3}}(to|on|into)\W+(\w+\W+){{0,2}}{name}"
    rule += rf"|(protected|bad|wrong|invalid|new|another|feature) branch\b|branch[- ]nam|{name}\W+is (protected|locked)"
    is_rule = re.search(rule, last_words, re.IGNORECASE) and not re.search(r"(?i)nothing|empty", last_words)
    return bool(
        is_rule or re.search(r"(command|:) not found|env: .*No such file|bad interpreter|cannot exec", last_words)
    )


def _words(complaint: str) -> set[str]:
    """Without the numbers and the names of files, which change from one commit to the next."""
    return set(re.findall(r"[^\W\d]+", re.sub(r"\S*(/|\w\.\w)\S*", "", complaint)))


def refusal(workspace: Workspace, complaint: str, reason: str) -> Red:
    """Raises Stop if the hook said the same before there was any work, and has accepted no commit since."""
    known = workspace.idle_complaint
    if known is not None and not workspace.recorder.tally[Committed]:
        said, before = _words(complaint), _words(known)
        if said == before or (before and before <= said):
            raise refuses_everything(complaint)
    return Red(reason, clip(complaint, 8000))


def refuses_everything(complaint: str) -> Stop:
    cure = "see to that, or work on another branch with --branch NAME; [commit] sets a message's form"
    return Stop(f"a git hook refuses every commit here; {cure}\n{clip(complaint.strip(), 1500)}".strip())
