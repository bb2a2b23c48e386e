"""Prompt templates: the packaged ones, and the project's own by the same names."""

import json
import re
import traceback
from collections.abc import Mapping
from pathlib import Path

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from vralphy.errors import BadFile
from vralphy.files import read_text
from vralphy.paths import PROMPTS

_PACKAGE = Path(__file__).parent.parent
# The templates are inside the package in a wheel, and beside it in a checkout.
PACKAGED = next(p for p in (_PACKAGE / "prompts", _PACKAGE.parent / "prompts") if p.is_dir())

_SHELL_STYLE = ("model", "executor", "engine", "skillsDir", "agentsDir")
# Defaults for the template variables that only some calls set.
DEFAULTS = {
    "is_gate_slow": False,
    "must_change": False,
    "record": (),
    "subject": "",
    "spec_diff": "",
    "test_command": "",
}
_COMMON = {
    *_SHELL_STYLE,
    *DEFAULTS,
    "guide",
    "gate",
    "plan_path",
    "spec_index",
    "root_guides",
    "beside_plan",
    "subjects",
}
_TASK = {"task", "specs"}
VARIABLES = {
    "build.md": _COMMON | _TASK,
    "fix.md": _COMMON | _TASK | {"failure"},
    "confirm.md": _COMMON | _TASK,
    "proof.md": _COMMON | _TASK | {"diff", "broken", "output", "is_partial"},
    "plan.md": _COMMON | {"error", "pass_number", "research_index"},
    "recover.md": _COMMON | _TASK | {"failure", "may_split"},
    "review.md": _COMMON | {"specs", "diff", "criteria", "run_diff"},
    "accept.md": _COMMON | {"spec", "criteria", "tasks_left", "has_browser", "time_limit"},
    "gate.md": _COMMON | {"facts", "options", "ci_steps", "problem"},
    "idea.md": _COMMON | {"description"},
    "reviewer.md": _COMMON | {"concern", "diff"},
    "reflect.md": _COMMON | {"events", "entries", "categories"},
    "research.md": _COMMON | {"question", "material", "minutes"},
    "spec.md": _COMMON | {"topic", "path", "description"},
    "session.md": _COMMON | {"request", "failure"},
    "judge.md": _COMMON | {"question", "material", "options"},
    "init.md": _COMMON | {"facts"},
}
_HEADER = re.compile(r"(?:\s*<!--.*?-->)*", re.DOTALL)
_DOLLAR = re.compile(r"(?s:\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\})|\$\{\{.*?\}\}|\$\{([^}\n]*)\}")


def _to_jinja(match: re.Match[str]) -> str:
    """Turn `${model}` and its like into Jinja variables. Any other `${...}` stays text, even `${#list}`."""
    if match[1] in _SHELL_STYLE:
        return f"{{{{ {match[1]} }}}}"
    if match[0].startswith("$") and re.search(r"\{[{#%]", match[0]):
        return f"{{{{ {json.dumps(match[0], ensure_ascii=False)} }}}}"
    return match[0]


def _source(file: Path) -> str:
    """A template file as Jinja source.

    HTML comments at the top are for people and linters. A Jinja comment replaces them, so that line numbers hold.
    """
    text = read_text(file)
    header = _HEADER.match(text)
    assert header
    blank_lines = "\n" * header[0].count("\n")
    body = _DOLLAR.sub(_to_jinja, text[header.end() :])
    return "{#" + blank_lines + "#}" + body


class Prompts:
    """The templates as they were when the run started. Raises BadFile on a mistake in an override."""

    def __init__(self, root: Path) -> None:
        overrides = {file.name: file for file in (root / PROMPTS).glob("*.md")}
        packaged = {file.name: file for file in PACKAGED.glob("*.md")}
        self._files = packaged | overrides | {f"packaged/{name}": file for name, file in packaged.items()}
        sources = {name: _source(file) for name, file in self._files.items()}
        for name in packaged:
            # Jinja drops a template's last newline, but an override that includes this one needs it.
            sources[f"packaged/{name}"] += "\n"
        self._jinja = ImmutableSandboxedEnvironment(
            loader=jinja2.FunctionLoader(lambda name: (sources[name], name, lambda: True) if name in sources else None),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        for name in sorted(overrides.keys() & VARIABLES.keys()):
            self._check(name, sources[name])

    def _check(self, name: str, source: str) -> None:
        try:
            tree = self._jinja.parse(source)
            unknown = jinja2.meta.find_undeclared_variables(tree) - VARIABLES[name]
            self._jinja.compile(tree)
        except jinja2.TemplateSyntaxError as error:
            raise BadFile(self._files[name], error.lineno, str(error.message)) from None
        except (RecursionError, MemoryError, SyntaxError):
            raise BadFile(self._files[name], None, "is nested too deeply") from None
        for node in tree.find_all(jinja2.nodes.Name):
            if node.name in unknown:
                known = ", ".join(sorted(VARIABLES[name]))
                problem = f"unknown name {node.name}; this prompt has {known}"
                raise BadFile(self._files[name], node.lineno, problem)

    def render(self, name: str, values: Mapping[str, object]) -> str:
        try:
            return self._jinja.get_template(name).render(values).strip() + "\n"
        except Exception as error:  # a template can raise anything: {{ 1 / 0 }}
            frames = traceback.extract_tb(error.__traceback__)
            places = [(f.filename, f.lineno) for f in frames if f.filename in self._files]
            file, line = places[-1] if places else (name, None)
            raise BadFile(self._files[file], line, f"{type(error).__name__}: {error}") from None
