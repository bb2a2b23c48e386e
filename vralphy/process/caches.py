"""The package managers' caches, which the sandbox leaves writable."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from string import Template

# By program. Those that end in "/" are folders.
_CACHES = {
    "git": "~/.cache/ $XDG_CACHE_HOME/ $PIP_CACHE_DIR/ $POETRY_CACHE_DIR/ $PRE_COMMIT_HOME/",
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
_PNPM_VARIABLES = ("npm_config_store_dir", "pnpm_config_store_dir")  # up to pnpm 10, and from 11


def _expand(template: str) -> Path:
    """Raises KeyError if its variable is not set and has no default."""
    env = {name: value.split(os.pathsep)[0] for name, value in os.environ.items() if value.startswith(("/", "~"))}
    data = env.get("XDG_DATA_HOME", "~/.local/share")
    defaults = {"XDG_DATA_HOME": data, "PNPM_HOME": f"{data}/pnpm", "CARGO_HOME": "~/.cargo", "GOPATH": "~/go"}
    return Path(os.path.expanduser(Template(template).substitute({"XDG_CONFIG_HOME": "~/.config"} | defaults | env)))


def provide() -> list[Path]:
    """All the caches. Those of installed programs are made, since only what exists can be made writable."""
    paths = []
    for program, templates in _CACHES.items():
        for template in templates.split():
            with suppress(KeyError, OSError):
                paths.append(path := _expand(template))
                if not path.exists() and shutil.which(program):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.mkdir(mode=0o700) if template.endswith("/") else path.touch()
    return paths


def pnpm_store(*folders: Path) -> dict[str, str]:
    """Variables that keep pnpm to the store that it uses outside, for a project in one of these folders.

    Left to choose, pnpm takes one that it can hard-link from, and no link crosses the sandbox's mounts.
    """
    if not shutil.which("pnpm") or any((folder / "package-lock.json").exists() for folder in folders):
        return {}  # npm warns of variables that it does not know
    settings = [*map(_expand, ("~/.npmrc", "$XDG_CONFIG_HOME/pnpm/rc", "$XDG_CONFIG_HOME/pnpm/config.yaml"))]
    settings += [folder / name for folder in folders for name in (".npmrc", "pnpm-workspace.yaml")]
    if re.search(r"(?im)^\s*(p?npm_config_)?store[-_]?dir\b", "\n".join([*os.environ, *map(_read, settings)])):
        return {}
    installed = "\n".join(_read(folder / "node_modules/.modules.yaml") for folder in folders)
    used = re.search(r"""storeDir"?: ["']?(/[^\0\n]*)/v\d+""", installed)
    return dict.fromkeys(_PNPM_VARIABLES, used[1] if used else str(_expand("$PNPM_HOME/store")))


def _read(file: Path) -> str:
    return file.read_text(errors="replace") if os.path.isfile(file) and os.access(file, os.R_OK) else ""
