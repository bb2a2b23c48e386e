"""Finding the gate's commands in the project's guide, whether in lists, tables or code blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from vralphy.errors import BadFile
from vralphy.project.config import GATE_ORDER
from vralphy.project.layout import CONFIG, GUIDE

MAX_LINES = 60
_ROLES = {
    "types": r"type[- ]?check\w*|types|mypy|pyright|tsc",
    "lint": r"lint\w*|ruff|flake8|eslint|clippy|vet",
    "test": r"tests?|testing|pytest|unittest|jest|vitest|mocha|rspec",
    "build": r"build|compile",
}
_PROGRAM = re.compile(
    r"(?:\w+=\S+ +)*(?:cd \S+ && )?(?:\.{0,2}/\S+|[\w.-]+/\S*bin/\S+|scripts?/\S+|python[\d.]*"
    r"|pytest|uvx?|poetry|pdm|hatch|[tn]ox|ruff|mypy|pyright|flake8|np[mx]|pnpm|yarn|bunx?|deno"
    r"|node|tsc|eslint|jest|vitest|go|golangci-lint|cargo|mvn|gradle|make|just|(?:ba)?sh|dotnet"
    r"|bundle|rake|mix|composer|swift|ctest|cmake|zig)(?: |$)"
)
# Commands that cannot be a gate: they never exit, ask questions, rewrite files or need secrets.
_UNSUITABLE = re.compile(
    r"\b(?<!no-)(watch\w*(?!=false)|dev|serve\w*|start|interactive|e2e|end-to-end|playwright|cypress"
    r"|integration|smoke|fix|install|set-?up|deploy|publish|release|debug|bench\w*|docker|single"
    r"|one|specific|secrets?|never|not|don't|avoid)\b(?![/=])|[:-]ui\b",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"^\[.*\]$|<[\w -]+>|\[[a-z]+ [a-z ]+\]|path/to|TODO|TBD|\s\.\.\.$")
_PLAIN_LABEL = re.compile(
    r"(run )?(all |the |unit )*(build|lint(er|ing)?|tests?|test suite|type[- ]?check|types)"
    r"( command)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Mention:
    line: int
    command: str
    label: str

    @property
    def labelled(self) -> bool:
        return bool(_PLAIN_LABEL.fullmatch(self.label))

    @property
    def role(self) -> str | None:
        if not self.labelled and not _PROGRAM.match(self.command):
            return None
        if _PLACEHOLDER.search(self.command) or self.command.lower() in ("none", "n/a"):
            return None
        if not self.labelled and _UNSUITABLE.search(f"{self.label} {self.command}"):
            return None
        if re.search(r"(?<!no-)watch\w*\b(?!=false)|--fix\b", self.command):
            return None
        for text in (self.label,) if self.labelled else (self.command, self.label):
            roles = [role for role, pattern in _ROLES.items() if re.search(rf"(?i)\b({pattern})\b", text)]
            if roles:
                return roles[0] if len(roles) == 1 or "&&" not in text else None
        return None


def _mentions(guide: str) -> Iterator[_Mention]:
    fenced, context = False, ""
    for number, raw in enumerate(guide.split("\n"), 1):
        line = re.sub(r"^([-*+•–]|\d+[.)]|\$)\s+", "", raw.strip())
        if line.startswith(("```", "~~~")):
            fenced = not fenced
        elif line.startswith("#") and "`" not in line:
            context = line
        elif fenced and line:
            command, _, comment = line.partition(" #")
            yield _Mention(number, command.strip(), _clean_label(comment or context))
            context = ""
        elif spans := re.findall(r"`([^`]+)`", line):
            command = next((span for span in spans if _PROGRAM.match(span)), spans[0])
            before, _, after = line.partition(f"`{command}`")
            label = _clean_label(before) or _clean_label(after)
            warned = re.search(r"(?i)watch|interactive|secret", after)
            yield _Mention(number, command.strip(), f"{label} {after}" if warned else label)
        elif _PROGRAM.match(line):
            command, *rest = re.split(r"\s+[-–—#]\s+", line, maxsplit=1)
            yield _Mention(number, command, _clean_label("".join(rest)))
        elif pair := re.fullmatch(r"\|?([^:|]+)[:|][*_]*\s*([^|]+?)[\s|]*", line):
            if _PROGRAM.match(pair[2]):
                yield _Mention(number, pair[2], _clean_label(pair[1]))
        elif line:
            context = line


def _clean_label(label: str) -> str:
    return " ".join(re.sub(r"[*_#|:.–—]|(?<!\w)-", " ", label).split())


def commands_in(guide: str) -> dict[str, str]:
    """The build, lint and test commands. Raises BadFile if it is unclear which runs the tests."""
    by_role: dict[str | None, list[_Mention]] = {}
    for mention in _mentions(guide):
        by_role.setdefault(mention.role, []).append(mention)
    chosen = {}
    for role in _ROLES:
        mentions = by_role.get(role, [])
        mentions = [mention for mention in mentions if mention.labelled] or mentions
        commands = list(dict.fromkeys(mention.command for mention in mentions))
        shortest = min(commands, key=len, default="")
        if all(command.startswith(shortest) for command in commands):  # the others only add arguments
            chosen[role] = shortest
        elif role == "test":
            options = " or ".join(f"`{command}`" for command in commands[:4])
            hint = f'put the one that runs them all under [gate] in {CONFIG}, as test = "..."'
            raise BadFile(GUIDE, mentions[0].line, f"the tests could be {options}; {hint}")
    checks = filter(None, (chosen.get("lint"), chosen.get("types")))
    chosen["lint"] = " && ".join(dict.fromkeys(checks))
    return {name: chosen[name] for name in GATE_ORDER if chosen.get(name)}
