"""How a Python project runs its tests, and what installs pytest for it."""

import re
import shlex
import shutil
from collections.abc import Iterator
from posixpath import dirname, relpath

from vralphy.discovery.manifests import Manifests, is_under, table
from vralphy.discovery.stacks import Stack

# `test_a.py`, `tests.py` or `a_test.py`, but not `testing.py` or `test_utils.py`.
PYTHON_TESTS = r"(^|/)(test(?!ing|_?utils?\.py)\w*|\w+_test)\.py$"
_SETTINGS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini")
_REQUIREMENTS = r"(tests?/)?[\w.-]*requirements[\w.-]*\.txt|requirements/[\w.-]+\.txt"


def python(manifests: Manifests, is_alone: bool) -> Iterator[Stack]:
    """One stack for each Python project. A test file belongs to the nearest manifest above it.

    Without any test file, a test command is guessed only if `is_alone`: no other language or task runner has one.
    """
    marked = manifests.folders("|".join([*_SETTINGS, r"[\w.-]*requirements[\w.-]*\.txt"]))
    folders = [".", *(folder for folder in marked if not re.search(r"^\.$|(^|/)(tests?|requirements)$", folder))]
    tests = dict[str, list[str]]()
    for path in manifests.matching(PYTHON_TESTS):
        folder = next(folder for folder in reversed(folders) if is_under(path, [folder]))
        tests.setdefault(folder, []).append(relpath(path, folder))
    for folder in folders:
        if folder in tests or (folder == "." and folder in marked):
            inner = [relpath(other, folder) for other in tests if other != folder and is_under(other, [folder])]
            stack = _stack(manifests, folder, tests.get(folder, []), inner)
            if folder not in tests and (tests or not is_alone):
                del stack.commands["test"]
            yield stack


def _stack(manifests: Manifests, folder: str, tests: list[str], inner: list[str]) -> Stack:
    """`tests` are the folder's own test files. `inner` are the Python projects below it, which pytest must skip."""
    lists = (relpath(path, folder) for path in manifests.matching(r"requirements.*\.txt$", folder))
    names = [*_SETTINGS, *sorted(name for name in lists if re.fullmatch(_REQUIREMENTS, name))]
    texts = {name: manifests.text(folder, name) for name in names if manifests.has(folder, name)}
    settings = "\n".join([*texts, *texts.values()])
    project = manifests.data(folder, "pyproject.toml")
    sample = "\n".join(manifests.text(folder, path) for path in tests[:20])
    runners = [" ".join(["-m pytest -q", *(f"--ignore={shlex.quote(other)}" for other in inner)])]
    if not re.search(r"(?m)pytest|^def test", sample) and "pytest" not in settings:
        if manifests.has(folder, "manage.py"):
            runners = ["manage.py test"]
        elif "unittest" in sample:
            runners = [
                f"-m unittest discover -s {shlex.quote(top)}" for top in _discovery_roots(manifests, folder, tests)
            ]
            runners = [text.removesuffix(" discover -s .") for text in runners]
    has_ruff = "[tool.ruff" in settings or any(manifests.has(folder, name) for name in ("ruff.toml", ".ruff.toml"))
    needed = []
    if "-m pytest" in runners[0] and tests:
        needed.append("pytest")
    if has_ruff:
        needed.append("ruff")
    extras, groups, lacking = _sources(project, texts, needed)
    venv = next((name for name in (".venv", "venv", "env") if manifests.has(folder, f"{name}/bin")), "")
    in_workspace = manifests.has(".", "uv.lock") and not any(name.endswith(".txt") for name in texts)
    if manifests.has(folder, "uv.lock") or in_workspace:
        flags = [f" --extra {name}" for name in extras] + [f" --group {name}" for name in groups if name != "dev"]
        if table(project, "tool", "uv", "workspace"):
            flags.append(" --all-packages")
        added = "".join(f" --with {name}" for name in lacking)
        tool = "uv"
        program = f"uv run{''.join(flags)}{added} python"
        setup = f"uv sync{''.join(flags)}"
        venv = ""
        if not manifests.has(folder, "uv.lock"):
            setup += " --inexact"  # otherwise uv removes the packages of the workspace's other members
    elif manifests.has(folder, "poetry.lock") or "[tool.poetry" in settings:
        optional = [name for name in groups if table(project, "tool", "poetry", "group", name).get("optional")]
        flags = [f" --extras {name}" for name in extras] + [f" --with {name}" for name in optional]
        if lacking:
            flags.append(f" && poetry run pip install {' '.join(lacking)}")
        tool = "poetry"
        program = "poetry run python"
        setup = f"poetry install{''.join(flags)}"
        venv = ""
    elif not venv and (managed := _installed_manager_command(manifests, folder, project)):
        return Stack(name=f"Python, with {managed.split()[0]}", folder=folder, commands={"test": managed})
    else:
        tool = "a venv" if venv else "pip"
        program = _interpreter(venv)
        targets = _pip_targets(project, texts, extras=extras, groups=groups) + lacking
        setup = f"{program} -m pip install {' '.join(targets)}" if targets else ""
    ruff_settings = settings + "".join(manifests.text(folder, name) for name in ("ruff.toml", ".ruff.toml"))
    no_fix = " --no-fix" if re.search(r"(?m)^fix *= *true", ruff_settings) else ""
    test = " && ".join(f"{program} {runner}" for runner in runners)
    commands = {"test": test}
    if has_ruff:
        commands["lint"] = f"{program} -m ruff check{no_fix} ."
    return Stack(
        name=f"Python, with {tool}",
        folder=folder,
        commands=commands,
        setup=setup,
        venv=venv,
        installs_outside=tool == "pip",
    )


