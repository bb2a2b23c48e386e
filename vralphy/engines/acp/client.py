"""The client side of one call over the Agent Client Protocol (ACP), which is JSON-RPC on stdin and stdout."""

import json
import re
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from vralphy import __version__
from vralphy.engines.acp import login
from vralphy.engines.acp import messages as acp
from vralphy.engines.acp.failures import classify, in_answer
from vralphy.engines.adapter import Denial
from vralphy.engines.base import Json, Reader, main_argument
from vralphy.engines.protocol import Chunk, ExecuteOptions, Failure, FailureKind, Text, ToolCall, Usage
from vralphy.process.supervisor import Ending
from vralphy.utf8 import to_bytes, to_text

T = TypeVar("T")
Requests = Generator[tuple[str, Json], acp.Response, None]
_HELLO = {
    "protocolVersion": 1,
    "clientCapabilities": {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False},
    "clientInfo": {"name": "vralphy", "version": __version__},
}
_TOOL_KINDS = {"bash": ("execute",), "edit": ("edit", "delete", "move"), "web": ("fetch",)}
_START_WAIT = 180.0
_MAX_ANSWER = 200_000
_MAX_REPLIES = 10  # in a row, with no tool call between them
_AUTH_REQUIRED = -32000  # also JSON-RPC's code for any error of a server
_TERMINAL_CODES = re.compile(rb"(?:\s|\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\a\x1b]*(?:\a|\x1b\\))*")


class _NeedsLogin(Exception):
    pass


