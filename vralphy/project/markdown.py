"""Text in a list item: written so that markdownlint and prettier leave it alone, and read back as it was."""

import hashlib
import re

from vralphy.files import normalise
from vralphy.utf8 import to_bytes

WIDTH = 80
_CODE = r"(?<![`\\])(?P<ticks>`+)(?!`).+?(?<!`)(?P=ticks)(?!`)"  # inline code, in any number of backticks
_SHORT_CODE = r"(?<![`\\])`[^`\s](?:[^`]{0,58}[^`\s])?`(?!`)"  # a longer span might not fit on a line
# Characters that Markdown would read as markup or as a link: the `*` in `*.py`, the `:` in `http://`, the `@` in `a@b`.
_MARKUP = r"[\\`*<\[~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|:(?=//)|(?<=[wW]{3})\.|(?<=\S)@(?=\w)"
_BOLD_NAME = r"(?<![\w*\\])\*\*(?P<name>\w+)\*\*(?=[./\s,]|$)"  # prettier turns `__init__` into `**init**`
# An underscore that was the `*` of a glob before prettier, as in src/_.py, docs/_, test__.py and _\_test.go.
_WAS_STAR = r"(?<=/)_(?=\*?(?:[\s,/]|$))|(?<![^\s/'\"])_(?=\.\w+\b(?!\()|\\_[^\W_])|(?<=[^\W_]\\_)_|(?<=[^\W_]_)_(?=\.)"
# A word that would begin a list, a heading, a box or a field must not begin a line, so it sticks to the one before.
_STICKY = r" (?!--\w)(?=[^\w\s`\\\"'(]|\\\[|\d+[.)](?!\S)|[a-zA-Z]+ ?[:\uff1a])"
_WORD = re.compile(rf"(?:\\\S|`[^`]+`|\S|{_STICKY})+")


def escaped(text: str) -> str:
    text = text.replace("<!--", "<! --")
    return re.sub(f"({_SHORT_CODE})|{_MARKUP}", lambda found: found[1] or "\\" + found[0], text)


def unescaped(text: str, signs: str = r"\\`*_<\[\]~$&:.@#") -> str:
    """Remove the backslashes before these signs, except in inline code."""
    if "\\" not in text:
        return text
    return re.sub(rf"\\([{signs}])|{_CODE}", lambda found: found[1] or found[0], text)


def as_typed(text: str) -> str:
    """A command or a glob as it was before prettier, which takes `*` and `_` for emphasis or escapes them."""
    text = re.sub(rf"{_CODE}|{_BOLD_NAME}", lambda found: f"__{found['name']}__" if found["name"] else found[0], text)
    if text.count("_") > 1:  # emphasis comes in pairs
        text = re.sub(rf"({_WAS_STAR})|\b__\w+__|{_CODE}", lambda found: "*" if found[1] else found[0], text)
    return unescaped(text, "*_")


def wrapped(start: str, text: str, indent: int) -> str:
    """A list item that begins with `start`, escaped and wrapped at WIDTH. Further lines get `indent` spaces."""
    lines = [start]
    for number, word in enumerate(_WORD.findall(escaped(text))):
        if number and len(lines[-1]) + 1 + len(word) > WIDTH:
            lines.append(" " * indent + word)
        else:
            lines[-1] += " " + word
    return "".join(line + "\n" for line in lines)


def is_wrapped(above: str, text: str) -> bool:
    """Whether `text` continues the line above. It does only if that line had no room for its first word."""
    word = _WORD.match(text)
    return bool(word and len(above.rstrip()) + 1 + len(word[0]) > WIDTH)


def digest(text: str) -> str:
    """A hash that ignores what a checkout or a formatter may change, such as line ends, wrapping and escapes."""
    parts = re.split(r"(?s)(```.*?```|`[^`\n]+`)", normalise(text))  # prose and code in turn
    for index, prose in enumerate(parts[::2]):
        prose = re.sub(r":?-{3,}:?", "---", prose)  # rules, also those in tables
        prose = re.sub(r"(?m)^[ \t]*[-+*][ \t]+", "- ", prose)  # bullets
        prose = " ".join(prose.split())
        prose = re.sub(r"\\(?=[^\w\s]|_)", "", prose)  # escapes
        prose = re.sub(r" ?\| ?", "|", prose)  # the padding of table cells
        # `_emphasis_` becomes `*emphasis*`.
        parts[2 * index] = re.sub(r"(?<![^\W_])_+(?=\S)|(?<=\S)_+(?![^\W_])", lambda found: "*" * len(found[0]), prose)
    bare = re.sub(r"(?m)[ \t]+$", "", "".join(parts))
    return hashlib.sha256(to_bytes(bare)).hexdigest()[:16]