def _interpreter(venv: str) -> str:
    if venv:
        return f"{venv}/bin/python"
    return "python" if shutil.which("python") else "python3"


def _pip_targets(
    project: dict[str, object], texts: dict[str, str], *, extras: list[str], groups: list[str]
) -> list[str]:
    """The arguments for `pip install`. Requirements for docs or production count only if they name pytest."""
    targets = []
    for name, text in texts.items():
        if name.endswith(".txt") and (not re.search("doc|prod", name) or "pytest" in text):
            targets.append(f"-r {name}")
    if "setup.py" in texts or project.keys() & {"project", "build-system"}:
        targets.append(f"-e '.[{','.join(extras)}]'" if extras else "-e .")
    return targets + [f"--group {name}" for name in groups]


def _discovery_roots(manifests: Manifests, folder: str, tests: list[str]) -> list[str]:
    """Where unittest must start, since it goes down only into packages."""
    roots = set()
    for test in tests:
        top = dirname(test)
        while top and manifests.has(folder, f"{top}/__init__.py"):
            top = dirname(top)
        roots.add(top or ".")
    return sorted(roots)


def _sources(project: object, texts: dict[str, str], needed: list[str]) -> tuple[list[str], list[str], list[str]]:
    """The extras and the dependency groups that install the needed packages, and the packages that nothing installs."""
    in_code = texts.get("setup.py", "").partition("extras_require")[2]
    in_ini = _section(texts.get("setup.cfg", ""), "options.extras_require")
    extras = dict(re.findall(r"""["']([\w-]+)["']\s*:\s*(\[[^]]*)""", in_code))
    extras |= dict(re.findall(r"(?m)^([\w-]+) *=(.*(?:\n[ \t].*)*)", in_ini))
    extras |= table(project, "project", "optional-dependencies")
    groups = table(project, "dependency-groups") | table(project, "tool", "poetry", "group")
    poetry = table(project, "tool", "poetry")
    always = [table(project, "project").get("dependencies"), table(project, "tool", "uv").get("dev-dependencies")]
    always += [poetry.get("dependencies"), poetry.get("dev-dependencies")]
    always += [text for name, text in texts.items() if name.endswith(".txt")]
    found: dict[str, list[str]] = {"extra": [], "group": [], "lacking": []}
    for package in needed:
        if package in str(always):
            continue
        sources = [("extra", name) for name in extras if package in str(extras[name])]
        sources += [("group", name) for name in groups if package in str(groups[name])]
        # The group "dev" is preferred, and then any source with "test" in its name.
        kind, name = min(
            sources,
            key=lambda source: (source != ("group", "dev"), "test" not in source[1]),
            default=("lacking", package),
        )
        if name not in found[kind]:
            found[kind].append(name)
    return found["extra"], found["group"], found["lacking"]


def _section(ini: str, name: str) -> str:
    return ini.partition(f"[{name}]")[2].partition("\n[")[0]


def _hatch_environments(manifests: Manifests, folder: str) -> dict[str, object]:
    project = manifests.data(folder, "pyproject.toml")
    own = manifests.data(folder, "hatch.toml")
    return table(project, "tool", "hatch", "envs") | table(own, "envs")


def _installed_manager_command(manifests: Manifests, folder: str, project: object) -> str:
    command = _manager_command(manifests, folder, project)
    is_installed = command and shutil.which(command.split()[0])
    return command if is_installed else ""


def _manager_command(manifests: Manifests, folder: str, project: object) -> str:
    """The test command of hatch, tox or nox, which make their own environments."""
    envs = _hatch_environments(manifests, folder)
    for env in sorted(envs, key=lambda env: env != "default"):
        scripts = ("test", "run") if env in ("test", "tests") else ("test",)
        for script in scripts:
            if script in table(envs, env, "scripts"):
                return f"hatch run {script}" if env == "default" else f"hatch run {env}:{script}"
    if "hatch-test" in envs:
        return "hatch test"
    has_tox = table(project, "tool", "tox") or manifests.has(folder, "tox.toml")
    if has_tox or "commands" in _section(manifests.text(folder, "tox.ini"), "testenv"):
        return "tox -e py"
    session = re.search(r"(?m)^def (tests?)\(", manifests.text(folder, "noxfile.py"))
    return f"nox -s {session[1]}" if session else ""
