"""Finding the gate's commands in the project's guide, whether in lists, tables or code blocks."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from vralphy.discovery.manifests import join
from vralphy.paths import CONFIG

MAX_LINES = 60
TEST_CURE = f"name the command that runs all tests with --test on `init` or `do`, or under [gate] in {CONFIG}"
ROLES = {
    "types": r"type[- ]?check\w*|types|mypy|pyright|tsc",
    "lint": r"lint\w*|ruff|flake8|eslint|clippy|vet",
    "test": r"tests?|testing|pytest|unittest|jest|vitest|mocha|rspec|nextest|^[tn]ox$",
    "build": r"build|compile",
}
# The start of a command: a known tool or a script's path, as in `npm test`, `CI=1 ./run` or `cd web && make`.
_PROGRAM = re.compile(
    r"(?:\w+=\S+ +)*(?:\(?cd \S+ && )?(?:\.{0,2}/\w\S*|\. \S+/activate|[\w.-]+/\S*bin/\S+|scripts?/\S+|python[\d.]*"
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
# Text that the reader is meant to fill in, such as `[your command]`, `<file>` or `path/to`.
_PLACEHOLDER = re.compile(r"^\[.*\]$|<[\w -]+>|\[[a-z]+ [a-z ]+\]|path/to|TODO|TBD|\s\.\.\.$")
# Nothing, a folder, a glob or a source file, as in "Tests: `tests/`".
_NO_COMMAND = re.compile(r"(?i)none|n/a|\S*(/|\*\S*|\.([cm]?[jt]sx?|go|rs|json|toml|ini|ya?ml|md))")
_WATCHES_OR_FIXES = re.compile(r"(?<!no-)watch\w*\b(?!=false)|(--|:)fix\b|--write\b|ruff format(?!.*--(check|diff))")
# As in `make test 2>&1 | tail`, which exits 0 whatever the tests do.
_HIDES_FAILURE = re.compile(
    r"( 2>&1)? *(?<!\|)\|&? *(tail|head|tee|e?grep|rg|cat|less|more|sed|awk)\b[^&]*?(?= *&&|\)?$)"
    r"| *(\|\||;) *(true|:|exit 0|echo\b[^&;)]*?)(?= *(&&|\)|$))"
)
_SHELLS = ("", "sh", "bash", "shell", "zsh", "console", "shell-session", "text")
# A label that names a role and nothing more, such as "Test", "Run all tests" or "Lint command".
_PLAIN_LABEL = re.compile(
    r"(run )?(all |the |unit )*(build|lint(er|ing)?|tests?|test suite|type[- ]?check|types)"
    r"( command)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Mention:
    """A command in the guide. Its label is the text that introduces it, such as "Test" in: - Test: `pytest`"""

    line: int
    command: str
    label: str

    @property
    def labelled(self) -> bool:
        """Whether the label plainly names a role, which makes the command more trusted."""
        return bool(_PLAIN_LABEL.fullmatch(self.label))

    @property
    def role(self) -> str | None:
        if not self.labelled and not _PROGRAM.match(self.command):
            return None
        if _PLACEHOLDER.search(self.command) or _NO_COMMAND.fullmatch(self.command):
            return None
        if not self.labelled and _UNSUITABLE.search(f"{self.label} {self.command}"):
            return None
        if _WATCHES_OR_FIXES.search(self.command):
            return None
        texts = (self.label,) if self.labelled else (self.command, self.label)
        for text in texts:
            roles = [role for role, pattern in ROLES.items() if re.search(rf"(?i)\b({pattern})\b", text)]
            if len(roles) > 1 and "&&" in text:  # a chain of commands with different roles
                return None
            if roles:
                return roles[0]
        return None


def _mentions(guide: str, root: Path | None) -> Iterator[Mention]:
    fenced = False
    context = ""  # the last heading or line of prose, which labels the next command in a code block
    folder = "."  # where a `cd` in the code block has led
    begun = ""  # the start of a command whose line ended in a backslash
    is_sample = False  # the code block is in another language than the shell's
    for number, raw in enumerate(guide.split("\n"), 1):
        line = begun + re.sub(r"^([-*+•–]|\d+[.)]|\$)\s+", "", raw.strip())
        begun = ""
        if line.startswith(("```", "~~~")):
            fenced = not fenced
            folder = "."
            is_sample = fenced and line.strip("`~ ").lower() not in _SHELLS
        elif fenced and is_sample:
            continue
        elif fenced and line.endswith("\\"):
            begun = line[:-1]
        elif fenced and root and (moved := re.fullmatch(r"cd (\S+)", line)):
            folder = next((at for at in (join(folder, moved[1]), moved[1]) if os.path.isdir(root / at)), ".")
        elif line.startswith("#") and "`" not in line:
            context = line
        elif fenced and line:
            command, _, comment = line.partition(" #")
            if folder != "." and not command.startswith("cd "):
                command = f"cd {folder} && {command}"
            yield Mention(line=number, command=command.strip(), label=_clean_label(comment or context))
            context = ""
        elif spans := re.findall(r"`([^`]+)`", line):
            yield from _in_backticks(line, number, spans)
        elif _PROGRAM.match(line):
            command, *rest = re.split(r"\s+[-–—#]\s+", line, maxsplit=1)
            yield Mention(line=number, command=command, label=_clean_label("".join(rest)))
        elif pair := re.fullmatch(r"\|?([^:|]+)[:|][*_]*\s*([^|]+?)[\s|]*", line):
            # The line is `label: command`, or a table row `| label | command |`.
            if _PROGRAM.match(pair[2]):
                yield Mention(line=number, command=pair[2], label=_clean_label(pair[1]))
        elif line:
            context = line


def _in_backticks(line: str, number: int, spans: list[str]) -> Iterator[Mention]:
    """The command among a line's code spans, and any that are listed after it, as in: Lint: `ruff` and `mypy`"""
    command = next((span for span in spans if _PROGRAM.match(span)), spans[0])
    before, _, after = line.partition(f"`{command}`")
    label = _clean_label(before) or _clean_label(after)
    # A warning after the command joins its label, so that `Mention.role` sees it.
    has_warning = re.search(r"(?i)watch|interactive|secret", after)
    yield Mention(line=number, command=command.strip(), label=f"{label} {after}" if has_warning else label)
    while more := re.match(r"(?:,|,? and|,? then) `([^`]+)`", after):
        if _PROGRAM.match(more[1]):
            yield Mention(line=number, command=more[1], label=label)
        after = after[more.end() :]


