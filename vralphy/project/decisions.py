"""The user's answers, in a file that is committed and that people may edit."""

import re
from collections.abc import Iterable
from pathlib import Path

from vralphy.files import read_exact, read_text, write_file
from vralphy.paths import DECISIONS
from vralphy.project.markdown import digest, unescaped, wrapped
from vralphy.text import clip, one_line

GENERAL = "plan"  # takes the place of a task's label for a question from planning or from `vralphy spec`
FINISHED = " (finished)"  # after the label of a task that was done when the decision was made
MAX_DECISION = 4000
_IN_A_PROMPT = 12_000  # characters


def words(text: str) -> str:
    """Only the words of a text, in lower case and with a space around each, to compare it whatever its formatting."""
    return " " + " ".join(re.findall(r"[^\W_]+", text.casefold())) + " "


class Decisions:
    def __init__(self, root: Path) -> None:
        self._file = root / DECISIONS
        text = re.sub(r"\A\s*# .*", "", read_text(self._file))
        parts = re.split(r"(?m)^(?=(?:[-*+•]|\d+[.)]|#+)\s)", text)
        self._entries = [unescaped(part).strip() for part in parts if part.strip()]

    @property
    def digest(self) -> str:
        return digest("\n".join(self._entries))

    def for_planning(self) -> list[str]:
        """The decisions that no open task will carry out: those on finished work, and those on no one task."""
        found = []
        for entry in self._entries:
            # The task's label in `- Task: LABEL`, up to the entry's question or decision.
            named = re.match(r"(?is)\W*Task: (.*?)\s*(?:\n\W*(?:Question|Decision):|\Z)", entry)
            if not named or named[1].lower() == GENERAL or named[1].endswith(FINISHED.strip()):
                found.append(entry)
        return found

    def answers(self, task: str, question: str) -> bool:
        """Whether a decision answers this question. A short question must also come from the same task."""
        needed = [words(question)]
        if len(question.split()) < 6:
            needed.append(words(task))
        return any(all(part in entry for part in needed) for entry in map(words, self._entries))

    def add(self, task: str, questions: Iterable[str], decision: str) -> None:
        write_file(self._file, self.with_entry(task, questions, decision))

    def with_entry(self, task: str, questions: Iterable[str], decision: str) -> str:
        """The file's text with one more decision."""
        text = read_exact(self._file)
        entry = wrapped("- Task:", one_line(task, 300), 2)
        entry += "".join(wrapped("  - Question:", one_line(question, 1000), 4) for question in questions)
        entry += wrapped("  - Decision:", one_line(decision, MAX_DECISION), 4)
        if not text:
            entry = "# Decisions\n\n" + entry
        elif not text.endswith("\n"):
            entry = "\n" + entry
        newline = "\r\n" if "\r\n" in text else "\n"
        return text + entry.replace("\n", newline)

    def for_prompt(self, task: str) -> str:
        """The decisions as a section of a prompt. If not all fit, those on this task come first, then the latest."""
        entries = [clip(entry, _IN_A_PROMPT // 2) for entry in self._entries]
        own = {index for index, entry in enumerate(entries) if task and words(task) in words(entry)}
        room = _IN_A_PROMPT
        kept = []
        for index in sorted(range(len(entries)), key=lambda index: (index in own, index), reverse=True):
            room -= len(entries[index])
            if room >= 0:
                kept.append(index)
        if not kept:
            return ""
        rest = f"{len(entries) - len(kept)} older ones are in {DECISIONS}.\n" if len(kept) < len(entries) else ""
        rule = "They stand above the plan and the specs, and a later one above an earlier one. Do not ask again."
        return f"\n## What the user has decided\n{rule}\n" + "".join(f"{entries[i]}\n" for i in sorted(kept)) + rest
