"""The package managers' caches, which the sandbox leaves writable."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from vralphy.project.secrets import read_settings

# The caches, by the program that must be installed for them to be created. Those that end in "/" are folders.
_CACHES = {
    "git": "~/.cache/ $XDG_CACHE_HOME/ $PIP_CACHE_DIR/ $POETRY_CACHE_DIR/ $PRE_COMMIT_HOME/",
    "sandbox-exec": "~/Library/Caches/ ~/Library/pnpm/store/",  # macOS
    "uv": "$UV_CACHE_DIR/ $XDG_DATA_HOME/uv/python/",
    "npm": "~/.npm/ $npm_config_cache/ $NPM_CONFIG_CACHE/",
    "yarn": "~/.yarn/berry/ $YARN_CACHE_FOLDER/",
    "bun": "~/.bun/install/",
    "pnpm": "$PNPM_HOME/store/ $PNPM_HOME/.tools/",
    "cargo": "$CARGO_HOME/registry/ $CARGO_HOME/git/ $CARGO_HOME/.package-cache $CARGO_HOME/.global-cache",
    "go": "$GOPATH/pkg/ $GOMODCACHE/ $GOCACHE/",
    "java": "~/.m2/repository/ ~/.m2/wrapper/ ~/.gradle/ $GRADLE_USER_HOME/",
    "dotnet": "~/.nuget/packages/ $NUGET_PACKAGES/",
}
# Gradle keeps these among its caches.
_GRADLE_SETTINGS = "gradle.properties", "init.d", "init.gradle", "init.gradle.kts"
_DEFAULTS = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
    "PNPM_HOME": "$XDG_DATA_HOME/pnpm",
    "CARGO_HOME": "~/.cargo",
    "GOPATH": "~/go",
}
_PNPM_VARIABLES = ("npm_config_store_dir", "pnpm_config_store_dir")  # up to pnpm 10, and from 11


def expand(template: str, env: Mapping[str, str] = os.environ) -> Path:
    """Expand `~` and the variables in a path. Raises KeyError if a variable holds no path and has no default."""
    values = {}
    for name in Template(template).get_identifiers():
        value = env.get(name, "").split(os.pathsep)[0]
        values[name] = value if value.startswith(("/", "~")) else str(expand(_DEFAULTS[name], env))
    return Path(os.path.expanduser(Template(template).substitute(values)))


def expand_all(templates: str, env: Mapping[str, str] = os.environ) -> list[Path]:
    """Expand each of the space-separated paths, skipping those with a variable that is not set."""
    paths = []
    for template in templates.split():
        with suppress(KeyError):
            paths.append(expand(template, env))
    return paths


def provide() -> list[Path]:
    """All the caches. Those of installed programs are created, since only what exists can be made writable."""
    paths = []
    for program, templates in _CACHES.items():
        for template in templates.split():
            with suppress(KeyError, OSError):
                path = expand(template)
                paths.append(path)
                if not path.exists() and shutil.which(program):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if template.endswith("/"):
                        path.mkdir(mode=0o700)
                    else:
                        path.touch()
    return paths


def settings_inside() -> list[Path]:
    """The user's settings that lie in a cache, and must not be writable with it."""
    return [folder / name for folder in expand_all("~/.gradle $GRADLE_USER_HOME") for name in _GRADLE_SETTINGS]


def pnpm_store(*folders: Path) -> dict[str, str]:
    """Variables that make pnpm use the same store as outside the sandbox, for a project in one of these folders.

    Left to choose, pnpm takes one that it can hard-link from, and no link crosses the sandbox's mounts.
    """
    if not shutil.which("pnpm") or any((folder / "package-lock.json").exists() for folder in folders):
        return {}  # npm warns of variables that it does not know
    settings = [*map(expand, ("~/.npmrc", "$XDG_CONFIG_HOME/pnpm/rc", "$XDG_CONFIG_HOME/pnpm/config.yaml"))]
    settings += [folder / name for folder in folders for name in (".npmrc", "pnpm-workspace.yaml")]
    names_and_settings = "\n".join([*os.environ, *map(read_settings, settings)])
    if re.search(r"(?im)^\s*(p?npm_config_)?store[-_]?dir\b", names_and_settings):
        return {}  # the user has chosen a store
    installed = "\n".join(read_settings(folder / "node_modules/.modules.yaml") for folder in folders)
    used = re.search(r"""storeDir"?: ["']?(/[^\0\n]*)/v\d+""", installed)
    return dict.fromkeys(_PNPM_VARIABLES, used[1] if used else str(expand("$PNPM_HOME/store")))
