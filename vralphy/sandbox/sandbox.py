"""A run's sandbox: the one place that says how an engine, the gate or a hook is started."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vralphy.files import data_folder
from vralphy.paths import TOOLS
from vralphy.project.layout import Project
from vralphy.repo.kinds import is_env_file
from vralphy.sandbox import caches, home, kinds, refusals, variables
from vralphy.sandbox.kinds import Kind
from vralphy.sandbox.network import GateNetwork
from vralphy.sandbox.rules import Access, Mode, Rules
from vralphy.settings.config import Config
from vralphy.text import listing

NOTHING_MORE = Access()


def local_keys() -> Path:
    """Where each `--cluster local` keeps its keys while it runs."""
    return data_folder() / "keys"


@dataclass(frozen=True, kw_only=True)
class Confined:
    env: dict[str, str]
    wrapper: list[str]  # the arguments to put before the command


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """Decides what a command may read, write and inherit.

    Without a `kind` no path is confined, but secret variables are still withheld.
    """

    config: Config
    kind: Kind | None = None
    weakness: str = ""  # what the user should know if this is not the best kind
    hidden: tuple[Path, ...] = ()  # these stay hidden even if a setting names them
    network: GateNetwork = field(default_factory=GateNetwork)

    @classmethod
    def choose(cls, config: Config) -> "Sandbox":
        """The best sandbox on this machine. Raises Stop if there is none, unless the user has turned it off."""
        if config.sandbox is False:
            return cls(config=config)
        kind, reason = kinds.find()
        with suppress(OSError):  # what does not exist cannot be hidden
            local_keys().mkdir(mode=0o700, parents=True, exist_ok=True)
        weakness = f"{kind} confines writes only: your other files can be read, and the gate shares your network"
        return cls(
            config=config,
            kind=kind,
            weakness="" if kind is Kind.BUBBLEWRAP else "; ".join(filter(None, (weakness, reason))),
            hidden=(local_keys(), *config.cluster.key_files),
        )

    @property
    def is_full(self) -> bool:
        """Whether it also hides paths, and can give a command a network of its own."""
        return self.kind is Kind.BUBBLEWRAP

    @property
    def only_stops_writes(self) -> bool:
        return bool(self.kind) and not self.is_full

    def confine(
        self,
        project: Project,
        env: Mapping[str, str],
        access: Access = NOTHING_MORE,
        *,
        has_own_network: bool = False,
        is_setup: bool = False,
    ) -> Confined:
        """The environment and the wrapper for a command in this private checkout, which would otherwise get `env`."""
        users = project.home or project
        registry_variables = variables.for_registries(users) if is_setup else ()
        passed = *self.config.pass_env, *access.variables, *registry_variables
        env = variables.inherited(env, users, passed)
        if not self.kind:
            return Confined(env=env, wrapper=[])
        rules = self._rules(project, access)
        env |= caches.pnpm_store(project.root, project.git.top)
        if self.kind is Kind.LANDLOCK:
            env |= _temporary_folder(rules, project)
        # What a set-up installs into the hidden home folder would be gone for the gate, so that write must fail.
        wrapper = self.kind.wrapper(rules, has_own_network=has_own_network, seals_hidden=is_setup)
        return Confined(env=env, wrapper=wrapper)

    def _rules(self, project: Project, access: Access) -> Rules:
        """The mode of each path. The order matters: a later rule for a path overrules an earlier one."""
        git = project.git
        users = project.home or project
        config = self.config
        rules = Rules()
        tools = git.top.parent / TOOLS
        tools.mkdir(exist_ok=True)
        if self.is_full:
            self._hide_home(rules, project)
        rules.set(Mode.WRITABLE, [Path("/tmp"), Path(tempfile.gettempdir()), *caches.provide()])
        if project.home:  # the user's checkout is named, since it may lie in a folder that is writable
            rules.set(Mode.READ_ONLY, [users.git.top, git.common, git.top.parent])
        rules.set(Mode.WRITABLE, [git.top, tools])
        if self.is_full:
            rules.set(Mode.READ_ONLY, caches.settings_inside())
            rules.set(Mode.HIDDEN, home.credentials())
            rules.set(Mode.HIDDEN, [users.git.state])  # a builder must not read the scenarios, or their transcripts
        rules.set(Mode.WRITABLE, access.writable)
        if self.is_full:
            rules.show([*access.readable, *self._listed(users, config.sandbox_readable)])
            rules.set(Mode.HIDDEN, access.hidden)
        read_only = list(access.read_only)
        if self.kind is Kind.LANDLOCK:
            # To protect a file, Landlock must refuse new ones beside it. Then no engine could start or renew its login.
            read_only = [path for path in read_only if not access.is_in_writable(path)]
        rules.set(Mode.READ_ONLY, read_only)
        rules.set(Mode.WRITABLE, self._listed(users, config.sandbox_writable))
        if self.is_full:
            rules.set(Mode.HIDDEN, self.hidden)
        return rules

    def _hide_home(self, rules: Rules, project: Project) -> None:
        """Hide the home folder, the repositories beside the user's, and other projects' private checkouts.

        What the project's commands need stays readable, except for the `.env` files in it.
        """
        users = project.home or project
        top = project.git.top
        if Path.home().resolve() != Path("/"):
            rules.set(Mode.HIDDEN, [Path.home()])
        if project.home:
            rules.set(Mode.HIDDEN, [top.parents[2], *home.repositories_in(users.git.top.parent)])
        commands = *self.config.gate.commands.values(), self.config.threads.setup
        # These commands run without the user's approval, so naming a credential store must not make it visible.
        named = (path for path in home.named_in(commands) if not home.is_credential(path))
        neighbours = home.links_in(top.parent) if project.home else ()  # a gate may need ../library
        rules.show([*home.needed(users), *named, *(link.resolve() for link in neighbours)])
        others = (path for path, mode in rules.changes() if mode is Mode.READ_ONLY and path != users.git.top)
        files = (file for folder in others for file in folder.glob(".env*"))
        rules.set(Mode.HIDDEN, [file for file in files if is_env_file(file.name) and file.is_file()])

    @staticmethod
    def _listed(users: Project, paths: tuple[str, ...]) -> list[Path]:
        return [users.root / os.path.expanduser(path) for path in paths]

    def withheld(self, env: Mapping[str, str], access: Access = NOTHING_MORE) -> str:
        """A sentence that names the variables that a command does not get; nothing if there are none."""
        names = variables.withheld(env, (*self.config.pass_env, *access.variables))
        return f"These variables were withheld: {listing(names, 30)}; pass_env names those to pass on" if names else ""

    def refusal(self, project: Project, output: str) -> str:
        """What the sandbox seems to have refused a command that failed with this output, and the fix; or empty."""
        found = refusals.of_variables(output, variables.withheld(project.git.user_env, self.config.pass_env))
        if found or not self.kind:
            return found
        return refusals.of_paths(output, self._rules(project, NOTHING_MORE), project, self.kind)


def _temporary_folder(rules: Rules, project: Project) -> dict[str, str]:
    """Under Landlock no new file can be made in a folder that holds a read-only path, so TMPDIR must name another."""
    usual = Path(tempfile.gettempdir()).resolve()
    if not any(path.is_relative_to(usual) for path, mode in rules.changes() if mode is not Mode.WRITABLE):
        return {}
    own = project.git.top.parent / TOOLS / "tmp"
    own.mkdir(exist_ok=True)
    return {"TMPDIR": str(own)}
