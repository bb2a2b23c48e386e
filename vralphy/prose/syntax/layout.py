"""Turning line breaks and indentation into tokens for the grammar."""

from collections.abc import Iterator

from lark import Token

from vralphy.prose.syntax.source import ParseError, Place

MAX_DEPTH = 30
MAX_TOKENS = 50_000


def place_of(token: Token) -> Place:
    return Place(token.line or 1, token.column or 1)


class Layout:
    """A post-lexer for lark. A line that starts with `|` continues the pipeline above it."""

    always_accept = ("_NL",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        self._levels = [(0, False)]  # per indent level: its width, and whether it is a pipeline stage's body
        self._indent_char = ""
        self._in_stage = False
        brackets: list[Token] = []
        for number, token in enumerate(stream):
            if token.type == "_NL":
                if number > 0 and not brackets:  # a line break means nothing at the file's start or in brackets
                    yield from self._line_break(token)
                continue
            if token in ("(", "[", "{"):
                brackets.append(token)
            elif token in (")", "]", "}"):
                del brackets[-1:]
            if token.type == "_PIPE":
                self._in_stage = True
            if len(brackets) + len(self._levels) > MAX_DEPTH:
                raise ParseError(place_of(token), f"this is nested over {MAX_DEPTH} deep", "move a part into a block")
            if number >= MAX_TOKENS:
                raise ParseError(place_of(token), f"a file may have {MAX_TOKENS:,} tokens", "split it, with `use`")
            yield token
        if brackets:
            raise ParseError(place_of(brackets[-1]), f"this {brackets[-1]} is never closed", "close it")

    def _line_break(self, token: Token) -> Iterator[Token]:
        """Yield the tokens for a line break, whose text includes the next line's indentation and leading `|`."""
        indent = token.rpartition("\n")[2].removesuffix("|")
        levels = self._levels
        width = len(indent)
        at = Place(token.end_line or 1, len(indent) + 1)
        self._indent_char = self._indent_char or indent[:1]
        if indent.strip(self._indent_char):
            raise ParseError(at, "tabs and spaces are both used to indent", "use one of them in the whole file")

        def mark(kind: str) -> Token:
            return Token(kind, "", token.end_pos, *at, *at, token.end_pos)

        kept = [level for level in levels if level[0] <= width]
        if token.endswith("|"):
            # A `|` that lines up with a stage's body ends that body, unless it ends a deeper stage's body.
            lines_up_with_stage_body = kept[-1] == (width, True)
            ends_deeper_stage = any(is_stage for _, is_stage in levels[len(kept) :])
            if lines_up_with_stage_body and not ends_deeper_stage:
                kept.pop()
            if kept != levels:
                yield token
            yield from [mark("_DEDENT")] * (len(levels) - len(kept))
            yield mark("_PIPE")
        elif width > levels[-1][0]:
            kept.append((width, self._in_stage))
            yield from (token, mark("_INDENT"))
        elif width == kept[-1][0]:
            yield token
            yield from [mark("_DEDENT")] * (len(levels) - len(kept))
        else:
            raise ParseError(at, "this indentation matches no line above", "line it up with the statement before it")
        self._levels = kept
        self._in_stage = token.endswith("|")
