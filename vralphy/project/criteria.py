"""What a spec lists under a heading, such as its acceptance criteria, and how the guide says to start the product."""

import re
from pathlib import Path

from vralphy.files import read_text
from vralphy.project.layout import GUIDE
from vralphy.text import one_line

_TOPIC = re.compile(r"\b(acceptance|(success|completion) criteria|edge[ -]?cases?)\b|^\W*criteria\W*$", re.IGNORECASE)
OPEN_QUESTIONS = re.compile(r"\bopen questions?\b", re.IGNORECASE)
_HEADING = re.compile(r" {0,3}(#+) +(.*)")
_LABEL = re.compile(r"(\*\*|__)[^*_]{1,40}\1(:?|.{1,40}:)\s*|\w.{0,60}:\s*")
_ITEM = re.compile(r"(\s*)(?:[-*+•]|\d+[.)])\s+(?:\[[ xX]\]\s+)?(.*\S)")
_UNDERLINE = re.compile(r"(?m)^(\w.*)\n(?:(=){3,}|-{3,}) *$")
_LABEL_LEVEL = 7
_MAX_ITEM = 2000
_START = re.compile(r"(?im)^[\W\d]*(?:run|start)(?: it| the \w+)?[*_]*:[*_ ]*`([^`\n]+)`")


def listed_in(spec: str, topic: re.Pattern[str] = _TOPIC) -> list[str]:
    """The outermost list items under a heading or a label that names the topic."""
    spec = re.sub(r"(?ms)^ *(```|~~~).*?^ *\1|<!--.*?-->", "", spec)
    spec = _UNDERLINE.sub(lambda found: f"{'#' if found[2] else '##'} {found[1]}", spec)
    items: list[str] = []
    level, indent, is_open = 0, None, False  # `level` is that of the heading whose section this is, or 0
    for line in spec.expandtabs(4).split("\n"):
        heading, item = _HEADING.match(line), _ITEM.match(line)
        if heading or (not item and _LABEL.fullmatch(line)):
            depth = len(heading[1]) if heading else _LABEL_LEVEL
            if not level or depth <= level:
                level = depth if topic.search(line) else 0
            indent, is_open = None, False
        elif level and item and (indent is None or len(item[1]) <= indent):
            indent, is_open = len(item[1]), True
            items.append(item[2])
        elif is_open and (item or line.startswith(" ")):
            items[-1] += f" {line.strip()}"
        else:
            is_open &= not line.strip()
    return list(dict.fromkeys(one_line(item, _MAX_ITEM) for item in items))


def start_command(root: Path) -> str:
    """From a line of the guide such as: - Run: `npm start`"""
    commands = _START.findall(read_text(root / GUIDE))
    return next((one_line(command, 300) for command in commands if "test" not in command), "")
