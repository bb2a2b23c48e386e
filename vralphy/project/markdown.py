"""Text in a list item: written so that markdownlint and prettier leave it alone, and read back as it was."""

import hashlib
import re

from vralphy.files import normalise
from vralphy.utf8 import to_bytes

WIDTH = 80
_CODE = r"(?<![`\\])(?P<ticks>`+)(?!`).+?(?<!`)(?P=ticks)(?!`)"
_SHORT_CODE = r"(?<![`\\])`[^`\s](?:[^`]{0,58}[^`\s])?`(?!`)"  # a longer span might not fit on a line
_MARKUP = r"[\\`*<\[~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|:(?=//)|(?<=[wW]{3})\.|(?<=\S)@(?=\w)"
_BOLD_NAME = r"(?<![\w*\\])\*\*(?P<name>\w+)\*\*(?=[./\s,]|$)"  # was __init__
# As in src/_.py, docs/_, test__.py and _\_test.go.
_WAS_STAR = r"(?<=/)_(?=\*?(?:[\s,/]|$))|(?<![^\s/'\"])_(?=\.\w+\b(?!\()|\\_[^\W_])|(?<=[^\W_]\\_)_|(?<=[^\W_]_)_(?=\.)"
# A word that would begin a list, a heading, a box or a field must not begin a line, so it sticks to the one before.
_STICKY = r" (?!--\w)(?=[^\w\s`\\\"'(]|\\\[|\d+[.)](?!\S)|[a-zA-Z]+ ?[:\uff1a])"
_WORD = re.compile(rf"(?:\\\S|`[^`]+`|\S|{_STICKY})+")


def escaped(text: str) -> str:
    text = text.replace("<!--", "<! --")
    return re.sub(f"({_SHORT_CODE})|{_MARKUP}", lambda found: found[1] or "\\" + found[0], text)


def unescaped(text: str, signs: str = r"\\`*_<\[\]~$&:.@#") -> str:
    return re.sub(rf"\\([{signs}])|{_CODE}", lambda found: found[1] or found[0], text) if "\\" in text else text


def as_typed(text: str) -> str:
    """A command or a glob as it was before prettier, which takes `*` and `_` for emphasis or escapes them."""
    text = re.sub(rf"{_CODE}|{_BOLD_NAME}", lambda found: f"__{found['name']}__" if found["name"] else found[0], text)
    if text.count("_") > 1:  # emphasis comes in pairs
        text = re.sub(rf"({_WAS_STAR})|\b__\w+__|{_CODE}", lambda found: "*" if found[1] else found[0], text)
    return unescaped(text, "*_")


def wrapped(start: str, text: str, indent: int) -> str:
    """The lines of an item that begins with `start`."""
    lines = [start]
    for number, word in enumerate(_WORD.findall(escaped(text))):
        if number and len(lines[-1]) + 1 + len(word) > WIDTH:
            lines.append(" " * indent + word)
        else:
            lines[-1] += " " + word
    return "".join(line + "\n" for line in lines)


def is_wrapped(above: str, text: str) -> bool:
    """Whether a line goes on with the one above, which had no room for its first word. If not, it is a remark."""
    word = _WORD.match(text)
    return bool(word and len(above.rstrip()) + 1 + len(word[0]) > WIDTH)


def digest(text: str) -> str:
    """The same for texts that differ only as a checkout or a formatter makes them: in wrapping, bullets or escapes."""
    parts = re.split(r"(?s)(```.*?```|`[^`\n]+`)", normalise(text))
    for index, prose in enumerate(parts[::2]):
        prose = re.sub(r"(?m)^[ \t]*[-+*][ \t]+", "- ", re.sub(r":?-{3,}:?", "---", prose))
        prose = re.sub(r" ?\| ?", "|", re.sub(r"\\(?=[^\w\s]|_)", "", " ".join(prose.split())))
        parts[2 * index] = re.sub(r"(?<![^\W_])_+(?=\S)|(?<=\S)_+(?![^\W_])", lambda found: "*" * len(found[0]), prose)
    bare = re.sub(r"(?m)[ \t]+$", "", "".join(parts))
    return hashlib.sha256(to_bytes(bare)).hexdigest()[:16]
