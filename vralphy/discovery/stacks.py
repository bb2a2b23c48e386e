"""The commands that each language of a project usually has, and those of its Makefile or justfile."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vralphy.discovery.manifests import Manifests, is_member, is_under, join, table
from vralphy.discovery.roles import is_unfit
from vralphy.discovery.scripts import Scripts

_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_SCRIPT_NAMES = {
    "build": ("build", "build:all"),
    "lint": ("lint", "lint:all"),
    "types": "typecheck typecheck:all type-check check-types check:types types:check test:types types tsc mypy".split(),
    "test": ("test", "tests", "test:run", "test:ci", "test:all", "test-all"),
}
# A script that runs a part of the tests, such as `test:unit`, but not `test:watch` or `test:e2e`.
_TEST_PART = re.compile(r"tests?[:_-](?!.*(watch|cov|e2e|ui\b|debug|update|types))")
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
    """One language or task runner in one folder of the project, with its usual commands."""

    name: str
    folder: str
    commands: dict[str, str]  # by role: build, lint, types, test
    setup: str = ""
    more_tests: list[str] = field(default_factory=list)  # commands that may run tests which the main one does not
    workspace: str = ""  # the folder of the Node workspace that it is a member of
    venv: str = ""
    installs_outside: bool = False  # its set-up would install into the user's own Python

    def from_root(self, command: str) -> str:
        return command if self.folder == "." else f"(cd {shlex.quote(self.folder)} && {command})"


def _from_scripts(bodies: dict[str, str], calls: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """The command for each role, from each script's text (`bodies`) and the command that runs it (`calls`).

    If there is no usable test script, also returns the commands that run parts of the tests, such as `test:unit`.
    """
    fit = {name: call for name, call in calls.items() if not is_unfit(bodies[name])}
    commands = {}
    for role, names in _SCRIPT_NAMES.items():
        if found := [fit[name] for name in names if name in fit]:
            commands[role] = found[0]
    if "test" in commands:
        return commands, []
    if watch := re.search(r"--watch\w*", bodies.get("test", "")):
        separator = " --" if calls["test"].startswith("npm") else ""
        commands["test"] = f"{calls['test']}{separator} {watch[0]}=false"
    return commands, [call for name, call in fit.items() if _TEST_PART.match(name)]


def task_runners(scripts: Scripts) -> Iterator[Stack]:
    for tool in ("just", "make"):
        if recipes := scripts.targets(tool):
            commands, parts = _from_scripts(recipes, {name: f"{tool} {name}" for name in recipes})
            if "check" in recipes and "test" not in commands:
                commands["test"] = f"{tool} check"
            yield Stack(name=tool.capitalize(), folder=".", commands=commands, more_tests=parts)


def node(scripts: Scripts, top: Path) -> Iterator[Stack]:
    owners: dict[str, tuple[str, str]] = {}  # for each member's folder, its workspace and the package manager there
    for folder in scripts.packages:
        workspace, tool = owners.get(folder) or ("", _package_manager(scripts, folder, top))
        bodies = scripts.of_package(folder)
        members = scripts.members(folder)
        calls = {name: f"{tool} run {shlex.quote(name)}" for name in bodies}
        if "test" in bodies and tool != "bun":  # `bun test` is Bun's own runner
            calls["test"] = f"{tool} test"
        commands, more_tests = _from_scripts(bodies, calls)
        if "react-scripts" in bodies.get("test", "") and "test" in commands:
            commands["test"] = f"CI=true {commands['test']}"  # otherwise it watches for changes and never ends
        for role, (name, *_) in _SCRIPT_NAMES.items():
            texts = [text for member in members if (text := scripts.of_package(member).get(name))]
            if not texts or any(map(is_unfit, texts)):
                continue
            every = _in_every_member(tool, name, is_berry=scripts.manifests.has(folder, ".yarnrc.yml"))
            commands.setdefault(role, every)
            if role == "test" and commands[role] != every:
                more_tests.append(every)
        if commands or members or more_tests or folder == ".":
            yield Stack(
                name=f"Node, with {tool}",
                folder=folder,
                commands=commands,
                setup="" if workspace else f"{tool} install",
                more_tests=[] if workspace else more_tests,
                workspace=workspace,
            )
        owners |= dict.fromkeys(members, (folder, tool))


def _package_manager(scripts: Scripts, folder: str, top: Path) -> str:
    manifests = scripts.manifests
    if declared := re.match("npm|pnpm|yarn|bun", str(scripts.packages[folder].get("packageManager"))):
        return declared[0]
    if manifests.has(folder, "pnpm-workspace.yaml"):
        return "pnpm"
    places = manifests.root / folder, manifests.root, top  # in a workspace the lock file is at the top
    return next((tool for place in places for lock, tool in _NODE_LOCKS.items() if (place / lock).exists()), "npm")


def _in_every_member(tool: str, script: str, is_berry: bool) -> str:
    if tool == "pnpm":
        return f"pnpm -r --workspace-concurrency=1 run {script}"  # in parallel, it puts a prefix on each line
    if tool == "bun":
        return f"bun run --filter '*' {script}"
    if tool == "yarn" and is_berry:
        return f"yarn workspaces foreach -A --exclude . run {script}"
    return f"npm run {script} --workspaces --if-present"  # Yarn 1 fails where a member lacks the script


def compiled(manifests: Manifests) -> Iterator[Stack]:
    """The stacks of every language but Python and Node."""
    work = re.sub(r'//.*|.*=>.*|"', "", manifests.text(".", "go.work"))
    used = [join(".", word) for word in work.split() if not word.startswith(("..", "/"))]
    for folder in dict.fromkeys([*manifests.folders(r"go\.mod"), *(at for at in used if manifests.has(at, "go.mod"))]):
        go = "GOWORK=off go" if used and folder not in used else "go"
        if folder in (".", *used) or manifests.matching(r"\.go$", folder):
            commands = {"build": f"{go} build ./...", "lint": f"{go} vet ./...", "test": f"{go} test -v ./..."}
            yield Stack(name="Go", folder=folder, commands=commands)
    workspaces = dict[str, object]()  # each with what it excludes
    for folder in manifests.folders(r"Cargo\.toml"):
        cargo = manifests.data(folder, "Cargo.toml")
        if "workspace" in cargo:
            workspaces[folder] = table(cargo, "workspace").get("exclude")
            yield Stack(name="Rust, with cargo", folder=folder, commands={"test": "cargo test --workspace"})
        elif not any(is_under(folder, [at]) and not is_member(folder, at, out) for at, out in workspaces.items()):
            yield Stack(name="Rust, with cargo", folder=folder, commands={"test": "cargo test"})
    for manifest, name, tests, command in _OTHERS:
        folders = manifests.folders(manifest)
        for index, folder in enumerate(folders):
            if not is_under(folder, folders[:index]) and manifests.matching(tests, folder):
                program, *arguments = command.split()
                if manifests.has(folder, f"{program}w"):  # a wrapper script, such as `gradlew`
                    program = f"./{program}w"
                yield Stack(name=name, folder=folder, commands={"test": " ".join([program, *arguments])})
