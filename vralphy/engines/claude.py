"""The adapter for Claude Code. The behaviour that it relies on was observed in version 2.1.358."""

import json
import os
import re
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vralphy.engines import claude_permission
from vralphy.engines.access import State
from vralphy.engines.adapter import Denial, Traits
from vralphy.engines.base import FILES, CliEngine, Json, Reader, main_argument
from vralphy.engines.protocol import (
    ERROR_KINDS,
    Chunk,
    ExecuteOptions,
    Failure,
    FailureKind,
    Quota,
    Text,
    ToolCall,
    Usage,
)
from vralphy.project.secrets import read_settings

_TERMINAL_REASONS = {"prompt_too_long": FailureKind.CONTEXT, "budget_exhausted": FailureKind.BUDGET}
_WEB_TOOLS = "WebFetch,WebSearch"
_READING_TOOLS = "Read,Grep,Glob"
_TOOLS = {"bash": "Bash", "edit": "Edit,Write,NotebookEdit", "web": _WEB_TOOLS}
_DEFAULT_RETRIES = 10


class ClaudeReader(Reader):
    def __init__(self, mode: str = "") -> None:
        """`mode` is the permission mode that the call cannot do without."""
        super().__init__()
        self._mode = mode
        self._is_in_wrong_mode = False
        self._error = ""
        self._resets_at: float | None = None
        self._counted_messages: set[str] = set()

    def event(self, event: Json) -> Iterator[Chunk]:
        match event["type"], event.get("subtype"):
            case "assistant", _:
                yield from self._assistant(event)
            case "result", _:
                yield from self._result(event)
            case "system", "init" if self._mode and event["permissionMode"] not in (self._mode, "bypassPermissions"):
                text = f"it starts in the permission mode {event['permissionMode']}, and not in {self._mode}"
                cause = "so edits would be denied; look for a policy such as disableBypassPermissionsMode"
                self._is_in_wrong_mode = True
                self.give_up(Failure(FailureKind.START, f"{text}, {cause}"))
            case "system", "api_retry":
                self._retry(event)
            case "rate_limit_event", _:
                info = event["rate_limit_info"]
                # Only `status` counts: in healthy runs the field about overage says "rejected" too.
                if info["status"] == "rejected":
                    self._resets_at = float(info["resetsAt"])
                windows = info.get("unifiedWindows", {}).values() or [info]
                fullest = max(windows, key=lambda window: window["utilization"])
                yield Quota(used=float(fullest["utilization"]), resets_at=float(fullest["resetsAt"]))

    def _assistant(self, event: Json) -> Iterator[Chunk]:
        message = event["message"]
        from_main_agent = not event.get("parent_tool_use_id")
        self.finished = False
        self.retrying = None
        if from_main_agent:
            self._error = str(event.get("error", ""))
        if event.get("error"):
            return
        for block in message["content"]:
            if block["type"] == "tool_use":
                yield ToolCall(str(block["name"]), main_argument(block["input"]))
            elif block["type"] == "text" and from_main_agent:
                self.answer = str(block["text"])
                yield Text(self.answer)
        # A running estimate until the result: usage is repeated on each block of a message.
        if message["id"] not in self._counted_messages:
            self._counted_messages.add(message["id"])
            names = "input", "output", "cache_read_input", "cache_creation_input"
            self.usage += Usage(*(int(message["usage"].get(f"{n}_tokens", 0)) for n in names))
            yield self.usage

    def _retry(self, event: Json) -> None:
        kind = ERROR_KINDS.get(event["error"], FailureKind.SERVER)
        delay = event["retry_delay_ms"] / 1000
        message = f"{event['error']} (HTTP {event.get('error_status') or 'no answer'})"
        is_long_wait = delay > 60
        retry_at = time.time() + delay if is_long_wait else None
        self.retrying = Failure(kind=kind, message=message, retry_at=retry_at)
        # One retry may refresh a token; a bad key would be retried for three minutes.
        allowed = 1 if kind == FailureKind.AUTH else _DEFAULT_RETRIES
        if event["attempt"] > allowed or is_long_wait:
            self.give_up(self.retrying)

    def _result(self, event: Json) -> Iterator[Chunk]:
        reason = str(event.get("terminal_reason"))
        self.finished = not reason.startswith("aborted")
        if not (event.get("is_error") or self._is_in_wrong_mode):  # `subtype` says "success" for API errors too
            self.answer = str(event.get("result") or self.answer)
            self.failure = None
        elif self.finished and not self.must_abort:
            fallback = FailureKind.OTHER if event.get("num_turns") else FailureKind.START
            kind = _TERMINAL_REASONS.get(reason) or ERROR_KINDS.get(self._error, fallback)
            message = str(event.get("result") or "; ".join(event.get("errors", [])))
            limited = kind == FailureKind.RATE_LIMIT
            self.failure = Failure(kind=kind, message=message, retry_at=self._resets_at if limited else None)
        for denial in event.get("permission_denials") or ():
            yield Denial(str(denial.get("tool_name")), main_argument(denial.get("tool_input") or {}))
        # `modelUsage` is cumulative, and unlike `usage` it includes subagents.
        models = event.get("modelUsage", {}).values()
        names = "input", "output", "cacheReadInput", "cacheCreationInput"
        tokens = [sum(int(model.get(f"{name}Tokens", 0)) for model in models) for name in names]
        self.usage = Usage(
            input=tokens[0],
            output=tokens[1],
            cache_read=tokens[2],
            cache_write=tokens[3],
            cost=float(event["total_cost_usd"]),
        )
        yield self.usage


