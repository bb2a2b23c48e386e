"""Putting values into a shell command as data. The shell reads each from a variable, and never parses it."""

from collections.abc import Iterable

from vralphy.text import Value, as_text

_FORMS = {'"': "${{{}}}", "'": "'\"${{{}}}\"'"}


def script(parts: Iterable[tuple[Value, bool]]) -> tuple[str, dict[str, str]]:
    """From pieces, each with whether it is data: the command, and its variables. Outside quotes a list is words."""
    command, variables, opened = "", dict[str, str](), [""]
    for part, is_data in parts:
        if not is_data:
            command += as_text(part)
            _follow_quotes(as_text(part), opened)
            continue
        words = []
        for item in part if isinstance(part, list) else [part]:
            variables[name := f"VRALPHY_VALUE_{len(variables) + 1}"] = as_text(item).replace("\0", "")
            words.append(_FORMS.get(opened[-1], '"${{{}}}"').format(name))
        command += " ".join(words)
    return command, variables


def _follow_quotes(code: str, opened: list[str]) -> None:
    """Only to keep a value one word. If this is misled, the value is still not run."""
    letters, previous = iter(code), ""
    for letter in letters:
        inside, opens_anywhere = opened[-1], letter == "`" or previous + letter == "$("
        if letter == {"(": ")"}.get(inside, inside):
            opened.pop()
        elif letter == "\\" and inside != "'":
            next(letters, "")
        elif opens_anywhere if inside == '"' else inside != "'" and letter in "\"'(`":
            opened.append(letter)
        previous = letter
