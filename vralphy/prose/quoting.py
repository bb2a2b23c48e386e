"""Putting values into a shell command as data. The shell reads each from a variable, and never parses it."""

import re
from collections.abc import Iterable, Iterator

from vralphy.prose.values import WorkflowError
from vralphy.text import Value, as_text, one_line
from vralphy.utf8 import to_bytes

MAX_VALUE_BYTES = 100_000  # Linux refuses to start a program with a much longer environment variable
_PLACEHOLDER = "\0"
# The tokens that matter wherever the shell expands text: an escape, a placeholder, $((, $( and a backtick.
_EXPANSIONS = r"\\[^\0]|\0|\$\(\(|\$\(|`"
# Outside quotes, these matter too: ((, [[ and ]], a comment, a here-document, line breaks, quotes and parentheses.
_CODE = _EXPANSIONS + r"""|\(\(|\[\[ | \]\]|(?<![^\s;&|(])#|(?<!<)<<-?[ \t]*(?P<word>[\\'"]?[\w-]+)['"]?|[\n'"()]"""
# By shell construct: the tokens that matter inside it, and the token that closes it.
_TOKENS_INSIDE = {'"': _EXPANSIONS + '|"', "'": r"\0|'", "#": r"\0|(?=\n)", "((": r"\0|[()]"}
_CLOSERS = {"(": ")", "((": ")", "[[ ": " ]]", "#": ""}


def script(parts: Iterable[tuple[Value, bool]]) -> tuple[str, dict[str, str]]:
    """Build a command and its variables from (value, is_data) parts. An unquoted list becomes several words."""
    parts = list(parts)
    code = "".join(_PLACEHOLDER if is_data else as_text(part).replace(_PLACEHOLDER, "") for part, is_data in parts)
    command, *rest = code.split(_PLACEHOLDER)
    variables = dict[str, str]()
    values = (part for part, is_data in parts if is_data)
    for value, opened, following in zip(values, _contexts(code), rest, strict=True):
        words = []
        for item in value if isinstance(value, list) else [value]:
            name = f"VRALPHY_VALUE_{len(variables) + 1}"
            variables[name] = _checked_value(as_text(item), opened)
            words.append(_expansion_of(name, inside=opened[-1]))
        command += " ".join(words) + following
    return command, variables


def _expansion_of(name: str, *, inside: str) -> str:
    """Return shell code that expands the variable without splitting it, inside the given shell construct."""
    variable = "${" + name + "}"
    if inside in ('"', "((") or inside.startswith("<<"):
        return variable
    if inside == "'":
        return f"'\"{variable}\"'"  # closes the single quotes, and opens them again afterwards
    return f'"{variable}"'


def _checked_value(text: str, opened: list[str]) -> str:
    if re.match(r"""<<[\\'"]""", opened[-1]):
        raise WorkflowError("a here-document with a quoted name takes no value; write <<EOF")
    # Where sh is bash, arithmetic would run a command hidden in a subscript, as in a[$(...)].
    is_unsafe_in_arithmetic = "((" in opened and not re.fullmatch(r"-?[0-9]+", text)
    is_unsafe_in_test = "[[ " in opened and "[" in text
    if is_unsafe_in_arithmetic or is_unsafe_in_test:
        raise WorkflowError(f"the shell would calculate with this value, and it is no whole number: {one_line(text)}")
    if len(to_bytes(text)) > MAX_VALUE_BYTES:
        raise WorkflowError(f"a value in a command may have {MAX_VALUE_BYTES:,} bytes; pass it in a file")
    return text.replace(_PLACEHOLDER, "")


def _contexts(code: str) -> Iterator[list[str]]:
    """The shell constructs that are open at each placeholder, innermost last."""
    opened = [""]
    heredocs = list[str]()
    position = 0
    while True:
        inside = opened[-1]
        found = re.compile(_pattern(inside)).search(code, position)
        if not found:
            return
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
    """Return the regular expression for the tokens that matter inside this shell construct."""
    if heredoc := re.fullmatch(r"""<<([\\'"]?)(.*)""", inside):
        quote, word = heredoc.groups()
        tokens = r"\0" if quote else _EXPANSIONS  # the shell expands nothing if the delimiter is quoted
        return rf"(?m)(?P<end>^\t*{word}$)|" + tokens
    return _TOKENS_INSIDE.get(inside, _CODE)
