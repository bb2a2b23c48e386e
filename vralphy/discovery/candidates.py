"""Collecting the commands that could make up a project's gate: the build, lint and test that each commit must pass.

They come from the project's CI, its guide (`.vralphy/AGENTS.md`), its own notes for agents and its manifests.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from vralphy.discovery import ci, guide, roles
from vralphy.discovery.detect import Facts, detect
from vralphy.discovery.stacks import Stack
from vralphy.files import read_text
from vralphy.paths import GUIDE
from vralphy.project.layout import Project
from vralphy.settings.config import GATE_ORDER

Source = Literal["user", "ci", "guide", "engine", "notes", "files"]
_NOTES = ("AGENTS.md", "CLAUDE.md")
_MAX_FROM_CI = 16  # for each role
_MAX_MENTIONS = 3  # for each role and file
_BARE_PIP = re.compile(r"(^|[&(] ?)(python[\d.]* -m |uv )?pip3? install")  # but not `.venv/bin/pip install`
# A command that needs no activated virtual environment, such as `.venv/bin/pytest`, `uv run pytest` or `npm test`.
_NEEDS_NO_VENV = re.compile(r"\(?(cd \S+ && )?(\.?v?env/|\. |(uvx?|poetry|np[mx]|pnpm|yarn|bun|node|go|cargo) )")


@dataclass(frozen=True, kw_only=True)
class Option:
    role: str  # build, lint or test
    command: str
    source: Source
    stack: Stack | None = None  # set if the command is the usual way to run that language's tests


@dataclass(frozen=True, kw_only=True)
class SetUp:
    """A way to install the project's dependencies in a fresh checkout."""

    command: str = ""  # empty means: use the command from the settings, or else the detected one
    venv: str = ""  # the Python environment that the gate's commands need on their PATH

    @classmethod
    def inside_checkout(cls, command: str, *, users_venv: str) -> "SetUp":
        """A plain `pip install` would change the user's Python, so it gets a virtual environment."""
        if not _BARE_PIP.search(command) or "activate" in command:
            made = re.search(r"\bvenv (\.?\w+)", command)
            return cls(command=command, venv=made[1] if made else users_venv)
        venv = users_venv or ".venv"
        steps = [] if users_venv else [f"python3 -m venv {venv}"]
        steps.append(f". {venv}/bin/activate")
        if "--group" in command:  # the pip that comes with a Python may be too old for that option
            steps.append("python -m pip install --upgrade pip")
        steps.append(re.sub(r" --(system|user)\b", "", command))
        return cls(command=" && ".join(steps), venv=venv)

    def joined(self, commands: Iterable[str]) -> str:
        """One command line that runs these in turn."""
        commands = list(dict.fromkeys(commands))
        if len(commands) > 1:  # a subshell keeps `cd`, `export`, `;` and `|` from affecting the other commands
            commands = [f"({text})" if re.search(r"^(cd|export) |[;|]", text) else text for text in commands]
        if self.venv and not all(map(_NEEDS_NO_VENV.match, commands)):
            commands.insert(0, f". {self.venv}/bin/activate")
        return " && ".join(commands)


@dataclass(frozen=True, kw_only=True)
class Candidates:
    facts: Facts
    ci_steps: list[ci.Step]
    options: list[Option]  # the most trusted come first
    setups: list[SetUp]  # in the order to try them

    def of(self, role: str) -> list[Option]:
        return [option for option in self.options if option.role == role]

    @property
    def leave_a_choice(self) -> bool:
        """Whether the gate is unclear: there is not exactly one test command, or a check in CI cannot be run here."""
        has_unusable_check = any(step.obstacle and step.role in ("lint", "test") for step in self.ci_steps)
        return len(self.of("test")) != 1 or has_unusable_check

    def with_answer(self, commands: dict[str, str]) -> "Candidates":
        """Add the engine's suggested commands, given by role. They rank below those of the user, CI and guide."""
        commands = {role: text for role, text in commands.items() if text and not roles.obstacle(text)}
        new = [Option(role=role, command=commands[role], source="engine") for role in GATE_ORDER if role in commands]
        certain = [option for option in self.options if option.source in ("user", "ci", "guide")]
        setups = self.setups
        if commands.get("setup", self.facts.setup) != self.facts.setup:
            setups = [SetUp.inside_checkout(commands["setup"], users_venv=self.facts.venv), *setups]
        return replace(self, options=_distinct([*certain, *new, *self.options]), setups=list(dict.fromkeys(setups)))

    def with_test(self, command: str) -> "Candidates":
        """Replace all test options with the command that the user has named."""
        others = [option for option in self.options if option.role != "test"]
        return replace(self, options=[Option(role="test", command=command, source="user"), *others])

    def guess(self) -> tuple[dict[str, str], SetUp]:
        """Choose a gate without running anything: for each role the guide's commands, or else the first source's."""
        setup = self.setups[0]
        commands = {}
        for role in GATE_ORDER:
            options = sorted(self.of(role), key=lambda option: option.source != "guide")
            same = [option for option in options if option.source == options[0].source]
            suites = [option for option in same if option.stack or option.source == "ci" or role != "test"]
            if same:
                commands[role] = setup.joined(option.command for option in suites or same[:1])
        return commands, setup