def _split_option(name: str, args: Sequence[str]) -> tuple[str, list[str]]:
    """The last value of an option, and the other arguments."""
    value = ""
    others = []
    words = iter(args)
    for word in words:
        if word == name or word.startswith(f"{name}="):
            value = next(words, "") if word == name else word.partition("=")[2]
        else:
            others.append(word)
    return value, others


def _needs_hook(options: ExecuteOptions) -> bool:
    """Whether a hook must grant permissions, in place of bypass mode, which confines nothing and fails as root."""
    return options.mode == "write" and (options.confine or os.geteuid() == 0)


def _with_permission_hook(settings: Json, options: ExecuteOptions) -> str:
    """claude's settings as JSON, with vralphy's permission hook added.

    It takes a hook, since no rule can allow all MCP tools, or a file that claude finds sensitive, as in `.husky/`.
    """
    folders = [str(options.cwd), "/tmp", tempfile.gettempdir()] if options.confine else []
    command = shlex.join([sys.executable, "-I", claude_permission.__file__, *folders])
    hook = {"matcher": "^(mcp__.*|Edit|Write|NotebookEdit)$", "hooks": [{"type": "command", "command": command}]}
    hooks = settings.get("hooks", {})
    permission_hooks = [*hooks.get("PermissionRequest", []), hook]
    return json.dumps(settings | {"hooks": hooks | {"PermissionRequest": permission_hooks}})


def _account_file(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR", Path.home()), ".claude.json")


class Claude(CliEngine):
    name = "claude"
    stop_signal = signal.SIGINT  # the one signal after which claude still reports its cost
    traits = Traits(
        model="opus",
        executor="sonnet",
        reports_tokens=True,
        reports_cost=True,
        reports_quota=True,
        reads_only=True,
        install="npm install -g --allow-scripts=@anthropic-ai/claude-code @anthropic-ai/claude-code",
        login="claude auth login",
        billed_keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        denies_tools=True,
        sets_effort=True,
        skills_dirs=(".claude/skills", "~/.claude/skills"),
        agents_dirs=(".claude/agents", "~/.claude/agents"),
        variables=("ANTHROPIC_*", "CLAUDE_*"),
    )

    def flags(self, options: ExecuteOptions) -> list[str]:
        model = ["--model", options.model] if options.model else []
        if self.settings.effort:
            model += ["--effort", self.settings.effort]
        if options.mode == "interactive":
            return [*model, "--", options.opening]
        flags = ["-p", "--output-format", "stream-json", "--verbose", *model]
        if options.max_cost is not None:
            flags += ["--max-budget-usd", f"{max(options.max_cost, 0.0001):.4f}"]
        if options.denied:
            flags += ["--disallowedTools", ",".join(_TOOLS[kind] for kind in sorted(options.denied))]
        args = list(self.settings.args)
        if options.mode == "read":
            tools = f"{_READING_TOOLS},{_WEB_TOOLS}" if options.web else _READING_TOOLS
            mode = ["dontAsk", "--strict-mcp-config", "--tools", tools, "--allowedTools", tools]
        elif _needs_hook(options):
            tools = f"Bash,Skill,{_READING_TOOLS},{_WEB_TOOLS}"
            settings = _with_permission_hook({}, options)
            if self.files("", options):
                settings = f"{FILES}/settings.json"
                args = _split_option("--settings", args)[1]
            mode = ["acceptEdits", "--allowedTools", tools, "--settings", settings]
        else:
            mode = ["bypassPermissions"]
        return [*flags, "--permission-mode", *mode, *args]

    def files(self, prompt: str, options: ExecuteOptions) -> dict[str, str]:
        """The user's --settings with the permission hook added, since claude takes only the last --settings.

        Broken settings are passed on as they are, for claude to report.
        """
        given = _split_option("--settings", self.settings.args)[0].strip()
        with suppress(ValueError, TypeError, AttributeError):
            if given and _needs_hook(options):
                text = given if given.startswith("{") else read_settings(options.cwd / os.path.expanduser(given))
                return {"settings.json": _with_permission_hook(json.loads(text), options)}
        return {}

    def environment(self, options: ExecuteOptions) -> dict[str, str]:
        env = super().environment(options)
        if options.mode != "interactive":  # background tasks would edit files after the result
            env |= {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "CLAUDE_CODE_DISABLE_CRON": "1"}
        if options.executor:  # without FORCE the built-in subagents ignore the model
            env["CLAUDE_CODE_SUBAGENT_MODEL"] = options.executor
            env["CLAUDE_CODE_SUBAGENT_MODEL_FORCE"] = "1"
        return env

    def reader(self, prompt: str, options: ExecuteOptions) -> Reader:
        if options.mode != "write":
            return ClaudeReader()
        permission_mode, _ = _split_option("--permission-mode", self.flags(options))
        return ClaudeReader(permission_mode)

    def state(self, env: Mapping[str, str]) -> State:
        folder = Path(env.get("CLAUDE_CONFIG_DIR", Path.home() / ".claude"))
        state = State.in_folder(
            folder,
            settings={"settings.json": "{}\n", "CLAUDE.md": ""},
            protected="settings.local.json keybindings.json agents commands hooks output-styles plugins rules skills",
            history="projects history.jsonl file-history paste-cache plans todos",
        )
        return replace(state, readable=(_account_file(env),))

    def has_stored_key(self, env: Mapping[str, str]) -> bool:
        settings = self.state(env).text + read_settings(_account_file(env))
        return bool(re.search(r'"(primaryApiKey|apiKeyHelper|ANTHROPIC_API_KEY)"\s*:\s*"[^"]', settings))

    async def logged_in(self, env: Mapping[str, str]) -> bool | None:
        return (await self.probe(env, "auth", "status"))[0]
