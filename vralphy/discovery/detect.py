"""What a project's files say about it, found without an engine."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vralphy.discovery import stacks
from vralphy.discovery.manifests import Manifests, join
from vralphy.discovery.python_stack import python
from vralphy.discovery.scripts import Scripts
from vralphy.discovery.stacks import Stack
from vralphy.paths import MANIFESTS
from vralphy.plan.specs import read_specs
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.text import listing, one_line

_CI = re.compile(r"\.github/workflows/|\.gitlab-ci\.yml|\.circleci/|\.ci/|Jenkinsfile|\.travis\.yml")
_WEB_PAGE = re.compile(r"\.(html?|[jt]sx|vue|svelte|astro|erb|ejs|heex)$")
_WEB_WORDS = re.compile(r"(?i)\b(browser|web ?(page|app|site)|home page)\b")
_WIDTH = 80  # markdownlint's limit for a line


@dataclass(frozen=True)
class Facts:
    """A project's files, languages and scripts."""

    files: list[str]
    stacks: list[Stack]
    scripts: Scripts

    @cached_property
    def runners(self) -> list[Stack]:
        return list(stacks.task_runners(self.scripts))

    @property
    def venv(self) -> str:
        """The user's virtual environment in the project's root, if there is one."""
        return next((stack.venv for stack in self.stacks if stack.folder == "." and stack.venv), "")

    @property
    def files_to_copy(self) -> tuple[str, ...]:
        """What a private checkout needs from the user's: the `.env` files and the virtual environments."""
        files = sorted(self.scripts.manifests.root.glob(".env*"))
        names = [file.name for file in files if file.is_file() and kinds.has_secret_name(file.name)]
        return (*names, *(join(stack.folder, stack.venv) for stack in self.stacks if stack.venv))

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
        scripts = [f"{name} = {one_line(body, 80)}" for name, body in self.scripts.of_package(".").items()]
        scripts += [f"{tool} {name}" for tool in ("make", "just") for name in self.scripts.targets(tool)]
        rows = {
            "Languages and tools": ", ".join(self.tools),
            "Source files": ", ".join(f"{n} {ending}" for ending, n in endings.most_common(6)),
            "Manifests": listing((path for path in self.scripts.manifests.files if Path(path).name in MANIFESTS), 25),
            "Scripts": listing(scripts, 25),
            "CI files": listing(filter(_CI.match, self.files)),
            "Folders": listing(self.folders(), 12),
            "Likely set-up": self.setup,
            **{
                f"Usual {role} command for {stack.name}": stack.from_root(command)
                for stack in self.stacks
                for role, command in stack.commands.items()
            },
        }
        return "\n".join(f"- {name}: {value}" for name, value in rows.items() if value)

    def guide(self, commands: Mapping[str, str], *, setup: str = "") -> str:
        """The text of a first guide, in Markdown that stock markdownlint and Prettier accept."""
        lines = []
        blocks = []
        for name, command in {"set-up": setup or self.setup, **commands}.items():
            line = f"- {name.capitalize()}: `{command}`"
            if len(line) > _WIDTH or "`" in command:
                wrapped = textwrap.wrap(command, _WIDTH - 4, break_long_words=False, break_on_hyphens=False)
                blocks += [f"{name.capitalize()}:", "```sh\n" + " \\\n  ".join(wrapped) + "\n```"]
            elif command:
                lines.append(line)
        if "test" not in commands:
            lines.append("- Test: none yet. Give the command here, in backticks.")
        folders = [f"- `{name}`" for name in sorted(self.folders()) if re.fullmatch(r"\w[\w .@+-]{0,70}/", name)]
        sections = ["# Guide", "## Commands", "\n".join(lines), *blocks]
        if self.tools:
            sections += ["## Project", "\n".join(f"- {tool}" for tool in self.tools)]
        if folders:
            sections += ["## Folders", "\n".join(folders)]
        return "\n\n".join(filter(None, sections)) + "\n"


def detect(project: Project) -> Facts:
    options = "-z", "--cached", "--others", "--exclude-standard"
    listed = project.git.paths("-C", str(project.root), "ls-files", *options)
    files = [path for path in listed if not kinds.in_dependency_folder(path)]
    manifests = Manifests(project.root, files)
    scripts = Scripts(manifests)
    others = [*stacks.node(scripts, project.git.top), *stacks.compiled(manifests)]
    is_alone = not any("test" in stack.commands for stack in (*others, *stacks.task_runners(scripts)))
    return Facts(files=files, stacks=[*python(manifests, is_alone), *others], scripts=scripts)


def usual_setup(project: Project, found: list[Stack]) -> str:
    """The command that prepares a private checkout. It installs nothing outside that checkout."""
    steps = ["git submodule update --init --recursive"] if (project.git.top / ".gitmodules").exists() else []
    steps += [stack.from_root(stack.setup) for stack in found if stack.setup and not stack.installs_outside]
    return " && ".join(steps)


def has_web_pages(project: Project) -> bool:
    """Guess whether the product has web pages, from the names of the files and the words of the specs."""
    files = project.git.paths("-C", str(project.root), "ls-files", "-z")
    if any(_WEB_PAGE.search(path) and not path.startswith(("doc/", "docs/")) for path in files):
        return True
    return any(_WEB_WORDS.search(spec.text) for spec in read_specs(project))
