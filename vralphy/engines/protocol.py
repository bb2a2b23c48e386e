"""The engine protocol: a call's options, and the chunks that it streams back."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, Protocol


@dataclass(frozen=True, kw_only=True)
class ExecuteOptions:
    """How to make one engine call."""

    cwd: Path
    env: Mapping[str, str]  # the whole environment for the engine's process
    mode: Literal["write", "read", "interactive"] = "write"
    model: str | None = None
    executor: str | None = None  # the model for subagents
    web: bool = False  # a read-only call may search and fetch
    denied: frozenset[str] = frozenset()  # kinds of tool to withhold: "bash", "edit", "web"
    opening: str = ""  # the first message of an interactive session
    timeout: float = 3600  # seconds for the whole call
    idle: float = 900  # seconds that the engine may stay silent
    max_cost: float | None = None  # what is left of the budget, in US dollars
    wrapper: Sequence[str] = ()  # the sandbox, to put first in argv; also enforces `mode`
    confine: bool = False  # the sandbox only stops writes, so the engine should apply its own limits on paths too
    record: Callable[[bytes], object] = len  # takes raw output, for the transcript
    late_usage: Callable[["Usage"], object] = lambda _: None  # for totals that come after the caller has stopped


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    detail: str = ""


@dataclass(frozen=True)
class Usage:
    """The call's totals so far; a later Usage replaces an earlier one. No token counts in two fields."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            input=self.input + other.input,
            output=self.output + other.output,
            cache_read=self.cache_read + other.cache_read,
            cache_write=self.cache_write + other.cache_write,
            cost=sum(costs) if costs else None,
        )


@dataclass(frozen=True)
class Quota:
    """How much of the subscription's fullest rate-limit window is used, from 0 to 1."""

    used: float
    resets_at: float | None = None


@dataclass(frozen=True)
class Result:
    """The engine's final answer."""

    text: str


class FailureKind(StrEnum):
    AUTH = "auth"
    CREDIT = "credit"
    MODEL = "model"
    START = "start"
    RATE_LIMIT = "rate_limit"
    SERVER = "server"
    CONTEXT = "context"
    BUDGET = "budget"
    STALLED = "stalled"
    OTHER = "other"


# claude's names for errors. Over ACP they come as `errorKind` in an error's data.
ERROR_KINDS = {
    "authentication_failed": FailureKind.AUTH,
    "billing_error": FailureKind.CREDIT,
    "model_not_found": FailureKind.MODEL,
    "rate_limit": FailureKind.RATE_LIMIT,
    "server_error": FailureKind.SERVER,
    "overloaded": FailureKind.SERVER,
}


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    message: str
    retry_at: float | None = None  # seconds since the epoch, if the engine reports it
    is_guess: bool = False  # the engine has said nothing, so the cause may also be this one task


Chunk = Text | ToolCall | Usage | Quota | Result | Failure


class Engine(Protocol):
    name: str

    def execute(self, prompt: str, options: ExecuteOptions) -> AbstractAsyncContextManager[AsyncIterator[Chunk]]:
        """Make one call. Leaving the context ends the call and every process that it started."""

    async def is_available(self) -> bool: ...

    def flags(self, options: ExecuteOptions) -> list[str]:
        """The arguments that follow `command()`."""

    def supports_interactive(self) -> bool: ...

    def command(self) -> str: ...
