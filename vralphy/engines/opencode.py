"""The adapter for OpenCode. The behaviour that it relies on was observed in version 1.19.5."""

import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from vralphy.engines.access import State
from vralphy.engines.adapter import Traits
from vralphy.engines.base import CliEngine, Json, Reader, main_argument
from vralphy.engines.protocol import Chunk, ExecuteOptions, Failure, FailureKind, Text, ToolCall, Usage
from vralphy.errors import Stop
from vralphy.process import supervisor
from vralphy.project.secrets import read_settings
from vralphy.sandbox.caches import expand, expand_all
from vralphy.sandbox.rules import Access

_CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_READ_ONLY_AGENT = "vralphy-read"  # opencode's own `plan` agent can write through the shell
_READ_ONLY_PERMISSIONS = {"*": "deny", "read": "allow", "glob": "allow", "grep": "allow"}
_TOOLS = {"bash": ("bash",), "edit": ("edit",), "web": ("webfetch", "websearch")}
_ERROR_NAMES = {"ProviderAuthError": FailureKind.AUTH, "ContextOverflowError": FailureKind.CONTEXT}
_HTTP_STATUSES = {
    401: FailureKind.AUTH,
    402: FailureKind.CREDIT,
    403: FailureKind.AUTH,
    404: FailureKind.MODEL,
    429: FailureKind.RATE_LIMIT,
}
_PROVIDERS = (
    "ANTHROPIC OPENAI OPENCODE OPENROUTER GEMINI GOOGLE_GENERATIVE_AI XAI GROQ MISTRAL DEEPSEEK CEREBRAS TOGETHER"
    " FIREWORKS MOONSHOT ZHIPU DASHSCOPE AI_GATEWAY"
).split()
_NO_CREDIT = re.compile(r"credit balance|insufficient[_ ](quota|balance|credits)|current quota", re.I)
_MAX_TRUNCATED_REPLIES = 5
_MAX_OVERFLOWS = 3  # context overflows in a row; the CLI itself has no limit


def _usage(part: Json) -> Usage:
    tokens = part["tokens"]
    cache = part["tokens"]["cache"]
    output = int(tokens["output"]) + int(tokens.get("reasoning", 0))
    return Usage(
        input=int(tokens["input"]),
        output=output,
        cache_read=int(cache["read"]),
        cache_write=int(cache["write"]),
        cost=float(part["cost"]),
    )


class OpenCodeReader(Reader):
    exit_wait = 60.0  # a step that compacts the context also ends with "stop", and then the call goes on

    def __init__(self) -> None:
        super().__init__()
        self.subagents: set[str] = set()
        self._truncated_replies = 0
        self._overflows = 0
        self._unknown_model = ""

    def event(self, event: Json) -> Iterator[Chunk]:
        part = event.get("part", {})
        match event["type"]:
            case "step_start":
                self.finished = False
                self.retrying = None
            case "text" if part.get("synthetic"):
                self.finished = False
            case "text":
                self.answer = str(part["text"])
                yield Text(self.answer)
            case "tool_use":
                self._overflows = 0
                yield ToolCall(str(part["tool"]), main_argument(part["state"]["input"]))
                if part["tool"] == "task":
                    self.subagents.add(str(part["state"]["metadata"]["sessionId"]))
            case "step_finish":
                self._step_finished(part["reason"])
                self.usage += _usage(part)
                yield self.usage
            case "error" if not self.must_abort:
                self._error(event["error"]["name"], event["error"].get("data", {}))

    def _step_finished(self, reason: str) -> None:
        self.finished = reason == "stop"
        self._truncated_replies = self._truncated_replies + 1 if reason == "unknown" else 0
        if self._truncated_replies >= _MAX_TRUNCATED_REPLIES:
            self.give_up(Failure(FailureKind.STALLED, "it retries a cut-off reply without end"))
        elif not self.must_abort:  # a finished step clears an earlier error, though opencode will still exit 1
            cut_short = Failure(FailureKind.OTHER, "the reply hit the model's output limit")
            self.failure = cut_short if reason == "length" else None

    def _error(self, name: str, data: Json) -> None:
        message = str(data.get("message", name))
        status = data.get("statusCode", 0)
        unknown = FailureKind.SERVER if data.get("isRetryable") else FailureKind.OTHER
        kind = _ERROR_NAMES.get(name) or _HTTP_STATUSES.get(status, unknown)
        delay = str(data.get("responseHeaders", {}).get("retry-after", ""))
        retry_at = time.time() + int(delay) if delay.isdecimal() else None
        self.finished = False
        self.failure = Failure(
            kind=FailureKind.CREDIT if _NO_CREDIT.search(message) else kind, message=message, retry_at=retry_at
        )
        if kind == FailureKind.CONTEXT:
            self._overflows += 1
        self.must_abort = self._overflows >= _MAX_OVERFLOWS

    def log(self, line: str) -> None:
        """opencode reports retries, and the cause of "Unexpected server error", only on stderr."""
        if missing := re.search(r'ProviderModelNotFoundError: ([^"\\]*)', line):
            self._unknown_model = missing[1]
        elif 'message="stream error"' in line and "agent=title" not in line:
            message = line.partition("error.error")[2].lstrip("=.").strip('" ')
            limited = re.search(r"(?i)rate.?limit|too many requests|usage limit|quota", message)
            kind = FailureKind.RATE_LIMIT if limited else FailureKind.SERVER
            if "mode=subagent" not in line:  # nothing would show that a subagent has recovered
                self.retrying = Failure(kind, message)

    def conclude(self, ending: supervisor.Ending, options: ExecuteOptions) -> Failure | None:
        if self._unknown_model and self.failure and self.failure.kind == FailureKind.OTHER:
            hint = "opencode says this too when it has no login for the provider"
            return Failure(FailureKind.MODEL, f"{self._unknown_model} ({hint})")
        return super().conclude(ending, options)


