"""What a project's files say about it, found without an engine."""

import json
import re
import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from vralphy.errors import BadFile
from vralphy.files import read_text
from vralphy.project.layout import MANIFESTS, Project
from vralphy.repo import kinds
from vralphy.text import listing, one_line

_CI = re.compile(r"\.github/workflows/|\.gitlab-ci\.yml|\.circleci/|\.ci/|Jenkinsfile|\.travis\.yml")
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}


@dataclass(frozen=True)
class Stack:
    name: str
    setup: str = ""
    commands: dict[str, str] = field(default_factory=dict)
    scripts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Facts:
    files: list[str]
    stacks: list[Stack]

    @property
    def commands(self) -> dict[str, str]:
        """Each stack's commands, chained. Make counts only where nothing else runs tests."""
        stacks = [stack for stack in self.stacks if stack.name != "Make"]
        stacks = stacks if any("test" in stack.commands for stack in stacks) else self.stacks
        chains = {
            name: " && ".join(s.commands[name] for s in stacks if name in s.commands)
            for name in ("build", "lint", "test")
        }
        return {name: chain for name, chain in chains.items() if chain}

    @property
    def setup(self) -> str:
        return " && ".join(stack.setup for stack in self.stacks if stack.setup)

    @property
    def is_empty(self) -> bool:
        return not any(map(kinds.is_source, self.files))

    def folders(self) -> list[str]:
        sizes = Counter(path.partition("/")[0] for path in self.files if "/" in path)
        return [f"{name}/" for name, _ in sizes.most_common(12) if not name.startswith(".")]

    def describe(self) -> str:
        endings = Counter(Path(path).suffix for path in self.files if kinds.is_source(path))
        scripts = [f"{name} = {body}" for s in self.stacks for name, body in s.scripts.items()]
        rows = {
            "Languages and tools": ", ".join(stack.name for stack in self.stacks),
            "Source files": ", ".join(f"{n} {ending}" for ending, n in endings.most_common(6)),
            "Manifests": ", ".join(name for name in MANIFESTS if name in self.files),
            "Scripts": listing(scripts, 25),
            "CI files": listing(filter(_CI.match, self.files)),
            "Folders": listing(self.folders(), 12),
            "Likely set-up": self.setup,
            **{f"Likely {name} command": command for name, command in self.commands.items()},
        }
        return "\n".join(f"- {name}: {value}" for name, value in rows.items() if value)

    def guide(self) -> str:
        commands = {"set-up": self.setup, **self.commands}
        lines = [f"- {name.capitalize()}: `{text}`" for name, text in commands.items() if text]
        if "test" not in commands:
            lines.append("- Test: none yet. Give the command here, in backticks.")
        about = [f"- {stack.name}" for stack in self.stacks]
        about += [f"- Folders: {listing(self.folders(), 12)}"] if self.folders() else []
        sections = ["# Guide", "## Commands\n" + "\n".join(lines)]
        sections += ["## Project\n" + "\n".join(about)] if about else []
        return "\n\n".join(sections) + "\n"


def detect(project: Project) -> Facts:
    options = "-z", "--cached", "--others", "--exclude-standard"
    listed = project.git.paths("-C", str(project.root), "ls-files", *options)
    files = [path for path in listed if not kinds.in_dependency_folder(path)]
    root = project.root
    stacks = [_python(root, files), _node(root, project.git.top), *_compiled(root), _make(root)]
    return Facts(files, [stack for stack in stacks if stack])


def worktree_needs(project: Project, facts: Facts) -> dict[str, object]:
    """What [threads] should say. No command here installs into an environment outside the worktree."""
    root = project.root
    setup = ["git submodule update --init --recursive"] * (project.git.top / ".gitmodules").exists()
    copy = [file.name for file in sorted(root.glob(".env*")) if file.is_file() and kinds.has_secret_name(file.name)]
    for stack in facts.stacks:
        if stack.name.endswith("a venv"):
            copy.append(stack.commands["test"].partition("/")[0])
        if stack.setup and not stack.name.endswith("pip"):
            setup.append(stack.setup)
    return {key: value for key, value in (("setup", " && ".join(setup)), ("copy", copy)) if value}


