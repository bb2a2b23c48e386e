"""What a project's files say about it, found without an engine."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vralphy.project import stacks
from vralphy.project.coverage import missed
from vralphy.project.guide import ROLES
from vralphy.project.layout import MANIFESTS, Project
from vralphy.project.manifests import Manifests, join
from vralphy.project.python_stack import python
from vralphy.project.scripts import Scripts
from vralphy.project.specs import read_specs
from vralphy.project.stacks import Stack
from vralphy.repo import kinds
from vralphy.text import listing, one_line

_CI = re.compile(r"\.github/workflows/|\.gitlab-ci\.yml|\.circleci/|\.ci/|Jenkinsfile|\.travis\.yml")
_WEB_PAGE = re.compile(r"\.(html?|[jt]sx|vue|svelte|astro|erb|ejs|heex)$")
_WEB_WORDS = re.compile(r"(?i)\b(browser|web ?(page|app|site)|home page)\b")
_WIDTH = 80  # markdownlint's


@dataclass(frozen=True)
class Facts:
    files: list[str]
    stacks: list[Stack]
    scripts: Scripts

    @cached_property
    def runners(self) -> list[Stack]:
        return list(stacks.task_runners(self.scripts))

    @cached_property
    def commands(self) -> dict[str, str]:
        """By role. Make or just is taken where no language has tests, or where it runs theirs and more."""
        commands = {role: chain for role in ROLES if (chain := self.chain(role))}
        whole = commands.get("test")
        for runner in self.runners:
            test = runner.commands.get("test", "")
            does_more = len(self.scripts.trace(test).steps) > 1 and not runner.parts
            if test and (not whole or (does_more and not missed(self.scripts, test, whole))):
                return commands | runner.commands
            # Beside a language's own commands, `make build` mostly makes a release or an image.
            commands = {role: text for role, text in runner.commands.items() if role != "build" or not whole} | commands
        return commands

    def chain(self, role: str) -> str:
        """Each stack's command, but for a workspace's members where the workspace's own stands for theirs."""
        chain, done = list[str](), set[str]()
        for stack in (stack for stack in self.stacks if role in stack.commands):
            command = stack.from_root(stack.commands[role])
            if stack.workspace not in done or (role == "test" and missed(self.scripts, " && ".join(chain), command)):
                chain.append(command)
            done |= {stack.folder} if stack.name.startswith("Node") else set()
        return " && ".join(chain)

    def rivals(self) -> list[str]:
        """The candidates for the test command, if the files do not settle which is the whole suite."""
        test, whole = self.commands.get("test", ""), self.chain("test")
        if any(test == runner.commands.get("test") and not runner.parts for runner in self.runners):
            return []
        parts = [stack.from_root(part) for stack in (self.stacks if whole else self.runners) for part in stack.parts]
        others = [runner.commands["test"] for runner in self.runners if "test" in runner.commands and not runner.parts]
        # A `check` target often only lints.
        others = [other for other in others if "test" in other or "test" in str(self.scripts.trace(other).steps)]
        parts += [other for other in others if missed(self.scripts, whole, other)]
        return [test, *parts] if parts else []

    @property
    def setup(self) -> str:
        return " && ".join(stack.from_root(stack.setup) for stack in self.stacks if stack.setup)

    @property
    def is_empty(self) -> bool:
        return not any(map(kinds.is_source, self.files))

    @property
    def lints_markdown(self) -> bool:
        settings = (self.scripts.manifests.text(".", name) for name in ("package.json", ".pre-commit-config.yaml"))
        return any(re.search("prettier|markdownlint", text) for text in (*self.files, *settings))

    @property
    def tools(self) -> list[str]:
        return list(dict.fromkeys(stack.name for stack in (*self.stacks, *self.runners)))

    def folders(self) -> list[str]:
        sizes = Counter(path.partition("/")[0] for path in self.files if "/" in path)
        return [f"{name}/" for name, _ in sizes.most_common(12) if not name.startswith(".")]

    def describe(self) -> str:
        endings = Counter(Path(path).suffix for path in self.files if kinds.is_source(path))
        scripts = [f"{name} = {one_line(body, 80)}" for name, body in self.scripts.of(".", "package.json").items()]
        scripts += [f"{tool} {name}" for tool in ("make", "just") for name in self.scripts.of(".", tool)]
        rows = {
            "Languages and tools": ", ".join(self.tools),
            "Source files": ", ".join(f"{n} {ending}" for ending, n in endings.most_common(6)),
            "Manifests": listing((path for path in self.scripts.manifests.files if Path(path).name in MANIFESTS), 25),
            "Scripts": listing(scripts, 25),
            "CI files": listing(filter(_CI.match, self.files)),
            "Folders": listing(self.folders(), 12),
            "Likely set-up": self.setup,
            **{f"Likely {name} command": command for name, command in self.commands.items()},
        }
        return "\n".join(f"- {name}: {value}" for name, value in rows.items() if value)

    def guide(self, commands: Mapping[str, str]) -> str:
        """Markdown that stock markdownlint and Prettier accept. A command too long for a line gets a code block."""
        lines, blocks = [], []
        for name, command in {"set-up": self.setup, **commands}.items():
            if len(line := f"- {name.capitalize()}: `{command}`") > _WIDTH or "`" in command:
                wrapped = textwrap.wrap(command, _WIDTH - 4, break_long_words=False, break_on_hyphens=False)
                blocks += [f"{name.capitalize()}:", "```sh\n" + " \\\n  ".join(wrapped) + "\n```"]
            elif command:
                lines.append(line)
        if "test" not in commands:
            lines.append("- Test: none yet. Give the command here, in backticks.")
        folders = [f"- `{name}`" for name in sorted(self.folders()) if re.fullmatch(r"\w[\w .@+-]{0,70}/", name)]
        sections = ["# Guide", "## Commands", "\n".join(lines), *blocks]
        sections += ["## Project", "\n".join(f"- {tool}" for tool in self.tools)] if self.tools else []
        sections += ["## Folders", "\n".join(folders)] if folders else []
        return "\n\n".join(filter(None, sections)) + "\n"


