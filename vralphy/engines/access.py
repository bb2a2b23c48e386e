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

# By the words that choose it: a cloud's variables, and its credential stores.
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
    # Its settings and instructions, which stay read-only. A file that is missing is made with this text,
    # since only what exists can be protected.
    settings: Mapping[Path, str] = field(default_factory=dict)
    protected: tuple[Path, ...] = ()  # more of the same, where they exist
    history: tuple[Path, ...] = ()  # of the user's other projects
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
        """For an engine that vralphy does not know. It may read the files that bear its name, unless they hold keys."""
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
        """Of the settings, without the instructions."""
        return "\n".join(read_settings(file) for file in (*self.settings, *self.protected) if file.suffix != ".md")


def clouds_in_use(choices: str) -> list[str]:
    """`choices` is text such as CLAUDE_CODE_USE_BEDROCK=1, a model's name, or the engine's settings."""
    without_refusals = re.sub(r"""(?im)\w+["']?\s*[=:]\s*["']?(0|false|["']|$)(?![\w./-])""", "", choices)
    choosing = r"""(?i)(USE_|amazon-|google-|provider["']?\s*[=:]\s*["']|selected\w*"\s*:\s*"|^)({})"""
    return [words for words in _CLOUDS if re.search(choosing.format(words), without_refusals, re.MULTILINE)]


def choices_of(state: State, variables: Iterable[str], env: Mapping[str, str], model: str | None) -> str:
    own = (f"{name}={value}" for name, value in env.items() if matches(name, variables))
    return "\n".join([model or "", *own, state.text])


def access_for(state: State, variables: tuple[str, ...], env: Mapping[str, str], model: str | None) -> Access:
    """The variables that its settings name are passed too, as for another provider or an MCP server."""
    text = state.text + "\n".join(value for name, value in env.items() if matches(name, variables))
    named = re.findall(r"""(?:\$\{?|\{env:|(?i:env_?key|env_var)["']?\s*[=:]\s*["'])(\w+)""", text)
    scripts = [path for path in home.named_in([text]) if _is_script(path)]
    clouds = [_CLOUDS[words] for words in clouds_in_use(choices_of(state, variables, env, model))]
    stores = [path for _, templates in clouds for path in expand_all(templates, env)]
    read_only = *state.settings, *state.protected
    return Access(
        variables=(
            *variables,
            *named,
            *(name for names, _ in clouds for name in names),
            *([_KEYRING] if variables else []),
        ),
        readable=(*state.readable, *scripts, *stores, *_links_under([*state.folders, *read_only, *state.readable])),
        # A cloud's sign-in is renewed in its cache.
        writable=(*state.folders, *(store / name for store in stores for name in ("sso/cache", "cli/cache"))),
        read_only=read_only,
        hidden=state.history,
    )


def _is_script(path: Path) -> bool:
    """Settings name hooks and helpers, but also the projects that the user trusts and the files that they forbid."""
    return os.path.isfile(path) and (is_source(path.name) or os.access(path, os.X_OK))


def _links_under(folders: Iterable[Path]) -> list[Path]:
    """People keep settings and skills in a repository of dotfiles, and link to them."""
    return [link for folder in folders for link in home.links_in(folder)]
