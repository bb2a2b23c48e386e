"""The adapter for the Codex CLI. The behaviour that it relies on was observed in version 0.177.3."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from vralphy.engines.access import State
from vralphy.engines.adapter import Traits
from vralphy.engines.base import CliEngine, Json, Reader
from vralphy.engines.protocol import Chunk, ExecuteOptions, Failure, FailureKind, Text, ToolCall, Usage
from vralphy.project.secrets import read_settings
from vralphy.units import next_time_of_day

# codex's failures carry no code, only a message. The first match wins.
_FAILURE_PATTERNS = {
    FailureKind.AUTH: r"status 40[13]|refresh token|sign in again",
    FailureKind.CREDIT: r"Quota exceeded|status 402|out of credits",
    FailureKind.RATE_LIMIT: r"usage limit|status:? 429|rate limit",
    FailureKind.CONTEXT: r"context window|input_too_large",
    FailureKind.SERVER: r"status:? 5\d\d|high demand|at capacity|Connection|disconnected|network",
    FailureKind.MODEL: r"model\b.*(does not exist|not found|not supported)|status 404",
}
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_RESET = re.compile(rf"try again at (?:({'|'.join(_MONTHS)}) (\d+)\w*, (\d{{4}}) )?(1?\d):([0-5]\d) ([AP])M", re.I)
_UNATTENDED_SETTINGS = (
    "approval_policy=never",
    "allow_login_shell=false",  # a login profile can replace PATH, and lose the venv
    'shell_environment_policy.exclude=["CODEX_API_KEY"]',
    "features.unbounded_connection_retries=false",
    "features.sleep_tool=false",
)


def classify(message: str) -> Failure:
    kinds = (kind for kind, pattern in _FAILURE_PATTERNS.items() if re.search(pattern, message, re.IGNORECASE))
    return Failure(kind=next(kinds, FailureKind.OTHER), message=message, retry_at=reset_time(message, time.time()))


def reset_time(message: str, now: float) -> float | None:
    """When a rate limit resets. codex prints local time without seconds, so round up to the minute's end."""
    if delay := re.search(r"try again in (\d+(?:\.\d+)?)s", message):
        return now + float(delay[1])
    if not (found := _RESET.search(message)):
        return None
    month, day, year, hour, minute, am_pm = found.groups()
    hours = int(hour) % 12
    if am_pm.upper() == "P":
        hours += 12
    if not month:
        return next_time_of_day(hours * 60 + int(minute), now - 300) + 60
    date = int(year), _MONTHS.index(month.title()) + 1, int(day)
    return datetime(*date, hours, int(minute)).timestamp() + 60


class CodexReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._network_waits = 0

    def event(self, event: Json) -> Iterator[Chunk]:
        match event["type"]:
            case "item.started" | "item.completed" as stage:
                yield from self._item(event["item"], started=stage == "item.started")
            case "error":  # the call goes on; a fatal error is repeated in turn.failed
                self.retrying = classify(event["message"])
                if "waiting for network" in event["message"]:
                    self._network_waits += 1
                if self._network_waits > 1:
                    self.give_up(self.retrying)
            case "turn.failed":
                self.finished = True
                self.failure = classify(event["error"]["message"])
            case "turn.completed":
                self.finished = True
                usage = event["usage"]
                read = int(usage.get("cached_input_tokens", 0))
                written = int(usage.get("cache_write_input_tokens", 0))
                fresh = int(usage["input_tokens"]) - read - written
                self.usage = Usage(
                    input=fresh, output=int(usage["output_tokens"]), cache_read=read, cache_write=written
                )
                yield self.usage

    def _item(self, item: Json, started: bool) -> Iterator[Chunk]:
        if item["type"] != "error":
            self.retrying = None
            self._network_waits = 0
        match item["type"], started:
            case "agent_message", False:
                self.answer = str(item["text"])
                yield Text(self.answer)
            case "command_execution", True:
                yield ToolCall("shell", re.sub(r"^\S*sh -l?c ", "", item["command"]))
            case "file_change", True:
                yield ToolCall("edit", ", ".join(change["path"] for change in item["changes"]))
            case (("mcp_tool_call" | "collab_tool_call" | "web_search") as kind, True):
                yield ToolCall(str(item.get("tool", kind)), str(item.get("query", "")))

    def classify_exit(self, code: int | None, stderr: str) -> Failure | None:
        if "input_too_large" in stderr:
            return Failure(FailureKind.CONTEXT, "the prompt is longer than codex accepts")
        return super().classify_exit(code, stderr)


class Codex(CliEngine):
    name = "codex"
    traits = Traits(
        reports_tokens=True,
        reads_only=True,
        sets_effort=True,
        install="npm install -g @openai/codex",
        login="codex login",
        billed_keys=("CODEX_API_KEY",),
        skills_dirs=(".agents/skills", ".codex/skills", "~/.agents/skills", "~/.codex/skills"),
        agents_dirs=(".codex/agents", "~/.codex/agents"),
        variables=("CODEX_*", "OPENAI_*"),
        priced_as="gpt-6.3-astra",
    )

    def flags(self, options: ExecuteOptions) -> list[str]:
        flags = ["-m", options.model] if options.model else []
        if options.executor:
            flags += ["-c", f"agents.default_subagent_model={json.dumps(options.executor)}"]
        if self.settings.effort:
            flags += ["-c", f"model_reasoning_effort={self.settings.effort}"]
        if options.mode == "interactive":
            return ["--no-daemon", *flags, "--", options.opening]
        # codex's sandbox cannot start inside vralphy's, which then enforces the mode.
        if options.mode == "read" and not options.wrapper and self.traits.reads_only:
            flags += ["-s", "read-only"]
        else:
            flags += ["--dangerously-bypass-approvals-and-sandbox"]
        if options.web:
            flags += ["-c", 'web_search="live"']
        settings = [word for setting in _UNATTENDED_SETTINGS for word in ("-c", setting)]
        return ["exec", "--json", *flags, *settings, *self.settings.args, "-"]

    def reader(self, prompt: str, options: ExecuteOptions) -> Reader:
        return CodexReader()

    def state(self, env: Mapping[str, str]) -> State:
        return State.in_folder(
            Path(env.get("CODEX_HOME", Path.home() / ".codex")),
            settings={"config.toml": "", "AGENTS.md": ""},
            protected="AGENTS.override.md hooks.json agents prompts rules skills",
            history="sessions archived_sessions history.jsonl memories worktrees",
        )

    def has_stored_key(self, env: Mapping[str, str]) -> bool:
        login = read_settings(self.state(env).folders[0] / "auth.json")
        return bool(re.search(r'"OPENAI_API_KEY"\s*:\s*"[^"]', login)) and '"refresh_token"' not in login

    async def logged_in(self, env: Mapping[str, str]) -> bool | None:
        # `login status` sees stored logins only.
        return bool(env.get("CODEX_API_KEY")) or (await self.probe(env, "login", "status"))[0]

    async def prepare_unconfined(self, env: Mapping[str, str]) -> None:
        """Test codex's own sandbox. Without user namespaces it fails every command, yet codex reports success."""
        works, _ = await self.probe(env, "sandbox", "--", "/bin/sh", "-c", ":")
        self.traits = replace(self.traits, reads_only=works)
