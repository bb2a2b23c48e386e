"""Putting values into a shell command as data. The shell reads each from a variable, and never parses it."""

import re
from collections.abc import Iterable, Iterator

from vralphy.prose.values import WorkflowError
from vralphy.text import Value, as_text, one_line
from vralphy.utf8 import to_bytes

MAX_VALUE_BYTES = 100_000  # bytes; Linux starts no program with a much longer variable
_PLACEHOLDER = "\0"
_EXPANSIONS = r"\\[^\0]|\0|\$\(\(|\$\(|`"
_CODE = _EXPANSIONS + r"""|\(\(|\[\[ | \]\]|(?<![^\s;&|(])#|(?<!<)<<-?[ \t]*(?P<word>[\\'"]?[\w-]+)['"]?|[\n'"()]"""
# By shell construct: the tokens that matter inside it, and the token that closes it.
_TOKENS_INSIDE = {'"': _EXPANSIONS + '|"', "'": r"\0|'", "#": r"\0|(?=\n)", "((": r"\0|[()]"}
_CLOSERS = {"(": ")", "((": ")", "[[ ": " ]]", "#": ""}


def script(parts: Iterable[tuple[Value, bool]]) -> tuple[str, dict[str, str]]:
    """Build a command and its variables from (value, is_data) parts. An unquoted list becomes several words."""
    parts = list(parts)
    code = "".join(_PLACEHOLDER if is_data else as_text(part).replace(_PLACEHOLDER, "") for part, is_data in parts)
    (command, *rest) = code.split(_PLACEHOLDER)
    variables = dict[str, str]()
    values = (part for part, is_data in parts if is_data)
    for value, opened, following in zip(values, _contexts(code), rest, strict=True):
        words = []
        for item in value if isinstance(value, list) else [value]:
            variables[name := f"VRALPHY_VALUE_{len(variables) + 1}"] = _checked_value(as_text(item), opened)
            is_quoted = opened[-1] in ('"', "((") or opened[-1].startswith("<<")
            words.append(
                f"${{{name}}}" if is_quoted else f"'\"${{{name}}}\"'" if opened[-1] == "'" else f'"${{{name}}}"'
            )
        command += " ".join(words) + following
    return command, variables


def _checked_value(text: str, opened: list[str]) -> str:
    if re.match(r"""<<[\\'"]""", opened[-1]):
        raise WorkflowError("a here-document with a quoted name takes no value; write <<EOF")
    # Where sh is bash, arithmetic would run a command hidden in a subscript, as in a[$(...)].
    if ("((" in opened and not re.fullmatch(r"-?[0-9]+", text)) or ("[[ " in opened and "[" in text):
        raise WorkflowError(f"the shell would calculate with this value, and it is no whole number: {one_line(text)}")
    if len(to_bytes(text)) > MAX_VALUE_BYTES:
        raise WorkflowError(f"a value in a command may have {MAX_VALUE_BYTES:,} bytes; pass it in a file")
    return text.replace(_PLACEHOLDER, "")


def _contexts(code: str) -> Iterator[list[str]]:
    """The shell constructs that are open at each placeholder, innermost last."""
    opened = [""]
    heredocs = list[str]()
    position = 0
    while found := re.compile(_pattern(inside := opened[-1])).search(code, position):
        token = found[0]
        position = found.end()
        if token == _PLACEHOLDER:
            yield opened
        elif token == _CLOSERS.get(inside, inside) or found.lastgroup == "end":
            opened.pop()
        elif found.lastgroup == "word":
            heredocs.insert(0, f"<<{found['word']}")
        elif token == "\n":
            opened = opened + heredocs
            heredocs = []
        elif token.endswith("((") or (token, inside) == ("(", "(("):
            opened += ["(("] * token.count("(")
        elif token in ("'", '"', "`", "(", "$(", "#", "[[ "):
            opened.append(token.removeprefix("$"))


def _pattern(inside: str) -> str:
    if heredoc := re.fullmatch(r"""<<([\\'"]?)(.*)""", inside):
        return rf"(?m)(?P<end>^\t*{heredoc[2]}$)|" + (r"\0" if heredoc[1] else _EXPANSIONS)
    return _TOKENS_INSIDE.get(inside, _CODE)
