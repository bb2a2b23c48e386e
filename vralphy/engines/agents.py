"""Reading and writing agent definitions, in each engine's own file format."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vralphy.engines.adapter import Traits
from vralphy.errors import BadFile
from vralphy.files import read_text

TIERS = ("opus", "sonnet", "haiku")
# The tools that vralphy can deny, by claude's names.
_TOOL_KINDS = {"Bash": "bash", "Edit": "edit", "Write": "edit", "WebFetch": "web", "WebSearch": "web"}
TOOLS = ("Read", "Grep", "Glob", *_TOOL_KINDS, "Skill")
_KIND_DESCRIPTIONS = {"bash": "run shell commands", "edit": "edit files", "web": "use the web"}
# These engines' agent files take only their own names for tools. The names are in the order of TOOLS.
_OWN_NAMES = {
    "gemini": "read_file grep_search glob run_shell_command replace write_file "
    "web_fetch google_web_search activate_skill",
    "qwen": "read_file grep_search glob run_shell_command edit write_file web_fetch web_search skill",
}
_FROM_OWN_NAMES = {own: tool for names in _OWN_NAMES.values() for own, tool in zip(names.split(), TOOLS, strict=True)}
# These are copilot's names.
_FROM_OWN_NAMES |= {"read": "Read", "search": "Grep", "execute": "Bash", "shell": "Bash", "web": "WebFetch"}
_MAX_DEPTH = 30
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)?---[ \t]*(?:\n|\Z)", re.DOTALL)
# claude writes descriptions that are invalid YAML: unquoted, yet with colons, brackets or several lines.
_UNQUOTED_DESCRIPTION = re.compile(r"""(?m)^(description): +([^\s"'|>].*(?:\n(?![a-z][\w-]*:|$).*)*)$""")


@dataclass(frozen=True)
class Agent:
    name: str
    prompt: str = ""
    description: str = ""
    model: str = ""
    tools: tuple[str, ...] = ()  # empty allows every tool
    denied: frozenset[str] = frozenset()  # "bash", "edit" or "web"
    engine: str = ""  # the engine that `model` is meant for
    path: str = ""

    @property
    def introduction(self) -> str:
        """The agent's role and restrictions, as text to put before a prompt."""
        parts = [self.prompt.strip(), *(f"Do not {_KIND_DESCRIPTIONS[kind]}." for kind in sorted(self.denied))]
        text = "\n".join(filter(None, parts))
        return f"# Your role\n{text}\n\n" if text else ""


def estimate_tokens(text: str) -> int:
    return -(-len(text) // 4)  # four characters a token, rounded up


def front_matter(file: Path) -> tuple[dict[str, Any], str]:
    """The YAML block at the top of a Markdown file, and the text under it."""
    import yaml  # slow to import

    text = read_text(file)
    if not (found := _FRONT_MATTER.match(text)):
        raise BadFile(file, 1, "has no front matter between --- lines")
    head = _UNQUOTED_DESCRIPTION.sub(_quote_description, found[1] or "")
    try:
        values = yaml.load(head, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        line_in_head = getattr(getattr(error, "problem_mark", None), "line", 0)
        lines_before_head = text[: found.start(1)].count("\n")
        line = lines_before_head + line_in_head + 1
        raise BadFile(file, line, f"is not valid YAML: {getattr(error, 'problem', error)}") from None
    if not isinstance(values, dict):
        raise BadFile(file, 2, "expected `key: value` lines in the front matter")
    _refuse_deep(file, values)
    return values, text[found.end() :].strip()


def _quote_description(match: re.Match[str]) -> str:
    """Put a description on one quoted line. Blank lines follow it, so that line numbers in errors stay right."""
    key, description = match.groups()
    quoted = json.dumps(" ".join(description.split()))
    return f"{key}: {quoted}" + "\n" * description.count("\n")


def _refuse_deep(file: Path, values: dict[str, Any]) -> None:
    """YAML's aliases and TOML's dotted keys nest without limit, and such a value cannot be turned into text."""
    level: list[Any] = [values]
    for _ in range(_MAX_DEPTH):
        inner = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        level = [*{id(item): item for item in inner if isinstance(item, dict | list)}.values()]
    if level:
        raise BadFile(file, 1, f"is nested over {_MAX_DEPTH} deep")


def folders(root: Path, names: Iterable[str]) -> list[Path]:
    return [root / Path(name).expanduser() for name in names]


def suffix(engine: str) -> str:
    return ".toml" if engine == "codex" else ".md"


def files(root: Path, engine: str, traits: Traits) -> Iterator[Path]:
    for folder in folders(root, traits.agents_dirs):
        yield from sorted(folder.rglob(f"*{suffix(engine)}"))


def read(file: Path, engine: str) -> Agent:
    if file.suffix == ".toml":
        try:
            values = tomllib.loads(read_text(file))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise BadFile(file, None, f"is not valid TOML: {error}") from None
        prompt = str(values.get("developer_instructions", ""))
        _refuse_deep(file, values)
    else:
        values, prompt = front_matter(file)
    tools = _allowed_tools(values)
    model = str(values.get("model", "")).replace("inherit", "")
    name = str(values.get("name") or file.stem.removesuffix(".agent"))
    description = str(values.get("description", "")).strip()
    return Agent(
        name=name,
        prompt=prompt,
        description=description,
        model=model,
        tools=tools,
        denied=denied_by(tools),
        engine=engine,
        path=str(file),
    )


def _allowed_tools(values: dict[str, Any]) -> tuple[str, ...]:
    """The tools that an agent file allows, by claude's names. Empty allows every tool."""
    listed = values.get("tools")
    rules = values.get("permission")
    rules = rules if isinstance(rules, dict) else {}
    if isinstance(listed, dict):  # opencode's older form
        rules = {tool: "deny" for tool, used in listed.items() if used == "false"} | rules
        listed = None
    without_arguments = re.sub(r"\(.*?\)", "", str(listed or ""))
    tools = tuple(_FROM_OWN_NAMES.get(tool, tool) for tool in re.findall(r"[\w-]+", without_arguments))
    if tools[:1] in (("All",), ("all",)):
        tools = ()
    # An entry with arguments, such as Bash(rm:*), does not deny the whole tool.
    denials = re.sub(r"\(.*?\)", "(", str(values.get("disallowedTools", "")))
    if disallowed := re.findall(r"\w+(?![\w(])", denials):
        tools = tuple(tool for tool in tools or TOOLS if tool not in disallowed)
    if rules:
        tools = tuple(tool for tool in TOOLS if rules.get(_opencode_permission(tool), rules.get("*")) != "deny")
    return tools


def denied_by(tools: tuple[str, ...]) -> frozenset[str]:
    """The kinds of tool ("bash", "edit", "web") that a list of allowed tools leaves out."""
    granted = {kind for tool, kind in _TOOL_KINDS.items() if tool.lower() in map(str.lower, tools)}
    return frozenset(_KIND_DESCRIPTIONS.keys() - granted if tools else ())


def _opencode_permission(tool: str) -> str:
    return "edit" if tool == "Write" else tool.lower()


def find(root: Path, name: str, engines: Iterable[tuple[str, Traits]]) -> Agent | None:
    """Look up an agent by name or file name. Raises BadFile only if that agent's own file is broken."""
    for engine, traits in engines:
        for file in files(root, engine, traits):
            try:
                agent = read(file, engine)
                if name.lower() in (file.stem.lower(), agent.name.lower()):
                    return agent
            except BadFile:
                if file.stem.lower() == name.lower():
                    raise
    return None


def render(agent: Agent) -> str:
    """The text of the agent's file, in its engine's format."""
    head: dict[str, object] = {"name": agent.name, "description": agent.description}
    if agent.model:
        head["model"] = agent.model
    if agent.engine == "codex":
        import tomlkit  # slow to import

        return tomlkit.dumps(head | {"developer_instructions": tomlkit.string(f"{agent.prompt}\n", multiline=True)})
    import yaml

    if agent.engine == "opencode":  # opencode uses the file's name, and fails to start on a `tools` line
        del head["name"]
        head["mode"] = "all"
        if agent.tools:
            allowed = {_opencode_permission(tool): "allow" for tool in agent.tools}
            head["permission"] = {"*": "deny"} | allowed
    elif agent.tools and agent.engine in _OWN_NAMES:
        own = dict(zip(TOOLS, _OWN_NAMES[agent.engine].split(), strict=True))
        head["tools"] = [own[tool] for tool in agent.tools if tool in own]
    elif agent.tools:
        head["tools"] = ", ".join(agent.tools)
    return f"---\n{yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=10_000)}---\n\n{agent.prompt}\n"