def detect(project: Project) -> Facts:
    options = "-z", "--cached", "--others", "--exclude-standard"
    listed = project.git.paths("-C", str(project.root), "ls-files", *options)
    files = [path for path in listed if not kinds.in_dependency_folder(path)]
    scripts = Scripts(manifests := Manifests(project.root, files))
    others = [*stacks.node(scripts, project.git.top), *stacks.compiled(manifests)]
    is_alone = not any("test" in stack.commands for stack in (*others, *stacks.task_runners(scripts)))
    return Facts(files, [*python(manifests, is_alone), *others], scripts)


def worktree_needs(project: Project, found: list[Stack]) -> dict[str, object]:
    """What [threads] should say. No command here installs into an environment outside the worktree."""
    root = project.root
    setup = ["git submodule update --init --recursive"] * (project.git.top / ".gitmodules").exists()
    setup += [stack.from_root(stack.setup) for stack in found if stack.setup and not stack.installs_outside]
    copy = [file.name for file in sorted(root.glob(".env*")) if file.is_file() and kinds.has_secret_name(file.name)]
    copy += [join(stack.folder, stack.venv) for stack in found if stack.venv]
    return {key: value for key, value in (("setup", " && ".join(setup)), ("copy", copy)) if value}


def has_web_pages(project: Project) -> bool:
    """A guess, from the names of the files and the words of the specs."""
    files = project.git.paths("-C", str(project.root), "ls-files", "-z")
    if any(_WEB_PAGE.search(path) and not path.startswith(("doc/", "docs/")) for path in files):
        return True
    return any(_WEB_WORDS.search(spec.text) for spec in read_specs(project))