def _read(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""


def _python(root: Path, files: list[str]) -> Stack | None:
    tests = [path for path in files if re.search(r"(^|/)(test\w*|\w+_test)\.py$", path)]
    names = ["pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini"]
    names += sorted(file.name for file in root.glob("*requirements*.txt"))
    manifests = {name: _read(root / name) for name in names if (root / name).is_file()}
    if not manifests and not tests:
        return None
    settings = "\n".join([*manifests, *manifests.values()])
    venv = next((name for name in (".venv", "venv", "env") if (root / name / "bin").is_dir()), "")
    python = "python" if shutil.which("python") else "python3"
    if (root / "uv.lock").exists():
        tool, python, setup = "uv", "uv run python", "uv sync"
    elif (root / "poetry.lock").exists() or "[tool.poetry" in settings:
        tool, python, setup = "poetry", "poetry run python", "poetry install"
    else:
        tool, python = ("a venv", f"{venv}/bin/python") if venv else ("pip", python)
        targets = [f"-r {name}" for name in manifests if name.endswith(".txt")]
        targets += ["-e ."] if manifests.keys() & {"pyproject.toml", "setup.py"} else []
        setup = f"{python} -m pip install {' '.join(targets)}" if targets else ""
    sample = "\n".join(_read(root / path) for path in tests[:20])
    plain_unittest = "unittest" in sample and not re.search(r"(?m)pytest|^def test", sample)
    commands = {"test": f"{python} -m pytest -q"}
    if plain_unittest and "pytest" not in settings:
        folder = tests[0].partition("/")[0] if "/" in tests[0] else ""
        loose = folder in ("test", "tests") and not (root / folder / "__init__.py").exists()
        commands["test"] = f"{python} -m unittest" + (f" discover -s {folder}" if loose else "")
    if "[tool.ruff" in settings or any(root.glob("*ruff.toml")):
        commands["lint"] = f"{python} -m ruff check ."
    return Stack(f"Python, with {tool}", setup, commands)


def _node(root: Path, top: Path) -> Stack | None:
    file = root / "package.json"
    if not file.is_file():
        return None
    try:
        package = json.loads(read_text(file))
        scripts = {name: str(body) for name, body in package.get("scripts", {}).items()}
    except (ValueError, AttributeError) as error:
        raise BadFile(file, getattr(error, "lineno", None), f"is not valid: {error}") from None
    # In a workspace the lock file is at the top.
    locked = (t for at in (root, top) for lock, t in _NODE_LOCKS.items() if (at / lock).exists())
    declared = re.match("npm|pnpm|yarn|bun", str(package.get("packageManager")))
    tool = declared[0] if declared else next(locked, "npm")
    commands = {
        name: f"{tool} test" if name == "test" and tool != "bun" else f"{tool} run {name}"
        for name in ("build", "lint", "test")
        if name in scripts and not re.search("no test specified|--fix|next lint", scripts[name])
        if not re.search(r"--watch(?!\w*=false)", scripts[name])
    }
    if "react-scripts" in scripts.get("test", "") and "test" in commands:
        commands["test"] = f"CI=true {commands['test']}"  # or it watches
    summary = {name: one_line(body, 80) for name, body in scripts.items()}
    return Stack(f"Node, with {tool}", f"{tool} install", commands, summary)


def _compiled(root: Path) -> list[Stack]:
    maven = "./mvnw" if (root / "mvnw").exists() else "mvn"
    gradle = "./gradlew" if (root / "gradlew").exists() else "gradle"
    go = {"build": "go build ./...", "lint": "go vet ./...", "test": "go test -v ./..."}
    stacks = {
        "go.mod": Stack("Go", commands=go),
        "Cargo.toml": Stack("Rust, with cargo", commands={"test": "cargo test"}),
        "pom.xml": Stack("Maven", commands={"test": f"{maven} -B test"}),
        "build.gradle*": Stack("Gradle", commands={"test": f"{gradle} test"}),
    }
    return [stack for manifest, stack in stacks.items() if any(root.glob(manifest))]


def _make(root: Path) -> Stack | None:
    targets = re.findall(r"(?m)^([\w-]+)\s*:(?!=)", _read(root / "Makefile"))
    roles = {"build": "build", "lint": "lint", "check": "test", "test": "test"}
    commands = {role: f"make {target}" for target, role in roles.items() if target in targets}
    return Stack("Make", "", commands, {t: f"make {t}" for t in targets}) if targets else None
