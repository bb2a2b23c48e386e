"""What stays visible of the home folder, which the sandbox hides: toolchains, and the settings that installs need."""

import glob
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from vralphy.project.layout import Project
from vralphy.project.secrets import is_secret_name, read_settings
from vralphy.sandbox.caches import expand_all

_TOOLCHAINS = """
    ~/.local/bin ~/.local/lib ~/.local/lib64 ~/.local/include ~/.local/pipx ~/.nix-profile $XDG_STATE_HOME/nix
    ~/.asdf ~/.tool-versions $XDG_DATA_HOME/mise $XDG_STATE_HOME/mise $XDG_CONFIG_HOME/mise ~/.proto ~/.pixi
    ~/.pyenv ~/.python-version ~/.virtualenvs ~/.rye ~/.conda ~/miniconda3 ~/anaconda3 ~/miniforge3 ~/micromamba
    $XDG_DATA_HOME/uv/tools $XDG_DATA_HOME/pipx $XDG_DATA_HOME/pypoetry $XDG_DATA_HOME/jupyter/kernels ~/nltk_data
    ~/.nvm ~/.fnm $XDG_DATA_HOME/fnm ~/.volta ~/.nodenv ~/.bun ~/.deno ~/.yarn $PNPM_HOME $XDG_CONFIG_HOME/yarn
    ~/.rustup $CARGO_HOME $GOPATH/bin ~/sdk ~/.goenv $XDG_CONFIG_HOME/go/env ~/.sdkman ~/.jenv ~/.jdks ~/Android/Sdk
    ~/.rbenv ~/.rvm ~/.rubies ~/.gem $XDG_DATA_HOME/gem ~/.dotnet ~/.ghcup ~/.cabal ~/.stack ~/.opam ~/.julia
    ~/.mix ~/.hex ~/.pub-cache ~/.sbt ~/.ivy2 ~/.elan ~/perl5 ~/R
    ~/.gitconfig $XDG_CONFIG_HOME/git/config $XDG_CONFIG_HOME/git/ignore $XDG_CONFIG_HOME/git/attributes
    ~/.npmrc ~/.yarnrc ~/.yarnrc.yml ~/.bunfig.toml $XDG_CONFIG_HOME/pnpm ~/.netrc ~/.pip $XDG_CONFIG_HOME/pip
    $XDG_CONFIG_HOME/uv $XDG_CONFIG_HOME/pypoetry ~/.condarc ~/.m2 ~/.bundle ~/.gemrc ~/.composer
    $XDG_CONFIG_HOME/composer ~/.nuget ~/.docker/cli-plugins ~/.testcontainers.properties $XDG_CONFIG_HOME/husky
"""
# These stay hidden inside a folder that is visible, as when the project is the home folder itself.
_CREDENTIALS = """
    ~/.ssh ~/.gnupg ~/.aws ~/.azure ~/.kube ~/.oci ~/.config/gcloud ~/.config/gh ~/.docker/config.json
    ~/.git-credentials ~/.config/git/credentials ~/.pypirc ~/.pgpass ~/.vault-token ~/.terraform.d ~/.config/sops
    ~/.password-store ~/.local/share/keyrings ~/.bash_history ~/.zsh_history ~/.config/vralphy
    $CARGO_HOME/credentials.toml $CARGO_HOME/credentials ~/.gem/credentials $XDG_DATA_HOME/gem/credentials
    $XDG_CACHE_HOME/huggingface/token $XDG_CACHE_HOME/huggingface/stored_tokens $HF_HOME/token $HF_HOME/stored_tokens
    $XDG_CACHE_HOME/git/credential $GH_CONFIG_DIR $GNUPGHOME $AZURE_CONFIG_DIR $SSH_AUTH_SOCK $XDG_RUNTIME_DIR/gnupg
    ~/.claude ~/.claude.json $CLAUDE_CONFIG_DIR ~/.codex $CODEX_HOME ~/.gemini ~/.copilot $COPILOT_HOME ~/.qwen
    $QWEN_HOME $GEMINI_CLI_HOME/.gemini $XDG_DATA_HOME/opencode
"""
# These folders in the home folder hold the files of many programs, so none is ever made visible as a whole.
SHARED_FOLDERS = ("", ".config", ".local", ".local/share", ".local/state")
_SEARCH_PATH = re.compile(r"(?!CDPATH|GOPATH|XDG_)\w*(PATH|LIB|CERTS?|CAINFO|CAFILE|CA_BUNDLE|CERT_FILE|USERCONFIG)")
_TOOL_FOLDER = re.compile(r"(?!XDG_)\w+_(HOME|ROOT|DIR|PREFIX)|GOROOT|VIRTUAL_ENV|PIP_CONFIG_FILE")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin", "libexec")


def credentials() -> list[Path]:
    return expand_all(_CREDENTIALS)


def is_credential(path: Path) -> bool:
    return any(path.resolve().is_relative_to(store.resolve()) for store in credentials())


