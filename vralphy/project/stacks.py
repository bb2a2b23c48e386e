"""The commands that each language of a project usually has, and those of its Makefile or justfile."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vralphy.project.coverage import missed
from vralphy.project.manifests import Manifests, is_member, is_under, join, table
from vralphy.project.scripts import Scripts

_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_SCRIPT_NAMES = {
    "build": ("build", "build:all"),
    "lint": ("lint", "lint:all"),
    "types": "typecheck typecheck:all type-check check-types check:types types:check test:types types tsc mypy".split(),
    "test": ("test", "tests", "test:run", "test:ci", "test:all", "test-all"),
}
_UNFIT = re.compile(r"no test specified|--fix(?![\w-])|--write|next lint|--watch(?!\w*=false)")
_TEST_PART = re.compile(r"tests?[:_-](?!.*(watch|cov|ui\b|debug|update|types))")
# Manifest, name, the files without which there is nothing to run, and the test command.
_OTHERS = (
    (r"pom\.xml", "Maven", "", "mvn -B test"),
    (r"(build|settings)\.gradle(\.kts)?", "Gradle", "", "gradle test"),
    (r"mix\.exs", "Elixir", r"_test\.exs$", "mix test"),
    ("Gemfile", "Ruby", r"_spec\.rb$", "bundle exec rspec"),
    ("Gemfile", "Ruby", r"_test\.rb$", "bundle exec rake test"),
    (r"composer\.json", "PHP", r"Test\.php$", "vendor/bin/phpunit"),
    (r"[^/]+\.slnx?", ".NET", r"Tests?\.cs$", "dotnet test"),
)


@dataclass(frozen=True)
class Stack:
    name: str
    folder: str
    commands: dict[str, str]  # by role: build, lint, types, test
    setup: str = ""
    parts: list[str] = field(default_factory=list)  # several test scripts, where none is the main one
    workspace: str = ""  # the folder of the Node workspace that it is a member of
    venv: str = ""
    installs_outside: bool = False

    def from_root(self, command: str) -> str:
        return command if self.folder == "." else f"(cd {shlex.quote(self.folder)} && {command})"


def is_fit(scripts: Scripts, command: str, folder: str = ".") -> bool:
    """Whether a command ends by itself and rewrites no source."""
    trace = scripts.trace(command, folder)
    texts = [step.text for step in trace.steps] + [scripts.bodies[s] for s in trace.scripts if s.tool == "package.json"]
    return not any(map(_UNFIT.search, texts))


def _from_scripts(scripts: Scripts, folder: str, calls: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """The command for each role, given how each script is called, and the test's parts if it has no script."""
    commands = {}
    for role, names in _SCRIPT_NAMES.items():
        if fit := [calls[name] for name in names if name in calls and is_fit(scripts, calls[name], folder)]:
            commands[role] = fit[0]
    if "test" in commands:
        return commands, []
    parts = [call for name, call in calls.items() if _TEST_PART.match(name) and is_fit(scripts, call, folder)]
    steps = scripts.trace(calls.get("test", ""), folder).steps
    if watch := re.search(r"--watch\w*", " ".join(step.text for step in steps)):
        parts.insert(0, f"{calls['test']}{' --' * calls['test'].startswith('npm')} {watch[0]}=false")
        return commands | {"test": parts[0]}, parts
    return commands | ({"test": " && ".join(parts)} if parts else {}), parts if len(parts) > 1 else []


def task_runners(scripts: Scripts) -> Iterator[Stack]:
    for tool in ("just", "make"):
        if calls := {name: f"{tool} {name}" for name in scripts.of(".", tool)}:
            commands, parts = _from_scripts(scripts, ".", calls)
            if "check" in calls and (parts or "test" not in commands):
                commands, parts = commands | {"test": calls["check"]}, []
            yield Stack(tool.capitalize(), ".", commands, parts=parts)


