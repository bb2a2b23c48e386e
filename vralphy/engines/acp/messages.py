"""The parts of ACP's JSON-RPC messages that vralphy reads. Decoding skips the rest, such as a huge diff."""

from typing import Any

from msgspec import Raw, Struct, field

_NULL = Raw(b"null")


class Error(Struct):
    code: int | str | None = None
    message: str | None = None
    data: Any = None


class Message(Struct):
    id: int | str | None = None
    method: str | None = None
    params: Raw = _NULL
    result: Raw = _NULL
    error: Error | str | None = None


class Tokens(Struct, rename="camel"):
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


class Cost(Struct):
    amount: float
    currency: str = "USD"


class Meta(Struct, rename="camel"):
    usage: Tokens | None = None
    parent_tool_call_id: str | None = None  # marks a subagent's update


class Content(Struct):
    text: str = ""


class Update(Struct, rename="camel"):
    session_update: str = ""
    content: Raw = _NULL  # a block for a chunk of text, and a list for a tool call
    message_id: str | None = None
    tool_call_id: str = ""
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    raw_input: Any = None
    cost: Cost | None = None
    meta: Meta | None = field(default=None, name="_meta")


class Notification(Struct):
    update: Update


class Option(Struct, rename="camel"):
    option_id: str
    kind: str


class PermissionRequest(Struct, rename="camel"):
    options: list[Option]
    tool_call: Update = field(default_factory=Update)


class Setting(Struct):
    id: str
    category: str | None = None


class Variable(Struct):
    name: str = ""
    optional: bool = False


class AuthMethod(Struct):
    id: str = ""
    name: str | None = None
    description: str | None = None
    type: str | None = None
    vars: list[Variable] | None = None


class AgentInfo(Struct):
    name: str | None = None


class Response(Struct, rename="camel"):
    """The response to any of vralphy's requests. Each kind of request fills in different fields."""

    protocol_version: int | str = 1
    agent_info: AgentInfo | None = None
    auth_methods: list[AuthMethod] | None = None
    session_id: str = ""
    config_options: list[Setting] | None = None
    stop_reason: str = ""
    usage: Tokens | None = None
