"""The steps that a project's CI runs on a pull request, from its files for GitHub Actions and GitLab."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

from vralphy.discovery import roles
from vralphy.discovery.manifests import table
from vralphy.files import MAX_BYTES, normalise
from vralphy.text import one_line

FILES = re.compile(r"(^|/)(\.github/workflows/[^/]+\.ya?ml|\.gitlab-ci\.yml)$")
_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}", re.DOTALL)  # as in `${{ matrix.os }}`
_SHELL_BLOCK = re.compile(r"(?m)^\s*(if|for|while|case|function)\b|<<")
_OTHER_SYSTEM = re.compile(r"(?i)windows|macos")
# A GitHub condition that a green pull request does not meet, such as `github.ref == 'refs/heads/main'` or `failure()`.
_ONLY_AFTER_MERGE = re.compile(
    r"ref(_name)? *== |(?<!!)startsWith\(github\.ref,|event_name *(== *'(?!pull_request)|!= *'pull_request)|failure\("
)
# A GitLab rule that a merge request meets, such as `$CI_PIPELINE_SOURCE == "merge_request_event"`.
_IN_MERGE_REQUEST = re.compile(r"== *.merge_request|\$CI_MERGE_REQUEST_I+D *($|&)|^\$CI_COMMIT_BRANCH *($|!=)")
_CHECKING_ACTION = re.compile(
    r"(?i)lint|pre-commit|prek|ruff|clippy|staticcheck|black|mypy|pyright|biome|fmt|spell|typos"
)
# A matrix of versions names programs that this machine may lack.
_VERSION_KEY = re.compile(r"(?i)py(thon)?|node|go|rust|ruby|java|toolchain|tox(env)?|.*version")
# Where a version from the matrix only picks the interpreter, as in `uv run --python 3.12`, any Python 3 will do.
_PYTHON_FROM_MATRIX = re.compile(r"""(\bpython|--python[ =]["']?)\$\{\{\s*matrix\.py[\w-]*\s*\}\}""")
_COSMETIC = re.compile(r"(?i).*colou?r.*|PIP_.*|GITHUB_.*|CI")  # variables that are not copied into a command
_MAX_VARIANTS = 64
_SECRET = re.compile(r"secrets\.(?!GITHUB_TOKEN|CODECOV|COVERALLS)")
_MAY_PUBLISH = "it may deploy or publish"


@dataclass(frozen=True, kw_only=True)
class Step:
    job: str
    role: str  # setup, build, lint or test
    command: str  # to run from the project's root
    obstacle: str = ""  # why it cannot be run here


@dataclass(frozen=True, kw_only=True)
class _Script:
    """A GitHub step or a GitLab job as its file has it, before it is split into commands."""

    job: str
    name: str
    text: str
    folder: str
    env: Mapping[str, object]
    obstacle: str


def read_steps(top: Path, prefix: str, *, called_by: Callable[[str], str]) -> list[Step]:
    """For a project in a subfolder, only the steps that work in that folder.

    `called_by` gives the text of the project's scripts that a command names.
    """
    scripts = (*_github_scripts(top), *_gitlab_scripts(top))
    project = posixpath.normpath(prefix or ".")
    steps = (step for script in scripts for step in _steps_of(script, project, called_by))
    return list(dict.fromkeys(steps))


def _load(file: Path) -> dict[Any, Any]:
    """Parse a YAML file. An invalid one counts as empty, since reporting that is the CI's job."""
    import yaml  # slow to import

    class Loader(yaml.SafeLoader):
        """A loader that reads GitLab's own tags, such as !reference, as None."""

    Loader.add_multi_constructor("!", lambda *_: None)
    if not file.is_file() or file.stat().st_size > MAX_BYTES:
        return {}
    try:
        documents = list(yaml.load_all(normalise(file.read_text("utf-8", errors="replace")), Loader))
    except (yaml.YAMLError, RecursionError, ValueError):
        return {}
    return table(documents[-1]) if documents else {}


def _as_list(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def _words(value: object) -> str:
    """The text in a YAML value, two levels deep at most, since anchors can make a value contain itself."""
    items = value.values() if isinstance(value, dict) else _as_list(value)
    inner = (part for item in items for part in (item.values() if isinstance(item, dict) else _as_list(item)))
    return " ".join(str(part) for part in inner if not isinstance(part, dict | list))


def _github_scripts(top: Path) -> Iterator[_Script]:
    files = sorted((top / ".github/workflows").glob("*.y*ml"))
    workflows = {f"./{file.relative_to(top)}": _load(file) for file in files}
    names = [name for name, workflow in workflows.items() if _runs_on_pull_requests(workflow)]
    for name in names:  # the list grows by the workflows that these call
        for job_name, job in table(workflows[name], "jobs").items():
            job = table(job)
            if _is_for_merged_work(job):
                continue
            called = str(job.get("uses"))
            if called in workflows and called not in names:
                names.append(called)
            yield from _scripts_of_job(str(job_name), job, workflows[name])


def _runs_on_pull_requests(workflow: dict[Any, Any]) -> bool:
    events = workflow.get("on", workflow.get(True))  # YAML reads the key `on` as true
    if not isinstance(events, dict):
        events = dict.fromkeys(map(str, _as_list(events)))
    if "pull_request" in events or "merge_group" in events:
        return True
    push = table(events, "push")
    is_for_any_branch = "*" in _words(push.get("branches")) or not push.keys() & {"branches", "tags"}
    return "push" in events and is_for_any_branch


def _is_for_merged_work(item: dict[str, Any]) -> bool:
    """Whether the `if` of a job or a step keeps it from running on a pull request."""
    condition = _words(item.get("if"))
    if item.get("if") is False:
        return True
    # Of several alternatives, one that a pull request can meet is enough.
    return all(_ONLY_AFTER_MERGE.search(alternative) for alternative in condition.split("||"))


def _scripts_of_job(name: str, job: dict[str, Any], workflow: dict[Any, Any]) -> Iterator[_Script]:
    if _OTHER_SYSTEM.search(_words(job.get("runs-on"))):
        return
    defaults = table(workflow, "defaults", "run") | table(job, "defaults", "run")
    matrix = _matrix(table(job, "strategy", "matrix"))
    job_obstacle = _MAY_PUBLISH if job.get("environment") or roles.publishes(name) else ""
    for step in map(table, _as_list(job.get("steps"))):
        condition = _words(step.get("if"))
        is_for_other_system = _OTHER_SYSTEM.search(condition) and "!" not in condition
        if is_for_other_system or _is_for_merged_work(step) or step.get("continue-on-error") is True:
            continue
        env = table(workflow, "env") | table(job, "env") | table(step, "env")
        text = _PYTHON_FROM_MATRIX.sub(r"\g<1>3", _words(step.get("run")))
        action = _words(step.get("uses")).partition("@")[0]
        obstacle = job_obstacle
        if _SECRET.search(_words(step.get("with"))) and "checkout" not in action:
            job_obstacle = "it needs a secret"  # such an action logs in somewhere, and the later steps rely on that
        if action and _CHECKING_ACTION.search(action) and "setup" not in action:
            text = action
            obstacle = "it is an action, and no command"
        elif "secrets." in f"{text} {_words(env)}":
            obstacle = "it needs a secret"
        elif roles.publishes(_words(step.get("name"))):
            obstacle = _MAY_PUBLISH
        title = "lint" if action else _words(step.get("name"))
        folder = _words(step.get("working-directory") or defaults.get("working-directory")) or "."
        known = {f"env.{key}": _words(value) for key, value in env.items()}
        if not text:
            continue
        for values in _variants(matrix, f"{text} {folder}"):
            yield _Script(
                job=name,
                name=title,
                text=_filled(text, known | values),
                folder=_filled(folder, known | values),
                env=env,
                obstacle=obstacle,
            )


def _matrix(matrix: dict[str, Any]) -> dict[str, list[str]]:
    """The values of each key of a job's matrix, except for the keys that name versions."""
    values = {key: list(_as_list(items)) for key, items in matrix.items() if key not in ("include", "exclude")}
    for row in map(table, _as_list(matrix.get("include"))):
        for key, value in row.items():
            values.setdefault(key, []).append(value)
    return {
        f"matrix.{key}": list(dict.fromkeys(str(item) for item in items if isinstance(item, str | int)))
        for key, items in values.items()
        if not _VERSION_KEY.fullmatch(str(key))
    }


def _variants(matrix: dict[str, list[str]], text: str) -> Iterator[dict[str, str]]:
    used = [key for key in dict.fromkeys(_EXPRESSION.findall(text)) if matrix.get(key)]
    for values in islice(product(*(matrix[key] for key in used)), _MAX_VARIANTS):
        yield dict(zip(used, values, strict=True))


def _filled(text: str, values: Mapping[str, str]) -> str:
    return _EXPRESSION.sub(lambda found: values.get(found[1], found[0]), text)


def _gitlab_scripts(top: Path) -> Iterator[_Script]:
    pipeline = _load(top / ".gitlab-ci.yml")
    for included in _as_list(pipeline.get("include")):
        path = _words(table(included).get("local") if isinstance(included, dict) else included).lstrip("/")
        if path and ".." not in path:
            pipeline = _load(top / path) | pipeline
    defaults = {"before_script": pipeline.get("before_script")} | table(pipeline, "default")
    for name, own in pipeline.items():
        job = defaults | _with_parents(pipeline, table(own), depth=10)
        if str(name).startswith(".") or "script" not in job or not _runs_on_merge_requests(str(name), job):
            continue
        lines = (
            line for key in ("before_script", "script") for item in _as_list(job.get(key)) for line in _as_list(item)
        )
        yield _Script(
            job=str(name),
            name="",
            text="\n".join(line for line in lines if isinstance(line, str)),
            folder=".",
            env=table(pipeline, "variables") | table(job, "variables"),
            obstacle="it needs a secret" if job.keys() & {"secrets", "id_tokens"} else "",
        )


def _with_parents(pipeline: dict[Any, Any], job: dict[str, Any], *, depth: int) -> dict[str, Any]:
    """A GitLab job with the keys that it inherits through `extends`. `depth` ends a cycle."""
    parents = _as_list(job.get("extends"))[:3] if depth else []
    inherited: dict[str, Any] = {}
    for parent in parents:
        inherited |= _with_parents(pipeline, table(pipeline, _words(parent)), depth=depth - 1)
    return inherited | job


def _runs_on_merge_requests(name: str, job: dict[str, Any]) -> bool:
    if job.get("environment") or job.get("when") == "manual" or job.get("allow_failure") is True:
        return False
    if name == "pages" or roles.publishes(f"{name} {_words(job.get('stage'))}"):
        return False
    if "merge_request" in _words(job.get("except")):
        return False
    if only := _words(job.get("only")):
        return bool(re.search("merge_request|branches", only))
    for rule in map(table, _as_list(job.get("rules"))):  # the first that fits decides
        condition = _words(rule.get("if"))
        if not condition or _IN_MERGE_REQUEST.search(condition):
            return rule.get("when") not in ("never", "manual")
    return not job.get("rules")


def _steps_of(script: _Script, project: str, called_by: Callable[[str], str]) -> Iterator[Step]:
    """Make a step of each line that has a role. No step of a script with loops or conditions can be run here."""
    text = script.text.replace("\\\n", " ").strip()
    is_block = bool(_SHELL_BLOCK.search(text))
    lines = [line.strip() for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    folder = script.folder
    env = dict(script.env)
    for line in lines:
        if moved := re.fullmatch(r"cd (\S+)", line):
            folder = posixpath.join(folder, moved[1])
            continue
        if exported := re.fullmatch(r"export (\w+)=(\S*)", line):
            env[exported[1]] = exported[2].strip("'\"")
            continue
        inside = posixpath.relpath(posixpath.normpath(folder), project)
        role = roles.role_of(line)
        if not role and len(lines) == 1:
            role = _role_by_name(script.name)
        if not role and inside == ".":  # as for `npm run check`, whose name says nothing
            role = roles.role_of(called_by(line).replace("\n", " && "))
        if not role or inside.startswith("..") or folder.startswith("/"):
            continue
        obstacle = script.obstacle or roles.obstacle(line)
        if is_block or _needs_ci(f"{line} {folder}", env):
            obstacle = obstacle or "it depends on values that only the CI has"
        command = one_line(line, 100) if obstacle else _runnable(line, inside, env)
        yield Step(job=script.job, role=role, command=command, obstacle=obstacle)


def _role_by_name(name: str) -> str:
    """Guess a role from the step's name, as for `./ci/run.sh` in a step named "Run the tests"."""
    if roles.publishes(name) or re.search(r"(?i)install|set ?up|report|cache|config|prepare|environment", name):
        return ""
    if re.search(r"(?i)lint|format|static", name):
        return "lint"
    if re.search(r"(?i)\btests?\b", name):
        return "test"
    return ""


def _needs_ci(text: str, env: Mapping[str, object]) -> bool:
    """Whether a command uses an expression or a variable whose value only the CI knows."""
    named = set(re.findall(r"\$\{?([A-Za-z_]\w*)", text))
    return "${{" in text or bool(named - {"PWD", "HOME", "PATH", *_plain_variables(env)})


def _plain_variables(env: Mapping[str, object]) -> dict[str, str]:
    values = {
        str(name): str(value).lower() if isinstance(value, bool) else _words(value) for name, value in env.items()
    }
    return {
        name: value
        for name, value in values.items()
        if name.isidentifier() and "$" not in value and not _COSMETIC.fullmatch(name)
    }


def _runnable(line: str, folder: str, env: Mapping[str, object]) -> str:
    first = [f"cd {shlex.quote(folder)}"] if folder != "." else []
    if variables := _plain_variables(env):
        first.append("export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items()))
    command = " ".join(line.partition(" #")[0].split())
    return f"({' && '.join([*first, command])})" if first else command