def _clean_label(label: str) -> str:
    return " ".join(re.sub(r"[*_#|:.–—]|(?<!\w)-", " ", label).split())


def mentions(guide: str, root: Path | None = None) -> dict[str, list[Mention]]:
    """The guide's commands, by role. With a `root`, names of folders and of plain files there are left out."""
    found = {role: list[Mention]() for role in ROLES}
    for mention in _mentions(guide, root):
        mention = replace(mention, command=_HIDES_FAILURE.sub("", mention.command))
        role = mention.role
        if role and not (root and _is_plain_path(root, mention)):
            found[role].append(mention)
    return found


def _is_plain_path(root: Path, mention: Mention) -> bool:
    """Whether the supposed command is only the name of a folder, or of a file that cannot be run."""
    path = os.path.join(root, mention.command)
    is_program = "/" not in mention.command and _PROGRAM.match(mention.command)
    return os.path.exists(path) and not is_program and (os.path.isdir(path) or not os.access(path, os.X_OK))


def preferred(found: list[Mention]) -> list[Mention]:
    return [mention for mention in found if mention.labelled] or found


def plainest(found: list[Mention]) -> str:
    """The command to which the others only add arguments, if there is one."""
    commands = [mention.command for mention in preferred(found)]
    shortest = min(commands, key=len, default="")
    return shortest if all(command.startswith(shortest) for command in commands) else ""


def either(commands: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(filter(None, commands)))
    return " or ".join(f"`{command}`" for command in distinct[:6])


def setup_in(guide: str) -> str:
    """The command of a line such as: - Set-up: `make bootstrap`"""
    labelled = (each for each in _mentions(guide, None) if re.fullmatch(r"(?i)set[- ]?up", each.label))
    commands = (each.command for each in labelled if not _PLACEHOLDER.search(each.command))
    return next((command for command in commands if not _NO_COMMAND.fullmatch(command)), "")
