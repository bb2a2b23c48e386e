"""Writing to the terminal, or to a pipe that may close."""

import os
import sys
from typing import Any

import click

from vralphy.masking import mask
from vralphy.text import plain


def write(text: str, *, error: bool = False) -> None:
    """Write a line that may already be styled, with secrets masked. A closed pipe is not an error."""
    stream = sys.stderr if error else sys.stdout
    color = False if os.environ.get("NO_COLOR") else None  # With None, click uses colour only on a terminal.
    try:
        click.echo(mask(text), stream, color=color)
    except OSError:
        # Discard all further output, or Python would fail again when it flushes the stream at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def styled(text: str, **style: Any) -> str:
    """Strip the control sequences from the text, which may come from an engine, and then apply the style."""
    return click.style(plain(text), **style) if style else plain(text)


def say(text: str = "", *, error: bool = False, **style: Any) -> None:
    write(styled(text, **style), error=error)


def say_json(value: object) -> None:
    from vralphy.journal.store import to_json  # not needed for --help

    write(to_json(value))
