"""What an engine may reach in the sandbox: its own login and state, and the cloud that it is set to use."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vralphy.project.secrets import read_settings
from vralphy.repo.kinds import is_source
from vralphy.sandbox import home
from vralphy.sandbox.caches import expand_all
from vralphy.sandbox.rules import Access
from vralphy.sandbox.variables import matches

# Each cloud's variables and credential stores. The key is a pattern for the words that select that cloud.
_CLOUDS = {
    "bedrock": (("AWS_*",), "~/.aws $AWS_CONFIG_FILE $AWS_SHARED_CREDENTIALS_FILE $AWS_WEB_IDENTITY_TOKEN_FILE"),
    "vertex": (("GOOGLE_*", "CLOUDSDK_*"), "~/.config/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS"),
    "foundry|azure": (("AZURE_*",), "~/.azure $AZURE_CONFIG_DIR"),
}
_OWN_FILES = ".{}", ".{}.*", ".config/{}", ".local/share/{}"
_KEYRING = "DBUS_SESSION_BUS_ADDRESS"  # several engines keep their login in the desktop's keyring


@dataclass(frozen=True, kw_only=True)
class State:
    """Where an engine keeps its own files."""

    folders: tuple[Path, ...] = ()  # writable, since a login is renewed there
    # The engine's settings and instructions, which stay read-only. A missing file is created with the text given
    # here, since the sandbox can only protect what exists.
    settings: Mapping[Path, str] = field(default_factory=dict)
    protected: tuple[Path, ...] = ()  # further read-only files and folders, which are not created
    history: tuple[Path, ...] = ()  # hidden, since it holds sessions from the user's other projects
    readable: tuple[Path, ...] = ()

    @classmethod
    def in_folder(cls, folder: Path, *, settings: Mapping[str, str], protected: str, history: str) -> "State":
        return cls(
            folders=(folder,),
            settings={folder / name: text for name, text in settings.items()},
            protected=tuple(folder / name for name in protected.split()),
            history=tuple(folder / name for name in history.split()),
        )

    @classmethod
    def of_program(cls, command: str) -> "State":
        """The state of an unknown engine. It may read the dotfiles named after it, except known credential stores."""
        name = Path(command).name
        own = {path for pattern in _OWN_FILES for path in Path.home().glob(pattern.format(glob.escape(name)))}
        return cls(readable=tuple(own.difference(home.credentials())) if name else ())

    def create(self) -> None:
        for folder in self.folders:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file, text in self.settings.items():
            with suppress(OSError), file.open("x") as new:
                new.write(text)

    @property
    def text(self) -> str:
        """The text of the settings files, without the Markdown instructions."""
        return "\n".join(read_settings(file) for file in (*self.settings, *self.protected) if file.suffix != ".md")


def clouds_in_use(choices: str) -> list[str]:
    """The keys of the clouds that `choices` selects.

    `choices` is text such as CLAUDE_CODE_USE_BEDROCK=1, a model's name, or the engine's settings.
    A setting that is 0, false or empty selects nothing.
    """
    without_refusals = re.sub(r"""(?im)\w+["']?\s*[=:]\s*["']?(0|false|["']|$)(?![\w./-])""", "", choices)
    choosing = r"""(?i)(USE_|amazon-|google-|provider["']?\s*[=:]\s*["']|selected\w*"\s*:\s*"|^)({})"""
    return [words for words in _CLOUDS if re.search(choosing.format(words), without_refusals, re.MULTILINE)]


def choices_of(state: State, variables: Iterable[str], env: Mapping[str, str], model: str | None) -> str:
    """All the text that could select a cloud: the model's name, the engine's variables and its settings."""
    own = (f"{name}={value}" for name, value in env.items() if matches(name, variables))
    return "\n".join([model or "", *own, state.text])


def access_for(state: State, variables: tuple[str, ...], env: Mapping[str, str], model: str | None) -> Access:
    """What the sandbox must let an engine reach.

    That includes the variables and scripts that its settings name, as for another provider or an MCP server.
    """
    text = state.text + "\n".join(value for name, value in env.items() if matches(name, variables))
    named = re.findall(r"""(?:\$\{?|\{env:|(?i:env_?key|env_var)["']?\s*[=:]\s*["'])(\w+)""", text)
    scripts = [path for path in home.named_in([text]) if _is_script(path)]
    clouds = [_CLOUDS[words] for words in clouds_in_use(choices_of(state, variables, env, model))]
    stores = [path for _, templates in clouds for path in expand_all(templates, env)]
    read_only = *state.settings, *state.protected
    cloud_variables = [name for names, _ in clouds for name in names]
    keyring = [_KEYRING] if variables else []
    return Access(
        variables=(*variables, *named, *cloud_variables, *keyring),
        readable=(*state.readable, *scripts, *stores, *_links_under([*state.folders, *read_only, *state.readable])),
        # A cloud's sign-in is renewed in its cache.
        writable=(*state.folders, *(store / name for store in stores for name in ("sso/cache", "cli/cache"))),
        read_only=read_only,
        hidden=state.history,
    )


def _is_script(path: Path) -> bool:
    """Whether a path in the settings is a hook or helper. Settings also name trusted projects and forbidden files."""
    return os.path.isfile(path) and (is_source(path.name) or os.access(path, os.X_OK))


def _links_under(folders: Iterable[Path]) -> list[Path]:
    """The symbolic links in these folders. People often link settings and skills from a repository of dotfiles."""
    return [link for folder in folders for link in home.links_in(folder)]
