"""What a spec lists under a heading, such as its acceptance criteria, and how the guide says to start the product."""

import re
from pathlib import Path

from vralphy.files import read_text
from vralphy.paths import GUIDE
from vralphy.text import one_line

_TOPIC = re.compile(
    r"\b(acceptance (criteri(a|on)|tests?|scenarios?)|(success|completion) criteria|edge[ -]?cases?)\b"
    r"|^[\W\d]*(acceptance|criteria)\W*$",
    re.IGNORECASE,
)
OPEN_QUESTIONS = re.compile(r"\bopen questions?\b", re.IGNORECASE)
# Such a heading ends the list even if it is a subheading of the list's own heading.
_OTHER_TOPIC = re.compile(
    r"(?i)^\W*(out of scope|not in scope|non-?goals?|open questions?|assumptions?|notes?|future)\b"
)
_HEADING = re.compile(r" {0,3}(#+) +(.*)")
# A line that works as a heading, such as `**Acceptance criteria**` or `Acceptance criteria:`.
_LABEL = re.compile(r"(\*\*|__)[^*_]{1,40}\1(:?|.{1,40}:)\s*|\w.{0,60}:\s*")
_ITEM = re.compile(r"(\s*)(?:[-*+•]|\d+[.)])\s+(?:\[[ xX]\]\s+)?(.*\S)")
_UNDERLINE = re.compile(r"(?m)^(\w.*)\n(?:(=){3,}|-{3,}) *$")  # a heading that is underlined with === or ---
# A code block (groups 1 to 3 are its indent, fence and code), inline code, or a comment (group 4).
_CODE_OR_COMMENT = re.compile(r"(?ms)^( *)(```|~~~)[^\n]*\n(.*?)^ *\2|`[^`\n]+`|(<!--.*?-->)")
_TABLE_HEAD = re.compile(r"(?m)^ *\|.*\n *\|[-:| ]+$")
_LABEL_LEVEL = 7  # a label ranks below all six levels of headings
_MAX_ITEM = 2000
# A line such as: - **Start the app:** `npm start`
_START = re.compile(r"(?im)^[\W\d]*(?:run|start)(?: it| the \w+)?[*_]*:[*_ ]*`([^`\n]+)`")


def _flattened(found: re.Match[str]) -> str:
    """Drop a comment or an unindented code block.

    An indented code block belongs to the item above. It becomes one line, so that its lines do not look like items.
    """
    indent, fence, code, comment = found.groups()
    if comment or (fence and not indent):
        return ""
    if fence:
        return f"{indent}`{' '.join(code.split())}`"
    return found[0]


def _row_as_item(row: re.Match[str]) -> str:
    cells = (cell.strip() for cell in re.split(r"(?<!\\)\|", row[0]))
    return "- " + "; ".join(cell for cell in cells if cell)


def listed_in(spec: str, topic: re.Pattern[str] = _TOPIC) -> list[str]:
    """The outermost list items, and the rows of tables, under a heading or a label that names the topic."""
    spec = _CODE_OR_COMMENT.sub(_flattened, spec)
    spec = _TABLE_HEAD.sub("", spec)
    spec = re.sub(r"(?m)^\|.*", _row_as_item, spec)
    spec = _UNDERLINE.sub(lambda found: f"{'#' if found[2] else '##'} {found[1]}", spec)
    items: list[str] = []
    level = 0  # of the heading that names the topic, or 0 outside its section
    is_aside = False  # under a heading for something else inside that section
    indent: int | None = None
    is_open = False  # whether an indented line would go on with the last item
    for line in spec.expandtabs(4).split("\n"):
        heading = _HEADING.match(line)
        item = _ITEM.match(line)
        if heading or (not item and _LABEL.fullmatch(line)):
            depth = len(heading[1]) if heading else _LABEL_LEVEL
            if not level or depth <= level:
                level = depth if topic.search(line) else 0
            is_aside = bool(_OTHER_TOPIC.search(line)) and not topic.search(line)
            indent = None
            is_open = False
        elif level and not is_aside and item and (indent is None or len(item[1]) <= indent):
            indent = len(item[1])
            is_open = True
            items.append(item[2])
        elif is_open and (item or line.startswith(" ")):
            items[-1] += f" {line.strip()}"
        elif line.strip():
            is_open = False
    return list(dict.fromkeys(one_line(item, _MAX_ITEM) for item in items))


def start_command(root: Path) -> str:
    """The command that starts the product, from a line of the guide such as: - Run: `npm start`"""
    commands = _START.findall(read_text(root / GUIDE))
    return next((one_line(command, 300) for command in commands if "test" not in command), "")