def find(project: Project) -> Candidates:
    facts = detect(project)
    steps = [
        replace(step, obstacle="its script may deploy or publish") if _calls_publisher(facts, step.command) else step
        for step in ci.read_steps(project.git.top, project.prefix, called_by=facts.scripts.called_by)
    ]
    own_guide = read_text(project.root / GUIDE)
    mentioned = list(_mentioned(facts, own_guide, is_guide=True))
    for name in _NOTES:
        mentioned += _mentioned(facts, facts.scripts.manifests.text(".", name))
    options = []
    for option in _distinct([*_from_ci(steps), *mentioned, *_from_files(facts)]):
        if option.source == "notes" and roles.is_unfit(facts.scripts.called_by(option.command)):
            continue
        if option.source != "guide" and _calls_publisher(facts, option.command):
            continue
        options.append(option)
    return Candidates(facts=facts, ci_steps=steps, options=options, setups=_setups(facts, steps, own_guide))


def _calls_publisher(facts: Facts, command: str) -> bool:
    return roles.publishes(facts.scripts.called_by(command))


def _distinct(options: list[Option]) -> list[Option]:
    """The first option for each role and command. It takes over the `stack` of a later duplicate."""
    first: dict[tuple[str, str], Option] = {}
    for option in options:
        known = first.setdefault((option.role, option.command), option)
        if option.stack:
            first[option.role, option.command] = replace(known, stack=option.stack)
    return list(first.values())


def _from_ci(steps: list[ci.Step]) -> Iterator[Option]:
    """A build step counts only in a job that goes on to check something: elsewhere it makes a release."""
    checking = {step.job for step in steps if step.role in ("lint", "test")}
    for role in GATE_ORDER:
        usable = (step for step in steps if step.role == role and step.job in checking and not step.obstacle)
        for command in list(dict.fromkeys(step.command for step in usable))[:_MAX_FROM_CI]:
            yield Option(role=role, command=command, source="ci")


def _mentioned(facts: Facts, text: str, *, is_guide: bool = False) -> Iterator[Option]:
    """The commands that a text names. Of lint and build commands without a clear label, only the plainest counts."""
    for role, found in guide.mentions(text, facts.scripts.manifests.root).items():
        found = [
            mention
            for mention in guide.preferred(found)
            if (is_guide and mention.labelled) or not roles.obstacle(mention.command)
        ]
        if role != "test" and not all(mention.labelled for mention in found):
            found = [mention for mention in found if mention.command == guide.plainest(found)]
        for mention in found[:_MAX_MENTIONS]:
            source: Source = "guide" if is_guide and mention.labelled else "notes"
            yield Option(role="lint" if role == "types" else role, command=mention.command, source=source)


def _from_files(facts: Facts) -> Iterator[Option]:
    for stack in (*facts.stacks, *facts.runners):
        is_language = stack in facts.stacks
        commands = {} if stack.workspace else stack.commands  # a workspace's root runs those of its members
        for role, command in commands.items():
            # Beside a language's own commands, `make build` mostly makes a release or an image.
            if role == "build" and not is_language and facts.stacks:
                continue
            yield Option(
                role="lint" if role == "types" else role,
                command=stack.from_root(command),
                source="files",
                stack=stack if is_language and role == "test" else None,
            )
        for command in stack.more_tests:
            own = stack if is_language else None
            yield Option(role="test", command=stack.from_root(command), source="files", stack=own)


def _setups(facts: Facts, steps: list[ci.Step], own_guide: str) -> list[SetUp]:
    """The set-ups to try, in order: the guide's, the default, the CI's, and the detected one in a new venv."""
    written = guide.setup_in(own_guide)
    checking = {step.job for step in steps if step.role in ("lint", "test") and not step.obstacle}
    usable = (step for step in steps if step.role == "setup" and step.job in checking and not step.obstacle)
    from_ci = " && ".join(dict.fromkeys(step.command for step in usable))
    installs_outside = any(stack.installs_outside for stack in facts.stacks)
    in_new_venv = facts.setup if installs_outside else ""
    setups = []
    if written and (written != facts.setup or facts.is_empty):
        setups.append(SetUp.inside_checkout(written, users_venv=facts.venv))
    setups.append(SetUp(venv=facts.venv))
    commands = []
    if _BARE_PIP.search(from_ci) or not facts.setup:
        commands.append(" && ".join(filter(None, (in_new_venv, from_ci))))
    commands.append(in_new_venv)
    setups += [SetUp.inside_checkout(command, users_venv=facts.venv) for command in commands if command]
    return list(dict.fromkeys(setups))
