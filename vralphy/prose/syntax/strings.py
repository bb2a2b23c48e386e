"""Reading a string or a condition: its escapes and its placeholders."""

import re

from lark import Token

from vralphy.prose.syntax.layout import place_of
from vralphy.prose.syntax.nodes import Reference, Text
from vralphy.prose.syntax.source import Place, Source

_ESCAPES = {"\\": "\\", '"': '"', "n": "\n", "t": "\t", "{": "{", "}": "}"}
_NAME = r"[^\W\d][\w-]*"
_PLACEHOLDER = rf"\n|\{{(?P<name>{_NAME}(?:\.{_NAME})*)\}}"
_IN_STRING = re.compile(rf"\\(?P<escape>[\s\S])|{_PLACEHOLDER}")
_IN_CONDITION = re.compile(_PLACEHOLDER)


def read_string(token: Token, source: Source) -> Text:
    quote_length = 3 if token.startswith('"""') else 1
    if quote_length == 3 and token[3] != "\n":
        source.warn(place_of(token), 'text follows """ on its line', "other .prose tools want a line break there")
    return _read(token, quote_length, _IN_STRING, source)


def read_condition(token: Token, source: Source) -> Text:
    quote_length = 3 if re.match(r"\*{3}[^*][\s\S]*\*{3}$", token) else 2
    text = _read(token, quote_length, _IN_CONDITION, source)
    length = len(str(text).strip())
    hint = "say what the model is to judge"
    if length == 0:
        source.error(text.at, "the condition is empty", hint)
    elif length < 3:
        source.warn(text.at, "the condition is very short", hint)
    return text


def _read(token: Token, quote_length: int, pattern: re.Pattern[str], source: Source) -> Text:
    parts: list[str | Reference] = []
    line, column = place_of(token)
    position = quote_length
    line_start = 1 - column  # where the current line starts, as an offset into the token
    for found in pattern.finditer(token, quote_length, len(token) - quote_length):
        parts.append(token[position : found.start()])
        at = Place(line, found.start() - line_start + 1)
        position = found.end()
        if found["name"]:
            name, *fields = found["name"].split(".")
            parts.append(Reference(at=at, name=name, fields=tuple(fields)))
        elif found[0] == "\n":
            parts.append("\n")
            line += 1
            line_start = position
        elif found["escape"] in _ESCAPES:
            parts.append(_ESCAPES[found["escape"]])
        else:
            source.error(at, f"{found[0]} is no escape", r"write \\ for a backslash; the others are \" \n \t \{")
    parts.append(token[position:-quote_length])
    return Text(place_of(token), [part for part in parts if part])
