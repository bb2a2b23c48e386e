"""The adapters for agents that speak the Agent Client Protocol (ACP).

The behaviour that they rely on was observed in gemini 0.72.0, copilot 1.0.102 and qwen 0.24.4.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from vralphy.engines.access import State
from vralphy.engines.acp import messages
from vralphy.engines.acp.client import AcpReader
from vralphy.engines.acp.failures import classify
from vralphy.engines.adapter import Adapter, Traits
from vralphy.engines.base import FILES, CliEngine, Reader
from vralphy.engines.command import Configured
from vralphy.engines.protocol import ExecuteOptions, Failure, FailureKind
from vralphy.errors import Stop
from vralphy.sandbox.caches import expand_all
from vralphy.sandbox.rules import Access
from vralphy.settings.config import EngineConfig
from vralphy.text import one_line

Tools = Mapping[str, tuple[str, ...]]
_NO_COST = "{} reports no cost and no quota, so the report will go by its tokens"
_QWEN_KEYS = "OPENAI_API_KEY", "DASHSCOPE_API_KEY", "OPENROUTER_API_KEY"
# By program: the other name under which a known agent keeps its state in the home folder.
_STATE_FOLDERS = {"cursor-agent": "cursor", "kiro-cli": "kiro", "auggie": "augment", "droid": "factory"}
_STATE_FOLDERS |= {"kimi": "kimi-code"}
_STATE_FOLDERS |= {name: name.removesuffix("-acp") for name in ("goose", "kilo", "cline", "vibe-acp", "amp-acp")}


class AcpEngine(CliEngine):
    reader_type = AcpReader
    tools: ClassVar[Tools] = {}  # the agent's own tool names for "bash", "edit" and "web"

    def stdin(self, prompt: str) -> None:
        return None

    def reader(self, prompt: str, options: ExecuteOptions) -> Reader:
        return self.reader_type(prompt, options)

    def withheld(self, options: ExecuteOptions) -> list[str]:
        """The tools to take away from the agent for this call.

        Refusing permission would not make a call read-only: it ends the turn, and some tools never ask.
        """
        kinds: set[str] = set()
        if options.mode == "read":
            kinds = {"bash", "edit"} if options.web else {"bash", "edit", "web"}
        return [tool for kind in sorted(kinds | options.denied) for tool in self.tools[kind]]

    async def open_session(self, env: Mapping[str, str]) -> Failure | None:
        """Start the agent and open a session, without any model call. Returns the failure, if there is one."""
        async with self.execute("", ExecuteOptions(cwd=Path.cwd(), env=env, timeout=90)) as chunks:
            failures = [chunk async for chunk in chunks if isinstance(chunk, Failure)]
        return failures[0] if failures else None

    async def logged_in(self, env: Mapping[str, str]) -> bool | None:
        if not (failure := await self.open_session(env)):
            return True
        return False if failure.kind == FailureKind.AUTH else None


def _model(options: ExecuteOptions) -> list[str]:
    return [f"--model={options.model}"] if options.model else []


class _GeminiReader(AcpReader):
    hides_limits = False
    may_authenticate = False  # gemini would write the chosen login method into the user's settings

    def thought(self, text: str) -> None:
        if retry := re.match(r"\[Retry \d+/\d+\] (.*)", text):
            failure = classify(retry[1][:1000])
            if failure.kind == FailureKind.OTHER:
                failure = Failure(FailureKind.SERVER, failure.message)
            self.start_over(failure)


def _rule(tools: str | list[str], decision: str, priority: int) -> str:
    return f'[[rule]]\ntoolName = {json.dumps(tools)}\ndecision = "{decision}"\npriority = {priority}\n'


class Gemini(AcpEngine):
    name = "gemini"
    reader_type = _GeminiReader
    tools: ClassVar[Tools] = {
        "bash": ("run_shell_command",),
        "edit": ("write_file", "replace"),
        "web": ("web_fetch", "google_web_search"),
    }
    traits = Traits(
        reports_tokens=True,
        reads_only=True,
        denies_tools=True,
        install="npm install -g @google/gemini-cli",
        login="gemini",
        skills_dirs=(".gemini/skills", ".agents/skills", "~/.gemini/skills", "~/.agents/skills"),
        agents_dirs=(".gemini/agents", "~/.gemini/agents"),
        billed_keys=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        variables=("GEMINI_*", "GOOGLE_API_KEY", "GOOGLE_GENAI_*"),
        priced_as="gemini-2.5-pro",
        caveat=_NO_COST.format("gemini") + ", without those of subagents and of calls that fail",
    )

    def flags(self, options: ExecuteOptions) -> list[str]:
        if options.mode == "interactive":
            return [*_model(options), f"--prompt-interactive={options.opening}"]
        # In a folder that it does not trust, gemini drops yolo, the project's skills and GEMINI.md.
        flags = ["--acp", "--skip-trust", "--approval-mode", "default" if options.mode == "read" else "yolo"]
        if self.withheld(options):
            flags += ["--policy", f"{FILES}/policy.toml"]
        return [*flags, *_model(options), *self.settings.args]

    def files(self, prompt: str, options: ExecuteOptions) -> dict[str, str]:
        withheld = self.withheld(options)
        rules = [_rule(withheld, "deny", 999)]
        if options.mode == "read":
            reading = ["read_file", "read_many_files", "list_directory", "glob", "grep_search", *self.tools["web"]]
            rules = [_rule("*", "deny", 998), _rule([tool for tool in reading if tool not in withheld], "allow", 999)]
        return {"policy.toml": "\n".join(rules)} if withheld else {}

    def state(self, env: Mapping[str, str]) -> State:
        return State.in_folder(
            Path(env.get("GEMINI_CLI_HOME") or Path.home(), ".gemini"),
            settings={"settings.json": "{}\n", "GEMINI.md": ""},
            protected=".env trustedFolders.json agents commands extensions policies skills",
            history="tmp history",
        )

    def has_stored_key(self, env: Mapping[str, str]) -> bool:
        return bool(re.search("gemini-api-key|GEMINI_API_KEY=", self.state(env).text))


class _CopilotReader(AcpReader):
    """copilot sends its own notices and errors as the model's text, and then ends the turn as a success."""

    hides_limits = False
    _error = ""

    def say(self, text: str) -> None:
        if text.startswith("Info: ") and text.endswith("Retrying..."):
            self.start_over(Failure(FailureKind.SERVER, text.removeprefix("Info: ")))
        elif text and not re.match(r"Info: \S", text):
            self._error = text if re.match(r"Error: \S+ \S", text) else ""
            super().say(text)

    def end_turn(self, response: messages.Response) -> None:
        super().end_turn(response)
        if self._error:
            self.failure = classify(self._error.removeprefix("Error: ")[:4000])
            self.start_over(self.failure)


