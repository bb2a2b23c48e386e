"""The options that work before or after the subcommand. Kept light, for a quick --help."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from vralphy.utf8 import to_bytes

F = TypeVar("F", bound=Callable[..., Any])


class Shared:
    """The values of the shared options. Click hands the same object to every command."""

    def __init__(self) -> None:
        self.directory = "."
        self.json = False
        self.verbose = False
        self.quiet = False
        self.detached = False
        self.flags: dict[str, str] = {}  # the settings given as options: config key to the text that the user typed


pass_shared = click.make_pass_decorator(Shared, ensure=True)


def _shared(ctx: click.Context) -> Shared:
    return ctx.find_root().ensure_object(Shared)


def setting(*names: str, key: str, **attributes: Any) -> Callable[[F], F]:
    """An option that overrides a key of the configuration."""

    def store(ctx: click.Context, _: click.Parameter, value: object) -> None:
        if value is None:
            return
        from vralphy.settings.config import PARSERS
        from vralphy.settings.values import Typed

        try:
            PARSERS[key](Typed(value))
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
        _shared(ctx).flags[key] = str(value)

    return click.option(*names, default=None, expose_value=False, callback=store, **attributes)


def _attribute(*names: str, **attributes: Any) -> Callable[[F], F]:
    """An option that sets the attribute of `Shared` with the same name."""

    def store(ctx: click.Context, parameter: click.Parameter, value: object) -> None:
        if value:
            setattr(_shared(ctx), str(parameter.name), value)

    return click.option(*names, expose_value=False, callback=store, **attributes)


def stack(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combine decorators into one, as if they were written above each other in this order."""

    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def verbosity(function: F) -> F:
    return stack(
        _attribute("-v", "--verbose", is_flag=True, help="Show all that the engine says."),
        _attribute("-q", "--quiet", is_flag=True, help="Show only the end."),
    )(function)


def cluster_option(function: F) -> F:
    text = "Run calls and gates on workers: `local`, or a scheduler's tls://HOST:PORT."
    return setting("--cluster", key="cluster.address", metavar="ADDRESS", help=text)(function)


def shared_options(function: F) -> F:
    folder = click.Path(exists=True, file_okay=False)
    return stack(
        setting(
            "--engine", key="engine", metavar="NAME", help="claude, codex, opencode, gemini, copilot, qwen or your own."
        ),
        setting("--model", key="model", metavar="NAME", help="The model that does the thinking."),
        setting("--executor", key="executor", metavar="NAME", help="The model for subagents and side calls."),
        _attribute("-C", "directory", type=folder, metavar="DIR", help="Run as if started in DIR."),
        _attribute("--json", is_flag=True, help="Print JSON: one event per line, or one document."),
    )(function)


def comma_list(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """A click callback for an option that may be repeated, or may hold several values with commas between."""
    return tuple(item for value in values for item in map(str.strip, value.split(",")) if item)


def duration(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    """A click callback that turns a time such as `2h` into seconds. A bare number is taken as seconds."""
    from vralphy.units import parse_duration

    if value is None:
        return None
    is_number = value.replace(".", "", 1).isdecimal()
    try:
        return float(value) if is_number else parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def typed_text(words: tuple[str, ...], what: str, longest: int) -> str:
    """Join the words of an argument into valid UTF-8, and check the length. `what` names the text in the error."""
    text = to_bytes(" ".join(words).strip()).decode()
    if not 0 < len(text) <= longest:
        raise click.UsageError(f"{what} has 1 to {longest:,} characters")
    return text


def label(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    """A click callback that refuses an empty label, for which GitHub would list every issue."""
    if value is not None and not value.strip(" ,"):
        raise click.BadParameter("the label is empty")
    return value