class AcpReader(Reader):
    """Sends vralphy's requests, answers the agent's, and turns the agent's updates into chunks.

    With an empty prompt it only opens a session, which shows whether the agent is logged in.
    """

    exit_wait = 3.0  # qwen may linger for a minute after its stdin is closed
    max_line = 64_000_000  # a request for permission holds the whole diff, and needs an answer
    hides_limits = True  # the agent may sleep through a rate limit without reporting it
    may_authenticate = True

    def __init__(self, prompt: str, options: ExecuteOptions, model: str = "", effort: str = "") -> None:
        """`model` and `effort` are set in the session, for an agent that has no flags for them."""
        super().__init__()
        self._options = options
        self._id = 0  # of vralphy's latest request
        self._method = ""  # of that request
        self._text = ""  # the part of the agent's reply that has not been yielded yet
        self._replies = set[str | None]()  # the message ids seen since the last tool call
        self._tools: dict[str, tuple[str, bool]] = {}  # by id, each running call's kind and whether it has been shown
        self._has_worked = False
        self._exit_by = 0.0
        self._has_called_tool = False
        self._has_reply_ids = False  # the agent gives one message id to each reply, not to each chunk
        self._requests = self._conversation(prompt, model, effort)
        self._request(*next(self._requests))

    def _conversation(self, prompt: str, model: str, effort: str) -> Requests:
        """Yield each request in order, as (method, params). The agent's response comes back as the yield's value."""
        hello = yield "initialize", _HELLO
        version = hello.protocol_version
        if version != 1:
            return self.give_up(
                Failure(FailureKind.START, f"it speaks version {version} of ACP, and vralphy version 1")
            )
        self._has_reply_ids = bool(hello.agent_info and re.search(r"(?i)opencode|kilo", hello.agent_info.name or ""))
        method = login.unattended(hello.auth_methods or [], self._options.env) if self.may_authenticate else None
        new_session = "session/new", {"cwd": str(self._options.cwd), "mcpServers": []}
        try:
            opened = yield new_session
        except _NeedsLogin:
            if not method:
                return None
            self.failure = None
            yield "authenticate", {"methodId": method}
            opened = yield new_session
        session = {"sessionId": opened.session_id}
        settings = opened.config_options or []
        for category, value in (("model", model), ("thought_level", effort)):
            if not value:
                continue
            name = next((setting.id for setting in settings if category in (setting.category, setting.id)), None)
            if name:
                changed = yield "session/set_config_option", session | {"configId": name, "value": value}
                settings = changed.config_options or settings
            elif category == "model":
                yield "session/set_model", session | {"modelId": value}
            else:
                return self.give_up(Failure(FailureKind.START, "it has no setting for `effort`; remove that key"))
        if prompt:
            self.saw_output = True
            # The agent would take a leading slash for one of its commands.
            text = f"Task:\n{prompt}" if prompt.startswith("/") else prompt
            ended = yield "session/prompt", session | {"prompt": [{"type": "text", "text": text}]}
            self.end_turn(ended)
        return None

    def _send(self, message: Json) -> None:
        self.to_send += to_bytes(json.dumps({"jsonrpc": "2.0"} | message, ensure_ascii=False)) + b"\n"

    def _request(self, method: str, params: Json) -> None:
        self._id += 1
        self._method = method
        self._send({"id": self._id, "method": method, "params": params})

    def read(self, lines: bytes) -> Iterator[Chunk]:
        for whole_line in lines.split(b"\n"):
            line = _TERMINAL_CODES.sub(b"", whole_line, count=1)
            if self.finished or not line.startswith(b"{"):
                continue
            usage = self.usage
            try:
                message = _decode(_well_formed(line), acp.Message)
            except (msgspec.DecodeError, RecursionError):
                if len(whole_line) >= self.max_line:
                    self.give_up(Failure(FailureKind.OTHER, f"it sent a message of over {self.max_line // 10**6} MB"))
                continue
            # The agent numbers its own requests, so an id alone does not make a response.
            is_response = str(message.id) == str(self._id) or (message.id is None and message.error)
            if message.method:
                yield from self._serve(message)
            elif is_response and not self.is_stopped:  # gemini reports success as it is stopped
                self._take_response(message)
                yield from self._flush()
            if self.usage != usage:
                yield self.usage

    def _take_response(self, message: acp.Message) -> None:
        """Pass a response to `_conversation` and send its next request. If there is none, the call is finished."""
        error = message.error
        try:
            if not error:
                result = b"{}" if bytes(message.result) == b"null" else message.result
                return self._request(*self._requests.send(_decode(result, acp.Response)))
            self.failure = self._classify(acp.Error(message=error) if isinstance(error, str) else error)
            if self.failure.kind == FailureKind.AUTH and self._method == "session/new":
                return self._request(*self._requests.throw(_NeedsLogin()))
        except (StopIteration, _NeedsLogin):
            pass
        except (msgspec.DecodeError, RecursionError) as cause:
            self.failure = self._classify(acp.Error(message=f"its answer to {self._method} is no ACP: {cause}"))
        self.finished = True
        self._exit_by = time.monotonic() + self.exit_wait
        return None

    def _classify(self, error: acp.Error) -> Failure:
        message = (error.message or "").removeprefix("Internal error").lstrip(": ")
        text = ": ".join(filter(None, (message, _details(error.data))))[:4000] or f"error {error.code}"
        kind = str(error.data.get("errorKind")) if isinstance(error.data, dict) else ""
        if isinstance(error.code, str):
            failure = classify(f"{text} ({error.code})", error_kind=kind)
        else:
            failure = classify(text, error.code or 0, error_kind=kind)
        if failure.kind == FailureKind.OTHER and error.code == _AUTH_REQUIRED and not self._has_worked:
            return Failure(FailureKind.AUTH, text)
        if failure.kind != FailureKind.OTHER or self.saw_output:
            return failure
        return Failure(FailureKind.START, f"{self._method}: {failure.message}")

    def end_turn(self, response: acp.Response) -> None:
        if response.usage and not self.usage.tokens:
            self.usage += _usage(response.usage)
        if response.stop_reason != "end_turn":
            self.failure = Failure(FailureKind.OTHER, f"its turn ended with {response.stop_reason or 'no reason'}")
        elif not self._has_called_tool:
            self.failure = in_answer(self._text or self.answer)

    def _serve(self, message: acp.Message) -> Iterator[Chunk]:
        """Handle a notification or a request from the agent. Only requests have an id, and get an answer."""
        answer: Json = {"error": {"code": -32601, "message": "Method not found"}}
        with suppress(msgspec.DecodeError, RecursionError):  # a shape from another version is skipped
            if message.method == "session/update":
                yield from self._update(_decode(message.params, acp.Notification).update)
            elif message.method == "session/request_permission":
                outcome = yield from self._permit(_decode(message.params, acp.PermissionRequest))
                answer = {"result": {"outcome": outcome}}
        if message.id is not None:
            self._send({"id": message.id} | answer)

    def _permit(self, request: acp.PermissionRequest) -> Generator[Chunk, None, Json]:
        """Allow or reject a tool call, for this once only: qwen would store an "always" in the user's settings."""
        call = request.tool_call
        options = self._options
        self._has_called_tool = True
        kind = call.kind or self._tools.get(call.tool_call_id, ("other", False))[0]
        is_allowed = not any(kind in _TOOL_KINDS[denied] for denied in options.denied)
        if options.mode == "read":
            only_reads = kind in ("read", "search", "think") or (kind == "fetch" and options.web)
            is_allowed = is_allowed and only_reads
        yield from self._tool(call)
        offered = {option.kind: option.option_id for option in reversed(request.options)}
        is_allowed = is_allowed and "allow_once" in offered
        choice = offered.get("allow_once" if is_allowed else "reject_once")
        if not is_allowed:
            yield Denial(kind, _detail(call))
        return {"outcome": "cancelled"} if choice is None else {"outcome": "selected", "optionId": choice}

    def _update(self, update: acp.Update) -> Iterator[Chunk]:
        meta = update.meta or acp.Meta()
        if update.session_update in ("tool_call", "agent_message_chunk"):
            self._has_worked = True
        if meta.usage:  # qwen reports the tokens of each model request here
            self.usage += _usage(meta.usage)
        if update.cost and update.cost.currency == "USD":
            self.usage = replace(self.usage, cost=update.cost.amount)
        if update.session_update in ("tool_call", "tool_call_update"):
            yield from self._tool(update)
        elif update.session_update == "agent_thought_chunk":
            self.thought(_decode(update.content, acp.Content).text)
        elif update.session_update == "agent_message_chunk" and not meta.parent_tool_call_id:
            if update.message_id is not None and update.message_id in self._replies:
                self._has_reply_ids = True
            if update.message_id not in self._replies and self._has_reply_ids:
                yield from self._flush()
            self._replies.add(update.message_id)
            # opencode can compact its context, or retry a cut-off reply, without end.
            if self._has_reply_ids and len(self._replies) > _MAX_REPLIES:
                self.give_up(Failure(FailureKind.STALLED, "it starts one reply after another, and uses no tool"))
            self.say(_decode(update.content, acp.Content).text)

    def say(self, text: str) -> None:
        """Handle a chunk of the agent's reply."""
        self._text = (self._text + text)[-_MAX_ANSWER:]
        if text:
            self.retrying = None

    def thought(self, text: str) -> None:
        """Handle a chunk of the agent's reasoning."""

    def start_over(self, failure: Failure) -> None:
        """Drop the partial reply, since the agent is retrying a model request that has failed."""
        self._text = ""
        self.retrying = failure

    def _flush(self) -> Iterator[Chunk]:
        if self._text.strip():
            self.answer = self._text
            yield Text(self._text)
        self._text = ""

    def _tool(self, call: acp.Update) -> Iterator[Chunk]:
        """Yield each tool call once, when its arguments are known. qwen and opencode send those in a later update."""
        if call.session_update == "tool_call":
            yield from self._flush()
            self._replies = set()
            self.retrying = None
            self._has_called_tool = True
        elif call.tool_call_id not in self._tools:
            return
        kind, is_shown = self._tools.pop(call.tool_call_id, ("other", False))
        kind = call.kind or kind
        has_ended = call.status in ("completed", "failed")
        is_stub = call.raw_input is not None and not _argument(call) and call.status == "pending"
        if not is_shown and (has_ended or not is_stub):
            is_shown = True
            yield ToolCall(kind, _detail(call))
        if not has_ended:
            self._tools[call.tool_call_id] = kind, is_shown

    def idle_timeout(self) -> float:
        if self.finished:  # output after the turn does not extend the wait
            return max(self._exit_by - time.monotonic(), 0)
        return super().idle_timeout() if self.saw_output else _START_WAIT

    @property
    def awaits_the_model(self) -> bool:
        return self.saw_output and not (self._tools or self._text or self.retrying)

    def conclude(self, ending: Ending, options: ExecuteOptions) -> Failure | None:
        if ending.reason == "idle" and not (self.finished or self.failure):
            if not self.saw_output:
                return Failure(FailureKind.START, f"it gave no answer to {self._method}")
            if self.hides_limits and self.awaits_the_model:
                text = "probably; it is silent with no tool at work, and hides such waits"
                return Failure(FailureKind.RATE_LIMIT, text, is_guess=True)
        return super().conclude(ending, options)

    def classify_exit(self, code: int | None, stderr: str) -> Failure | None:
        """Only the last line of stderr counts: the rest may be a log of errors that it got past."""
        stated = classify(stderr.rpartition("\n")[2])
        if code and code > 0 and stated.kind in (FailureKind.RATE_LIMIT, FailureKind.AUTH, FailureKind.CREDIT):
            return stated
        return super().classify_exit(code, stderr)


