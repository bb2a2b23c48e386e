"""Making other programs' text safe to show, and short enough to read."""

import re
import zlib
from collections.abc import Iterable

from vralphy.masking import mask

Value = str | list["Value"] | dict[str, "Value"]
# Terminal escape sequences, such as the colour `ESC[31m` or the window title `ESC]0;title BEL`.
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?")
# Control characters, characters that change the direction of text, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A word at which GitHub closes an issue, and the issue that follows it, as in "fixes #12".
_CLOSING_WORD = re.compile(r"(?i)\b((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?)\s*(?=(\S*(?:#|/issues/|\bGH-)\d+))")


def plain(text: str) -> str:
    """Drop escape sequences and control characters, and mask secrets. Newlines and tabs stay."""
    return mask(_CONTROLS.sub("", _ESCAPES.sub("", text)))


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(plain(text[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def clip(text: str, limit: int) -> str:
    """Keep the start and the end, and say how much is missing."""
    text = mask(text)  # first, since a secret that was cut in half would no longer be recognised
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters cut ...]\n{text[-half:]}"


def listing(names: Iterable[str], most: int = 8) -> str:
    ordered = sorted(names)
    rest = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(one_line(name) for name in ordered[:most]) + rest


def count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def matching(name: str, labels: Iterable[str]) -> list[str]:
    """The task labels that match a name the user typed: by whole label, else by id, else by substring."""
    name = name.lower().strip()
    labels = list(dict.fromkeys(labels))
    whole = [label for label in labels if name in (label.lower(), label.lower().partition(": ")[2])]
    by_id = [label for label in labels if re.match(rf"{re.escape(name)}[:.]?\s", label.lower())]
    pattern = re.escape(name)
    if name[-1:].isdigit():
        pattern += r"(?!\d)"  # T1 must not match T12
    substring = re.compile(pattern)
    return whole or by_id or [label for label in labels if substring.search(label.lower())]


def slug(topic: str) -> str:
    """A file name for a topic, of at most 60 characters."""
    spelt = re.sub(r"(?<=\w)\+\+", "pp", topic.lower())  # c++ becomes cpp
    spelt = re.sub(r"(?<=\w)#(?!\w)", "sharp", spelt)  # c# becomes csharp
    name = "-".join(re.findall(r"[^\W_]+", spelt))
    if len(name) <= 60:
        return name
    return f"{name[:51].strip('-')}-{zlib.crc32(name.encode()):08x}"


def as_text(value: Value) -> str:
    """Format a workflow value for a prompt or for a person."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        labelled = [(f"{key}: ", item) for key, item in value.items()]
    else:
        labelled = [("- ", item) for item in value]
    return "\n".join(label + as_text(item).replace("\n", "\n  ") for label, item in labelled)


def without_lint_markers(markdown: str) -> str:
    return re.sub(r"<!-- (markdownlint-disable-file|prettier-ignore-\w+) -->\n?", "", markdown).strip()


def unlinted(markdown: str) -> str:
    """Wrap a model's Markdown in comments that make the project's markdownlint and prettier skip it."""
    start = "<!-- markdownlint-disable-file -->\n<!-- prettier-ignore-start -->"
    return f"{start}\n\n{markdown.strip()}\n\n<!-- prettier-ignore-end -->\n"


def closing_nothing(text: str) -> str:
    """Turn "fixes #12" into "fixes issue #12", so that GitHub does not close the issue.

    Only vralphy knows whether a task is finished, so no other text may close one.
    """
    return _CLOSING_WORD.sub(r"\1 issue ", text)


def issues_closed_by(text: str) -> set[str]:
    return {issue for _, issue in _CLOSING_WORD.findall(text)}


def as_markdown_text(line: str) -> str:
    """Escape a line, so that GitHub renders no markup, link or @mention in it."""
    escaped = re.sub(r"([\\`*_\[\]<>|~&#$]|(?<=\w):(?=//)|(?<=www)\.)", r"\\\1", line)
    return escaped.replace("@", "@\u200b")
