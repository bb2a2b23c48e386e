"""Finding the places where a change may switch off a rule of a linter or a type checker."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from vralphy.repo import kinds
from vralphy.repo.git import Difference, Git

_SETTINGS_FILE = re.compile(
    r"(^|/)(\.?(ruff|clippy|ty|pyrefly)\.toml|\.flake8|\.?pylintrc|\.?mypy\.ini|pyrightconfig\.json"
    r"|\.(eslint|oxlint|stylelint)rc[.\w]*|eslint\.config\.\w+|\.(eslint|prettier)ignore|[tj]sconfig[.\w-]*\.json"
    r"|biome\.jsonc?|\.golangci\.\w+|staticcheck\.conf|\.rubocop[\w]*\.yml|phpstan[.\w-]*\.neon|detekt\.yml"
    r"|checkstyle\.xml|\.clang-tidy|\.shellcheckrc|\.pre-commit-config\.yaml)$"
)
_MANIFEST = re.compile(r"(^|/)(pyproject\.toml|Cargo\.toml|package\.json|setup\.cfg|tox\.ini|Makefile|[jJ]ustfile)$")
_RUNS_A_LINTER = re.compile(r"(?m)^.*\b(?:ruff|mypy|pyright|flake8|\w*lint|tsc|clippy|vet|biome|rubocop)\b.*")
_TOOL = re.compile(r"ruff|mypy|(based)?pyright|pylint|flake8|pycodestyle|pyrefly|ty|bandit")
_SUPPRESSION = re.compile(
    r"noqa\b|(?:type|pyright|ty|pyrefly): *ignore|mypy: *(?:ignore|disable|allow)|pylint: *(?:disable|skip)|nosec\b"
    r"|(?:es|ox|style)lint-disable|@ts-(?:ignore|nocheck|expect-error)|biome-ignore|nolint\b|lint:ignore|NOLINT"
    r"|#!?\[(?:allow|expect)\(|@Suppress|rubocop:disable|shellcheck disable|@phpstan-ignore|pragma warning disable"
)


def switched_off(git: Git, changes: Mapping[str, Difference]) -> list[str]:
    """Describe each new suppression comment, and each change to lint settings, be it looser or stricter."""
    paths = [path for path in changes if kinds.is_source(path) or _MANIFEST.search(path)]
    entries = [item for path in paths for item in (changes[path].old, changes[path].new)]
    texts = [data.decode("utf-8-sig", errors="replace") for data in git.read(entries)]
    found = [f"the settings in {path} change" for path in changes if _SETTINGS_FILE.search(path)]
    gained: dict[str, Counter[str]] = {}
    lost = Counter[str]()  # code that moves takes its comments along
    for path, old, new in zip(paths, texts[::2], texts[1::2], strict=True):
        if not _MANIFEST.search(path):
            before = Counter(_SUPPRESSION.findall(old))
            after = Counter(_SUPPRESSION.findall(new))
            gained[path] = after - before
            lost += before - after
        elif old and _lint_settings(path, old) != _lint_settings(path, new):
            found.append(f"the lint or type settings in {path} change")
    added = sum(gained.values(), Counter[str]()) - lost
    return found + [f"{path} gains `{mark}`" for path, marks in gained.items() for mark in marks if mark in added]


def _lint_settings(path: str, text: str) -> object:
    """The parts of a manifest that configure or run a linter, in a form that can be compared."""
    if path.endswith("file"):  # a Makefile or a justfile
        return [line.split() for line in _RUNS_A_LINTER.findall(text)]
    with suppress(ValueError, AttributeError, RecursionError):
        if path.endswith(".toml"):
            data = tomllib.loads(text)
            tools = {name: table for name, table in data.get("tool", {}).items() if _TOOL.fullmatch(name)}
            return tools, data.get("lints"), data.get("workspace", {}).get("lints")
        if path.endswith(".json"):
            data = json.loads(text)
            scripts = {name: line for name, line in data.get("scripts", {}).items() if re.search("lint|type|tsc", name)}
            return scripts, [data.get(key) for key in ("eslintConfig", "eslintIgnore", "xo", "standard")]
    sections = re.findall(r"(?ms)^\[(\w+)([^\]]*\].*?)(?=^\[|\Z)", text)
    return [(name, body.split()) for name, body in sections if _TOOL.fullmatch(name)]