class Copilot(AcpEngine):
    name = "copilot"
    reader_type = _CopilotReader
    tools: ClassVar[Tools] = {
        "bash": ("bash", "read_bash", "stop_bash", "list_bash"),
        "edit": ("create", "edit", "apply_patch"),
        "web": ("web_fetch", "web_search"),
    }
    traits = Traits(
        reports_tokens=True,
        reads_only=True,
        denies_tools=True,
        sets_effort=True,
        install="npm install -g @github/copilot",
        login="copilot login",
        skills_dirs=(".github/skills", ".agents/skills", ".claude/skills", "~/.copilot/skills", "~/.agents/skills"),
        agents_dirs=(".github/agents", ".claude/agents", "~/.copilot/agents"),
        billed_keys=("COPILOT_PROVIDER_API_KEY",),
        variables=("COPILOT_*",),
        caveat=_NO_COST.format("copilot") + ", and no premium requests",
    )

    def flags(self, options: ExecuteOptions) -> list[str]:
        flags = _model(options)
        if self.settings.effort:
            flags += ["--reasoning-effort", self.settings.effort]
        if options.mode == "interactive":
            return [*flags, f"--interactive={options.opening}"]
        withheld = self.withheld(options)
        if options.mode == "read":
            reading = ("view", "grep", "rg", "glob", *self.tools["web"])
            flags += ["--available-tools", *(tool for tool in reading if tool not in withheld)]
        else:
            flags.append("--allow-all")
            if withheld:
                flags += ["--excluded-tools", *withheld]
        return [*flags, "--acp", "--no-ask-user", *self.settings.args]

    def state(self, env: Mapping[str, str]) -> State:
        return State.in_folder(
            Path(env.get("COPILOT_HOME") or Path.home() / ".copilot"),
            settings={"copilot-instructions.md": ""},
            protected="settings.json mcp-config.json permissions-config.json agents hooks instructions skills",
            history="session-state history-session-state",
        )

    def access(self, env: Mapping[str, str], model: str | None) -> Access:
        """Without a token or provider of its own, copilot may use the login of the `gh` CLI, so it gets that too."""
        access = super().access(env, model)
        if env.get("COPILOT_GITHUB_TOKEN") or env.get("COPILOT_PROVIDER_BASE_URL"):
            return access
        return replace(
            access,
            variables=(*access.variables, "GH_TOKEN", "GITHUB_TOKEN"),
            readable=(*access.readable, *expand_all("$XDG_CONFIG_HOME/gh $GH_CONFIG_DIR", env)),
        )


class _QwenReader(AcpReader):
    def idle_timeout(self) -> float:
        """qwen gives up a stalled request after 240 s, so a longer silence means that it is waiting to retry."""
        return min(super().idle_timeout(), 300 if self.awaits_the_model else math.inf)