@lru_cache(maxsize=2)
def needed(project: Project) -> list[Path]:
    """The paths that a project's commands must be able to read, parents first. `project` is the user's checkout."""
    own = Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1]  # the gate's hooks are vralphy's code
    found = {*expand_all(_TOOLCHAINS), *own, *_on_path(), *_in_variables(), *_for_git(project), *_linked(project)}
    found.update(_local_submodules(project))
    found |= {installation(folder / "bin/python") for folder in found if os.path.isfile(folder / "pyvenv.cfg")}
    return sorted(path for path in found if os.path.exists(path) and not _is_shared(path))


def _is_shared(folder: Path) -> bool:
    """Whether a folder is the home folder, lies above it, or is one of SHARED_FOLDERS."""
    home = Path.home().resolve()
    return home.is_relative_to(folder.resolve()) or folder.resolve() in (home / name for name in SHARED_FOLDERS)


def installation(program: Path) -> Path:
    """The folder that holds a program with its libraries."""
    real = Path(os.path.realpath(program))
    if "node_modules" in real.parts:
        return Path(*real.parts[: real.parts.index("node_modules") + 1])
    around = [real.parent.parent] if real.parent.name in _PROGRAM_FOLDERS else []
    return next((place for place in (*around, real.parent) if not _is_shared(place)), real)


def links_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (Path(entry) for entry in entries if entry.is_symlink())


def _on_path() -> Iterator[Path]:
    """The folders on PATH with their installations, and the programs that they link to in the home folder."""
    home = f"{Path.home().resolve()}/"
    for folder in filter(Path.is_absolute, map(Path, os.get_exec_path())):
        yield folder
        yield installation(folder / "any program")
        for link in (link for link in links_in(folder) if os.path.realpath(link).startswith(home)):
            yield installation(link)
            yield link


def _in_variables() -> Iterator[Path]:
    """The paths in variables such as PYTHONPATH, SSL_CERT_FILE and JAVA_HOME.

    A tool's folder is left out if it is a repository or holds some, since then it is no toolchain.
    """
    for name, value in os.environ.items():
        paths = [path for path in map(Path, value.split(os.pathsep)) if path.is_absolute()]
        if _SEARCH_PATH.fullmatch(name) and not is_secret_name(name):
            yield from paths
        elif _TOOL_FOLDER.fullmatch(name) and not is_secret_name(name):
            yield from (path for path in paths if not (os.path.exists(path / ".git") or repositories_in(path)))


def repositories_in(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if os.path.exists(f"{entry.path}/.git")]
    return []


def _for_git(project: Project) -> Iterator[Path]:
    """The files of git's settings, those that they name, and the objects that the repository borrows."""
    git = project.git
    fields = git.paths("config", "--list", "--show-origin", "-z")
    for origin, row in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = row.partition("\n")
        yield git.top / origin.removeprefix("file:")
        if key in ("core.excludesfile", "core.attributesfile", "http.sslcainfo", "init.templatedir"):
            yield git.top / os.path.expanduser(value)
    yield from (git.hooks, *links_in(git.hooks))
    for line in read_settings(git.common / "objects/info/alternates").splitlines():
        yield git.common / "objects" / line


def _local_submodules(project: Project) -> Iterator[Path]:
    """The history of each submodule that is cloned from this machine, without the files of its checkout."""
    git = project.git
    if not (git.top / ".gitmodules").is_file():
        return
    origin = git.top / (git.ask("config", "remote.origin.url") or "").removeprefix("file://")
    for line in (git.ask("config", "--file", ".gitmodules", "--get-regexp", r"\.url$") or "").splitlines():
        source = Path(os.path.normpath(origin / line.partition(" ")[2].removeprefix("file://")))
        yield from (place for place in (source / ".git", source) if os.path.isdir(place / "objects"))


def _linked(project: Project) -> Iterator[Path]:
    """The project's environments, and the packages that `pip install -e` and `npm link` have put into them."""
    for environment in (project.root / ".venv", project.root / "venv", *expand_all("$VIRTUAL_ENV")):
        yield environment
        for record in environment.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
            with suppress(ValueError, LookupError, TypeError):
                origin = json.loads(read_settings(record))
                if origin["dir_info"]["editable"]:
                    yield Path(unquote(origin["url"].removeprefix("file://")))
    modules = project.root / "node_modules"
    links = (link for folder in (modules, *modules.glob("@*")) for link in links_in(folder))
    yield from (link for link in links if not Path(os.path.realpath(link)).is_relative_to(project.git.top))


def named_in(commands: Iterable[str]) -> Iterator[Path]:
    """The paths in the home folder that the user's own commands name. A program comes with its libraries."""
    home = rf"(?:~|\$HOME|\$\{{HOME\}}|{re.escape(str(Path.home()))})"
    for rest in re.findall(rf"""{home}"?/([^\s'"`;&|:,()<>\\]+)""", "\n".join(commands)):
        path = Path.home() / rest
        pattern = re.sub(r"\$\{?\w+\}?", "*", glob.escape(rest))
        if "$" in rest and re.search(r"\w", pattern):  # such as ~/logs/$DAY.txt
            yield from (Path.home() / name for name in glob.glob(pattern, root_dir=Path.home()))
        if not _is_shared(path):
            yield path
        if path.parent.name in _PROGRAM_FOLDERS:
            yield from (place for place in (path.parent.parent, installation(path)) if not _is_shared(place))