class OpenCode(CliEngine):
    name = "opencode"
    traits = Traits(
        reports_tokens=True,
        reports_cost=True,
        reads_only=True,
        install="npm install -g --allow-scripts=opencode-ai opencode-ai (it also needs rg)",
        login="opencode auth login",
        billed_keys=tuple(f"{provider}_API_KEY" for provider in _PROVIDERS),
        denies_tools=True,
        sets_effort=True,
        skills_dirs=(
            *(".opencode/skills", ".opencode/skill", ".claude/skills", ".agents/skills"),
            *("~/.config/opencode/skills", "~/.claude/skills", "~/.agents/skills"),
        ),
        agents_dirs=(".opencode/agents", ".opencode/agent", "~/.config/opencode/agents"),
        variables=("OPENCODE_*", *(f"{provider}_API_KEY" for provider in _PROVIDERS)),
    )

    def flags(self, options: ExecuteOptions) -> list[str]:
        model = ["--model", options.model] if options.model else []
        if options.mode == "interactive":
            return [*model, "--prompt", options.opening]
        flags = ["run", "--format", "json", "--auto", *model]
        flags += ["--dir", str(options.cwd)]  # opencode would otherwise follow $PWD
        flags += ["--title", "vralphy"]  # a generated title costs a model call that the stream omits
        flags += ["--print-logs", "--log-level", "ERROR"]
        if options.mode == "read":
            flags += ["--agent", _READ_ONLY_AGENT]
        if self.settings.effort:
            flags += ["--variant", self.settings.effort]
        return [*flags, *self.settings.args]

    def environment(self, options: ExecuteOptions) -> dict[str, str]:
        env = super().environment(options)
        try:
            config = json.loads(env.get(_CONFIG_VARIABLE) or "{}")
            agents = config.setdefault("agent", {})
        except (ValueError, AttributeError):
            raise Stop(f"{_CONFIG_VARIABLE} is not a JSON object") from None
        if options.executor:
            for name in ("general", "explore"):
                agents.setdefault(name, {})["model"] = options.executor
        if options.mode == "read":
            web = {"webfetch": "allow", "websearch": "allow"} if options.web else {}
            agents[_READ_ONLY_AGENT] = {"mode": "primary", "permission": _READ_ONLY_PERMISSIONS | web}
        if options.mode != "interactive":
            config["snapshot"] = False  # snapshots would copy the user's untracked files, every step
        if options.confine and isinstance(config.setdefault("permission", {}), dict):
            temporary = {f"{folder}/*": "allow" for folder in ("/tmp", tempfile.gettempdir())}
            config["permission"]["external_directory"] = {"*": "deny", **temporary}
        if options.denied and isinstance(config.setdefault("permission", {}), dict):
            config["permission"] |= {tool: "deny" for kind in options.denied for tool in _TOOLS[kind]}
        return env | {_CONFIG_VARIABLE: json.dumps(config)}

    def reader(self, prompt: str, options: ExecuteOptions) -> Reader:
        return OpenCodeReader()

    def state(self, env: Mapping[str, str]) -> State:
        config = expand("$XDG_CONFIG_HOME/opencode", env)
        names = "opencode.json opencode.jsonc config.json AGENTS.md agent agents command commands plugin plugins skills"
        return State(
            folders=(*expand_all("$XDG_DATA_HOME/opencode $XDG_STATE_HOME/opencode", env), config),
            protected=tuple(config / name for name in names.split()),
            readable=tuple(expand_all("~/.claude/CLAUDE.md ~/.opencode $OPENCODE_CONFIG", env)),
        )

    def access(self, env: Mapping[str, str], model: str | None) -> Access:
        """Also pass the key of the provider that starts the model's name, since opencode knows more than _PROVIDERS."""
        access = super().access(env, model)
        provider = re.split(r"[^A-Z\d]", (model or self.own_model(env) or "").upper())[0]
        return replace(access, variables=(*access.variables, f"{provider}_API_KEY", f"{provider}_API_TOKEN"))

    def has_stored_key(self, env: Mapping[str, str]) -> bool:
        return bool(re.search(r'"type"\s*:\s*"api"', read_settings(self.state(env).folders[0] / "auth.json")))

    async def logged_in(self, env: Mapping[str, str]) -> bool | None:
        ok, output = await self.probe(env, "auth", "list")
        return bool(re.search(r"\b[1-9]\d* (credential|environment variable)", output)) if ok else None

    async def warm_up(self, env: Mapping[str, str]) -> None:
        """Create opencode's database: two first runs would race to do so, and one would fail."""
        if not any(self.state(env).folders[0].glob("*.db")):
            await self.probe(env, "session", "list")

    async def unreported_usage(self, reader: OpenCodeReader, options: ExecuteOptions) -> Usage | None:
        """The subagents' usage. The stream omits it, but `opencode export` starts with a session's totals."""
        total = None
        for session in sorted(filter(re.compile(r"\w+").fullmatch, reader.subagents)):
            argv = [self.command(), "export", session]
            command = supervisor.Command(
                argv=argv, cwd=options.cwd, env=options.env, timeout=60, wrapper=options.wrapper
            )
            _, output = await supervisor.run(command)
            with suppress(ValueError, LookupError, TypeError):
                info = output[output.index("{", output.index('"info"')) :]
                total = (total or Usage()) + _usage(json.JSONDecoder().raw_decode(info)[0])
        return total