def node(scripts: Scripts, top: Path) -> Iterator[Stack]:
    manifests, owners = scripts.manifests, dict[str, tuple[str, str]]()
    for folder, package in scripts.packages.items():
        # In a workspace the lock file is at the top.
        places = manifests.root / folder, manifests.root, top
        locked = (tool for at in places for lock, tool in _NODE_LOCKS.items() if (at / lock).exists())
        usual = "pnpm" if manifests.has(folder, "pnpm-workspace.yaml") else next(locked, "npm")
        declared = re.match("npm|pnpm|yarn|bun", str(package.get("packageManager")))
        workspace, tool = owners.get(folder, ("", declared[0] if declared else usual))
        bodies, members = scripts.of(folder, "package.json"), scripts.members(folder)
        calls = {name: f"{tool} {'run ' * (name != 'test' or tool == 'bun')}{shlex.quote(name)}" for name in bodies}
        commands, parts = _from_scripts(scripts, folder, calls)
        if "react-scripts" in bodies.get("test", "") and "test" in commands:
            commands["test"] = f"CI=true {commands['test']}"  # or it watches
        for role, names in _SCRIPT_NAMES.items() if members else ():
            every = _in_every_member(tool, names[0], is_berry=manifests.has(folder, ".yarnrc.yml"))
            if not (scripts.trace(every, folder).scripts and is_fit(scripts, every, folder)):
                continue
            if role not in commands:
                commands[role] = every
            elif role == "test" and missed(scripts, commands[role], every, folder):
                is_part = not missed(scripts, every, commands[role], folder)
                commands[role] = every if is_part else f"{commands[role]} && {every}"
        if commands or members or folder == ".":
            yield Stack(
                f"Node, with {tool}", folder, commands, "" if workspace else f"{tool} install", parts, workspace
            )
        owners |= dict.fromkeys(members, (folder, tool))


def _in_every_member(tool: str, script: str, is_berry: bool) -> str:
    if tool == "pnpm":
        return f"pnpm -r --workspace-concurrency=1 run {script}"  # in parallel, it puts a prefix on each line
    if tool == "bun":
        return f"bun run --filter '*' {script}"
    if tool == "yarn" and is_berry:
        return f"yarn workspaces foreach -A --exclude . run {script}"
    return f"npm run {script} --workspaces --if-present"  # Yarn 1 fails where a member lacks the script


def compiled(manifests: Manifests) -> Iterator[Stack]:
    work = re.sub(r'//.*|.*=>.*|"', "", manifests.text(".", "go.work"))
    used = [join(".", word) for word in work.split() if not word.startswith(("..", "/"))]
    for folder in dict.fromkeys([*manifests.folders(r"go\.mod"), *(at for at in used if manifests.has(at, "go.mod"))]):
        go = "GOWORK=off go" if used and folder not in used else "go"
        if folder in (".", *used) or manifests.matching(r"\.go$", folder):
            commands = {"build": f"{go} build ./...", "lint": f"{go} vet ./...", "test": f"{go} test -v ./..."}
            yield Stack("Go", folder, commands)
    workspaces = dict[str, object]()  # each with what it excludes
    for folder in manifests.folders(r"Cargo\.toml"):
        cargo = manifests.data(folder, "Cargo.toml")
        if "workspace" in cargo:
            workspaces[folder] = table(cargo, "workspace").get("exclude")
            yield Stack("Rust, with cargo", folder, {"test": "cargo test --workspace"})
        elif not any(is_under(folder, [at]) and not is_member(folder, at, out) for at, out in workspaces.items()):
            yield Stack("Rust, with cargo", folder, {"test": "cargo test"})
    for manifest, name, tests, command in _OTHERS:
        folders = manifests.folders(manifest)
        for index, folder in enumerate(folders):
            if not is_under(folder, folders[:index]) and manifests.matching(tests, folder):
                program, arguments = command.split()[0], command.split()[1:]
                program = f"./{program}w" if manifests.has(folder, f"{program}w") else program
                yield Stack(name, folder, {"test": " ".join([program, *arguments])})
