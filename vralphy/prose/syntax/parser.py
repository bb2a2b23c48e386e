"""Parsing a workflow's text, and turning lark's errors into messages with a position and a hint."""

import re
import unicodedata
from functools import cache
from pathlib import Path

from lark import Lark, UnexpectedCharacters, UnexpectedToken

from vralphy.prose.syntax.builder import Builder
from vralphy.prose.syntax.layout import Layout, place_of
from vralphy.prose.syntax.nodes import Definition, Program
from vralphy.prose.syntax.source import ParseError, Place, Source
from vralphy.text import one_line

MAX_DEFINITIONS = 500
_TOKEN_DESCRIPTIONS = {
    "_NL": "the end of the line",
    "_INDENT": "an indented line",
    "_DEDENT": "a line that is indented less",
    "$END": "the end of the file",
    "NAME": "a name",
    "TARGET": "a name",
    "STRING": 'a "string"',
    "NUMBER": "a number",
    "CONDITION": "a **condition**",
}
_PLACEMENT_HINTS = {
    **dict.fromkeys(("elif", "else"), "it follows the body of an `if`, lined up with it, and `else` comes last"),
    **dict.fromkeys(("catch", "finally"), "it follows the body of a `try`, lined up with it, and `finally` comes last"),
    **dict.fromkeys(("agent", "block", "import", "use", "input"), "it goes at the top level, with no indentation"),
    **dict.fromkeys(("prompt", "model", "context", "retry", "backoff"), "indent it under its session"),
    "option": "indent it under a `choice`",
}
_STATEMENTS = "session shell let const output do parallel repeat for loop if choice try throw".split()


@cache
def _lark() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", postlex=Layout(), propagate_positions=True)


def parse(source: Source) -> Program:
    """Parse a workflow. Errors are added to `source`, not raised."""
    program = Program(source)
    try:
        items = Builder(source).transform(_lark().parse(source.text + "\n"))
    except (UnexpectedCharacters, UnexpectedToken) as error:
        source.error(*_explain(error, source))
    except ParseError as error:
        source.error(error.at, error.message, error.hint)
    else:
        for item in items:
            if isinstance(item, Definition):
                _define(program, item)
            else:
                program.body.append(item)
    return program


def _define(program: Program, item: Definition) -> None:
    known = getattr(program, f"{item.kind}s")  # program.agents, program.blocks and so on
    source = program.source
    if item.name in known:
        source.error(
            item.at, f"{item.kind} {item.name} is there already, in line {known[item.name].at.line}", "rename one"
        )
    elif len(known) == MAX_DEFINITIONS:
        source.error(item.at, f"a file may have {MAX_DEFINITIONS} of these", "split it, with `use`")
    else:
        known[item.name] = item
    if item.kind == "input" and program.body:
        source.error(item.at, "an input comes before the statements", "move it to the top")


def _explain(error: UnexpectedCharacters | UnexpectedToken, source: Source) -> tuple[Place, str, str]:
    """Return the place, the message and the hint for one of lark's errors."""
    bullet = re.match(r"\s*[-*+] ", source.line(error.line))
    if bullet and error.column == bullet.end() - 1:
        return Place(error.line, error.column), "a list takes no bullets", "write [a, b]"
    if isinstance(error, UnexpectedCharacters):
        return Place(error.line, error.column), *_explain_character(error.char)
    token = error.token
    at = place_of(error.token)
    if token.type == "_INDENT":
        return at, "this line is indented, but the one above opens no body", "line it up, or end that one with a colon"
    first = re.fullmatch(r"\s*([\w-]+)\s*", source.line(at.line)[: at.column - 1])
    # If lark expected a pipe or the end of the line, it has taken the line's first word for a variable.
    if first and {"_PIPE", "_NL"} <= error.expected:
        word = first[1]
        start = Place(at.line, first.start(1) + 1)
        if word in _PLACEMENT_HINTS:
            return start, f"{word} cannot stand here", _PLACEMENT_HINTS[word]
        if word not in _STATEMENTS:
            default_hint = f"there are {', '.join(_STATEMENTS)} and build"
            hint = source.suggest(word, (*_STATEMENTS, *_PLACEMENT_HINTS), default_hint)
            return start, f"{word} begins no statement", hint
    is_keyword = token.type == token.upper()
    if is_keyword and token in _PLACEMENT_HINTS:
        return at, f"{token} cannot stand here", _PLACEMENT_HINTS[token]
    if re.fullmatch(r"\s*session +[\w-]+\s*", source.line(at.line)):
        return at, "this is neither a prompt nor an agent", 'write session "what to do", or session: agent'
    wanted = sorted({_describe_terminal(name) for name in error.accepts or error.expected})
    is_visible = token.strip() and token.type != "_NL"
    found = one_line(token, 40) if is_visible else _describe_terminal(token.type)
    expected = " or ".join(wanted) if len(wanted) < 8 else "a value or a statement"
    return at, f"{found} is not expected here", f"expected {expected}"


def _explain_character(character: str) -> tuple[str, str]:
    if character == '"':
        return "this string is never closed", 'end it with " on the same line, or use """ for several lines'
    if character == "*":
        return "this condition is never closed", "put ** on both sides, or *** for several lines"
    name = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    is_quote = "quotation" in name or character in "'`"
    hint = 'strings take a plain "' if is_quote else "remove it"
    return f"the character {name} is not expected here", hint


def _describe_terminal(terminal: str) -> str:
    return _TOKEN_DESCRIPTIONS.get(terminal) or f"`{_lark().get_terminal(terminal).pattern.value}`"