def _decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    return msgspec.json.decode(data, type=kind, strict=False)  # a count may come as 10.0


def _details(data: Any) -> str:
    """The text inside an error's `data`, which has no set shape."""
    for _ in range(3):
        if isinstance(data, dict):
            data = data.get("details") or data.get("message") or data.get("error")
    return data if isinstance(data, str) else ""


def _well_formed(line: bytes) -> bytes:
    """Replace lone surrogates, which msgspec refuses. JavaScript leaves them when it cuts a text inside a pair."""
    line = to_text(line).encode()
    if not re.search(rb"(?i)\\ud[89a-f]", line):
        return line
    with suppress(ValueError, RecursionError):
        return to_bytes(json.dumps(json.loads(line), ensure_ascii=False))
    return line


def _argument(call: acp.Update) -> str:
    return main_argument(call.raw_input) if isinstance(call.raw_input, dict) else ""


def _detail(call: acp.Update) -> str:
    return _argument(call) or call.title or ""


def _usage(tokens: acp.Tokens) -> Usage:
    """Agents differ on whether the input includes the cache, but not on the total."""
    output = tokens.output_tokens or 0
    read = tokens.cached_read_tokens or 0
    written = tokens.cached_write_tokens or 0
    total = tokens.total_tokens or (tokens.input_tokens or 0) + output
    return Usage(input=max(total - output - read - written, 0), output=output, cache_read=read, cache_write=written)