class Qwen(AcpEngine):
    name = "qwen"
    reader_type = _QwenReader
    tools: ClassVar[Tools] = {
        "bash": ("run_shell_command", "monitor"),
        "edit": ("write_file", "edit", "notebook_edit"),
        "web": ("web_fetch", "web_search"),
    }
    traits = Traits(
        reports_tokens=True,
        reads_only=True,
        denies_tools=True,
        sets_effort=True,
        install="npm install -g @qwen-code/qwen-code (it needs Node 22)",
        login="qwen",
        skills_dirs=(".qwen/skills", ".agents/skills", "~/.qwen/skills", "~/.agents/skills"),
        agents_dirs=(".qwen/agents", "~/.qwen/agents"),
        billed_keys=_QWEN_KEYS,
        variables=("QWEN_*", "BAILIAN_*", *_QWEN_KEYS),
        caveat=_NO_COST.format("qwen"),
    )

    def flags(self, options: ExecuteOptions) -> list[str]:
        if options.mode == "interactive":
            return [*_model(options), f"--prompt-interactive={options.opening}"]
        is_reading = options.mode == "read"
        withheld = ["ask_user_question", *self.withheld(options)]
        if is_reading:
            withheld.append("agent")
        flags = ["--exclude-tools", ",".join(withheld), "--acp", "--approval-mode", "default" if is_reading else "yolo"]
        return [*flags, *_model(options), *self.settings.args]

    def environment(self, options: ExecuteOptions) -> dict[str, str]:
        defaults = {"QWEN_CODE_SYSTEM_DEFAULTS_PATH": f"{FILES}/defaults.json"} if options.mode != "interactive" else {}
        return defaults | super().environment(options)

    def files(self, prompt: str, options: ExecuteOptions) -> dict[str, str]:
        """vralphy's settings for qwen, given as defaults so that the user's own win.

        Without them, qwen makes two more requests after each answer, and does not report their tokens.
        """
        model: dict[str, object] = {"generationConfig": {"maxRetries": 0}}
        if self.settings.effort:
            model["reasoningEffort"] = self.settings.effort
        defaults: dict[str, object] = {
            "memory": dict.fromkeys(("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False),
            "ui": {"enableFollowupSuggestions": False},
            "model": model,
        }
        if options.env.get("OPENAI_API_KEY") and options.env.get("OPENAI_BASE_URL"):
            defaults["security"] = {"auth": {"selectedType": "openai"}}
        return {"defaults.json": json.dumps(defaults)}

    def state(self, env: Mapping[str, str]) -> State:
        return State.in_folder(
            Path(env.get("QWEN_HOME") or Path.home() / ".qwen"),
            settings={"settings.json": "{}\n", "QWEN.md": ""},
            protected=".env trustedFolders.json agents commands extensions skills",
            history="projects tmp",
        )

    def own_model(self, env: Mapping[str, str]) -> str | None:
        return env.get("OPENAI_MODEL") or super().own_model(env)


class OtherAgent(Configured, AcpEngine):
    """Any other ACP agent, which the user configures with `[engines.NAME] acp`."""

    def __init__(self, name: str, settings: EngineConfig, root: Path, same_program: Adapter | None) -> None:
        caveat = f"{name} may report no tokens or cost, and may write during a read-only call, which is then put back"
        self.traits = Traits(sets_effort=True, is_reporting_unknown=True, caveat=caveat)
        super().__init__(name, settings, root, same_program)

    def reader(self, prompt: str, options: ExecuteOptions) -> Reader:
        # What the arguments already pass is not set again in the session.
        model = "" if self.takes("{model}") else options.model or ""
        effort = "" if self.takes("{effort}") else self.settings.effort
        reader_type = getattr(self._same_program, "reader_type", AcpReader)
        return reader_type(prompt, options, model, effort)

    def state(self, env: Mapping[str, str]) -> State:
        """Only a known agent gets writable folders: a guess from a name such as `ssh` would open the user's own."""
        program = Path(self.command()).name
        names = {program, _STATE_FOLDERS[program]} if program in _STATE_FOLDERS else set()
        homes = (".", ".config/", ".local/share/", ".local/state/")
        candidates = [Path.home() / f"{home}{name}" for name in names for home in homes]
        folders = [path for path in candidates if path.is_dir()]
        return State(folders=tuple(folders)) if folders else super().state(env)

    async def logged_in(self, env: Mapping[str, str]) -> bool | None:
        """Never True, since some agents, such as opencode, open a session without a login."""
        failure = await self.open_session(env)
        if failure and failure.kind == FailureKind.START:
            raise Stop(f"it fails to start ({one_line(failure.message)})")
        return False if failure and failure.kind == FailureKind.AUTH else None

    async def warm_up(self, env: Mapping[str, str]) -> None:
        await self.open_session(env)  # a first start may create a database
