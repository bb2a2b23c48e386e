"""Reading one setting's value. Each parser raises ValueError with the words that the user will see."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vralphy import units
from vralphy.globs import matcher
from vralphy.paths import FOLDER

Parser = Callable[[Any], Any]


PLACEHOLDER = re.compile(r"\$?\{\{? *(\w+) *\}?\}")  # `{name}`, `{{ name }}` or `${name}`


_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class Typed(str):
    """Text from a flag or a variable, which may stand for a value of any type."""


def parse_text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"expected text in quotes, got {value!r}")
    return str(value).strip()


def parse_texts(value: Any) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, Typed) else value
    if not isinstance(items, list):
        raise ValueError(f'expected a list such as ["a", "b"], got {value!r}')
    return tuple(map(parse_text, items))


def parse_globs(value: Any) -> tuple[str, ...]:
    globs = tuple(glob.removeprefix("./") for glob in parse_texts(value))
    matcher(globs)  # raises ValueError for an invalid glob
    return globs


def boolean(value: Any) -> bool:
    if isinstance(value, Typed):
        value = _BOOLEANS.get(value.lower(), value)
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, got {value!r}")
    return value


def parse_auto_or_boolean(value: Any) -> bool | None:
    try:
        return None if str(value).lower() == "auto" else boolean(value)
    except ValueError:
        raise ValueError(f'expected "auto", true or false, got {value!r}') from None


def parse_one_of(*words: str) -> Parser:
    def parse(value: Any) -> str:
        if str(value).lower() not in words:
            raise ValueError(f"expected {' or '.join(map(repr, words))}, got {value!r}".replace("'", '"'))
        return str(value).lower()

    return parse


def parse_whole_number(least: int) -> Parser:
    def parse(value: Any) -> int:
        if isinstance(value, Typed) and value.isdecimal():
            value = int(value)
        if type(value) is not int or value < least:
            raise ValueError(f"expected a whole number, {least} or more, got {value!r}")
        return value

    return parse


def parse_jobs(value: Any) -> int | None:
    try:
        return None if str(value).lower() == "auto" else int(parse_whole_number(1)(value))
    except ValueError:
        raise ValueError(f'expected "auto" or a whole number, 1 or more, got {value!r}') from None


def parse_side_call(value: Any) -> str | None:
    """None if the call is off, "" if it uses the usual engine, and otherwise the `engine:model` to use."""
    try:
        return "" if boolean(value) else None
    except ValueError:
        if not isinstance(value, str):
            raise ValueError(f'expected true, false or "engine:model", got {value!r}') from None
        return parse_text(value)


def parse_paths(value: Any) -> tuple[str, ...]:
    paths = tuple(path.removeprefix("./").rstrip("/") for path in parse_texts(value))
    for path in paths:
        if not Path(path).parts or path.startswith(("/", "~")) or ".git" in Path(path).parts or "**" in path:
            raise ValueError(f'expected paths from the project root, such as ".env" or "apps/*/.env", got {path!r}')
    return paths


def parse_subject(value: Any) -> str:
    template = parse_text(value)
    names = set(PLACEHOLDER.findall(template))
    if "subject" not in names or names - {"subject", "task", "branch", "ticket"} or "\n" in template:
        raise ValueError(
            f"expected one line with {{subject}}, and any of {{task}} {{branch}} {{ticket}}, got {value!r}"
        )
    return template


def tls_address(value: Any) -> str:
    address = parse_text(value).lower().rstrip("/")
    found = re.fullmatch(r"tls://([\w.-]+|\[[\da-f:.]+\]):(\d{1,5})", address)
    if not found or int(found[2]) > 65535:
        raise ValueError(f"expected tls://HOST:PORT, got {value!r}")
    return address


def parse_cluster_address(value: Any) -> str:
    try:
        word = parse_text(value).lower()
        return word if word in ("", "local") else tls_address(value)
    except ValueError:
        raise ValueError(f'expected "local" or tls://HOST:PORT, got {value!r}') from None


def parse_folder(value: Any) -> str:
    path = os.path.expanduser(parse_text(value))
    if path and not (os.path.isabs(path) or isinstance(value, Typed)):
        raise ValueError(f"expected a path that starts with / or ~/, got {value!r}")
    return os.path.abspath(path) if path else ""


def parse_lease(text: str) -> float:
    if (seconds := units.parse_duration(text)) < 2:
        raise ValueError(f"expected 2s or more, got {text!r}")
    return seconds


def parse_command(value: Any) -> tuple[str, ...]:
    if not (argv := parse_texts(value)):
        raise ValueError("expected the program and its arguments")
    return argv


def parse_variables(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or not all(re.fullmatch(r"[^=\0]+", name) for name in value):
        raise ValueError('expected a table such as { NAME = "value" }')
    if wrong := [name for name, text in value.items() if not isinstance(text, str) or "\0" in text]:
        raise ValueError(f"expected text in quotes for {wrong[0]}")  # without the value, which may be a secret
    return value


def parse_word(value: Any) -> str:
    word = parse_text(value)
    if not re.fullmatch(r"\w[\w-]*", word):
        raise ValueError(f'expected one word, such as "high", got {value!r}')
    return word.lower()


def parse_plan_file(value: Any) -> str:
    path = Path(parse_text(value))
    is_outside = path.is_absolute() or {"..", ".git", "~", FOLDER} & set(path.parts)
    if is_outside or path.suffix.lower() not in (".md", ".markdown", ".txt"):
        cure = "; for a JSON file, use `vralphy import`" if path.suffix.lower() == ".json" else ""
        raise ValueError(f'expected a Markdown file in the project, such as "docs/tasks.md", got {value!r}{cure}')
    return str(path)
