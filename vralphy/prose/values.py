"""What a program computes with: text, lists and records."""

import json
import re
from contextlib import suppress
from typing import Any

from vralphy.calls.replies import json_in
from vralphy.text import Value, as_text, clip

MAX_VALUE_LENGTH = 1_000_000
MAX_ITEMS = 1000
_BULLET = r"(?:[-*+•–]|\d{1,4}[.)])[ \t]+"
_FENCED = re.compile(r"(?m)^```.*\n((?:(?!```).*\n)*)```")
_BOOLEANS = {"yes": True, "true": True, "no": False, "false": False}


class WorkflowError(Exception):
    """An error that `catch` can handle."""

    place = ""  # file:line:column of the statement that failed


class Output(str):
    """A command's output, which is split by lines and never parsed as a Markdown list."""


def bounded(value: Value) -> Value:
    """Raise WorkflowError if a value is too large or too deep, since a loop could grow it without limit."""
    level: list[Value] = [value]
    size = 0
    for _ in range(20):
        size += sum(len(item) + 1 for item in level)
        if size > MAX_VALUE_LENGTH:
            raise WorkflowError(f"a value may have {MAX_VALUE_LENGTH:,} characters")
        containers = [item for item in level if not isinstance(item, str)]
        level = [item for container in containers for item in _items_of(container)]
        if not level:
            return value
    raise WorkflowError("a value may be nested 20 deep")


def _items_of(container: list[Value] | dict[str, Value]) -> list[Value]:
    return list(container.values() if isinstance(container, dict) else container)


def _from_json(data: object) -> Value:
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def field_of(value: Value, name: str) -> Value | None:
    """A field of a record, or of the last JSON object in a text."""
    if isinstance(value, dict):
        return value.get(name)
    found = json_in(value, dict[str, Any]) if isinstance(value, str) else None
    return _from_json(found[name]) if found and name in found else None


def as_list(value: Value) -> list[Value]:
    items = _split(value) if isinstance(value, str) else _items_of(value)
    if len(items) > MAX_ITEMS:
        raise WorkflowError(f"this list has {len(items):,} items, and the limit is {MAX_ITEMS:,}")
    return items


def _split(text: str) -> list[Value]:
    """Read a list from a text: a JSON array, else a Markdown list, else one item per line."""
    is_output = isinstance(text, Output)
    whole = text.replace("\r\n", "\n")
    text = whole.strip()
    fenced = [] if is_output else _FENCED.findall(text)[-1:]
    candidates = [text, *fenced]
    if not is_output:
        candidates.append(text[text.rfind("\n[") + 1 :])  # an array after a model's introduction
    for candidate in candidates:
        with suppress(ValueError, RecursionError):
            data = json.loads(candidate)
            if isinstance(data, list):
                return list(map(_from_json, data))
    first_bullet = None if is_output else re.search(rf"(?m)^([ \t]*){_BULLET}", whole)
    if first_bullet:
        indent = first_bullet[1]
        items = re.split(rf"(?m)^{indent}{_BULLET}", whole)[1:]
        # An item ends at the first paragraph that is not indented.
        return [re.split(r"\n\n(?=\S)", item)[0].strip() for item in items]
    lines = (fenced[0] if fenced else text).split("\n")
    return [line.strip() for line in lines if line.strip()]


def parse_yes_no(value: Value) -> bool | None:
    """True for a clear yes, False for a clear no, and None for any other answer."""
    text = as_text(value).strip().lower()
    verdict = field_of(text, "verdict")
    if isinstance(verdict, str):
        return _BOOLEANS.get(verdict)
    first_line = text.partition("\n")[0]
    last_line = text.rpartition("\n")[2]
    answers = set()
    for line in (first_line, last_line):
        if found := re.match(r"[\s*_#>\"]*(yes|true|no|false)[*_\"]*\s*($|[.,:;!–—]|- )", line):
            answers.add(_BOOLEANS[found[1]])
    return answers.pop() if len(answers) == 1 else None


def sections(named: list[tuple[str, Value]], room: int) -> str:
    """Format named values for a prompt in about `room` characters. Long values get what short ones leave."""
    texts = [as_text(value) for _, value in named]
    shortest_first = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    for done, index in enumerate(shortest_first):
        share = room // (len(texts) - done)
        texts[index] = clip(texts[index], max(share, 200))
        room -= len(texts[index])
    return "\n".join(f'<value name="{name}">\n{text}\n</value>' for (name, _), text in zip(named, texts, strict=True))
