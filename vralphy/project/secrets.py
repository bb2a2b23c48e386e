"""Which values are the user's secrets: those in the environment, in `.env` files and in package managers' settings."""

import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from vralphy import masking
from vralphy.errors import Stop
from vralphy.files import MAX_BYTES, normalise
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.git import Git
from vralphy.settings import loading

Pairs = Iterator[tuple[str, str]]
# Package managers' settings, relative to the home folder. A name without a folder is looked for in the project too.
REGISTRY_SETTINGS = """
    .npmrc .yarnrc .yarnrc.yml .bunfig.toml bunfig.toml .config/pnpm/rc .netrc .pypirc .pip/pip.conf
    .config/pip/pip.conf .config/uv/uv.toml uv.toml .config/pypoetry/auth.toml .condarc .cargo/credentials.toml
    .cargo/credentials .cargo/config.toml .m2/settings.xml .gradle/gradle.properties .gem/credentials .bundle/config
    .config/composer/auth.json .composer/auth.json auth.json .nuget/NuGet/NuGet.Config
""".split()
_LOGIN_FILES = ".git-credentials .aws/credentials .codex/auth.json .gemini/oauth_creds.json .gemini/.env".split()
# Words in a setting's name that mark a secret. With a strong word, the value is taken for a password, so that even a
# number or a long plain word counts.
_STRONG_WORD = re.compile(
    r"\w*(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE)|(?!BY|COM|OVER|MULTI)\w*PASS|PWD|PW|PAT|CREDENTIALS?|CREDS"
)
_WEAK_WORD = re.compile(
    r"\w*(API|ACCESS|PRIVATE|SECRET)KEY|KEY|SK|AUTH|AUTHORIZATION|JWT|BEARER|COOKIE|SALT|WEBHOOK|DSN"
)
_STAGES = frozenset("PROD PRODUCTION LIVE STAGING STAGE DEV TEST LOCAL OLD NEW BACKUP".split())
_TERM = re.compile(r"([a-z_.-]+\d*){1,2}[a-z_.-]*")  # such as argon2id or cl100k_base
# A name that ends in one of these says something about a secret, or names no secret at all.
_LAST_WORDS = frozenset(
    "FILE PATH DIR URL URI ENDPOINT HOST DOMAIN NAME USER USERNAME EMAIL ID ARN TYPE MODE METHOD PROVIDER PREFIX"
    " ALGORITHM TTL LENGTH ENABLED SHA COMMIT HASH VERSION REF BRANCH MODEL BUCKET".split()
)
_PLACEHOLDER = re.compile(
    r"(?i)pass(word|wd)?|secret|token|key|change|replace|default|example|sample|dummy|fake|insecure|super|placeholder"
    r"|your|here|this|test(ing)?|dev(elopment)?|local(host)?|prod(uction)?|admin|root|postgres(ql)?|mysql|minio|api"
    r"|\b(my|me|in|db|not|jwt)\b|0?123(4(5(6(7(8(90?)?)?)?)?)?)?|x{3,}|0{3,}|[\W_]"
)
_LOGIN_IN_ADDRESS = re.compile(r"://([^\s/:@]*)(?::([^\s/]*))?@")  # as in `https://user:password@host`
# A name and a value in any format: `name=value`, `"name": "value"`, `<name>value` or `password value`.
_SETTING = re.compile(r"""(\w[\w.-]{0,80})["']?(?: *[=:>] *|(?<=password)\s+|" value=)["']?([^\s"'<;&]+)""")
_SHORTEST = 8  # characters; a shorter value is never a secret
_LONG_LINE = 20  # characters; from this length on, one line of a longer secret may be a secret by itself


def watch(project: Project) -> None:
    """Mask this project's secrets from now on. They are collected when the first text is masked."""
    masking.use(partial(_collect, project), is_public=partial(_is_committed, project.git))


def _words(name: str) -> list[str]:
    """The words of a name in upper case: API and KEY for both `apiKey` and `api_key`."""
    return re.findall(r"[A-Z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())


def is_secret_name(name: str) -> bool:
    if name in ("PWD", "OLDPWD") or name.startswith("GIT_CONFIG_"):
        return False
    return any(_STRONG_WORD.fullmatch(word) or _WEAK_WORD.fullmatch(word) for word in _words(name))


def has_login(value: str) -> bool:
    """Whether a value holds an address with a password or a token in it."""
    return any(password or _looks_random(user) for user, password in _LOGIN_IN_ADDRESS.findall(value))


def without_logins(value: str) -> str:
    return _LOGIN_IN_ADDRESS.sub("://", value)


def _looks_random(value: str) -> bool:
    runs = re.findall(r"[A-Za-z0-9]{20,}", value)
    return any(re.search(r"\d", run) and re.search(r"[A-Za-z]", run) for run in runs)


def _is_ordinary(value: str, *, is_password: bool) -> bool:
    """Whether honest work could hold the same text by chance, as with `postgres` or `change-me-in-production`."""
    rest = _PLACEHOLDER.sub("", value.replace("_", " "))
    # A value that only points elsewhere: `${NAME}`, `$NAME`, `<your key>` or a path.
    is_reference = re.fullmatch(r"\$\{.*\}|\$[A-Z_]+|<.*>|(~|\.\.?)?(/[a-z_.][\w.-]*)+/?", value)
    if len(value) < _SHORTEST or len(rest) < 6 or is_reference or (os.path.isabs(value) and os.path.exists(value)):
        return True
    if rest.isdecimal():
        return not is_password
    is_words = rest.isalpha() and (rest.islower() or rest.isupper() or rest.istitle())
    return is_words and not (is_password and len(rest) >= 12)


def _only_describes(words: list[str], value: str) -> bool:
    """Whether a setting such as PASSWORD_HASHER=argon2id says something about a secret, and is none itself."""
    last = next((word for word in reversed(words) if word not in _STAGES), "")
    is_term = len(value) < _LONG_LINE and bool(value.isdecimal() or _TERM.fullmatch(value))
    return last in _LAST_WORDS or (is_term and not is_secret_name(last))


def secret_values(name: str, value: str, *, is_private: bool) -> Iterator[str]:
    """The secrets in one setting. `is_private` is for a `.env` file, where a random value counts under any name."""
    words = _words(name)
    value = value.strip()
    has_strong_word = any(map(_STRONG_WORD.fullmatch, words))
    if {"PUBLIC", "PUBLISHABLE"}.intersection(words) and not has_strong_word:
        return
    for user, password in _LOGIN_IN_ADDRESS.findall(value):
        if _looks_random(user) and not password:
            yield user
        yield from (form for form in (password, unquote(password)) if not _is_ordinary(form, is_password=True))
    is_address = bool(re.match(r"[\w+:]+://", value))
    if is_address or re.search(r"\w=[^=;]+;", value):  # a query, or a connection string
        for key, part in _SETTING.findall(value.rpartition("?")[2] if is_address else value):
            yield from secret_values(key, part, is_private=False)
    if is_address:
        is_secret = "WEBHOOK" in words and _looks_random(value)
        path = value.partition("?")[0].split("/")[3:]
        yield from (part for part in path if is_private and _looks_random(part))  # some services take their key there
    else:
        is_random = is_private and _looks_random(value) and " " not in value
        is_secret = (is_secret_name(name) or is_random) and not _only_describes(words, value)
    if is_secret and not _is_ordinary(value, is_password=has_strong_word):
        yield value
        yield from (line for line in re.split(r"\s+|\\n", value) if len(line) >= _LONG_LINE and _looks_random(line))


def _collect(project: Project) -> dict[str, str]:
    found: dict[str, str] = {}
    for pairs, is_private in (
        (_in_settings(project), False),
        (_in_env_files(project), True),
        (os.environ.items(), False),
    ):
        for name, value in pairs:
            found |= dict.fromkeys(secret_values(name, value, is_private=is_private), name)
    return found


def read_settings(file: Path) -> str:
    """Read another program's settings. A file that is unreadable or too large counts as empty."""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_BYTES:
            return normalise(file.read_text("utf-8", "replace"))
    return ""


def registry_files(project: Project) -> list[Path]:
    own = (project.root / name for name in REGISTRY_SETTINGS if "/" not in name)
    return [*(Path.home() / name for name in REGISTRY_SETTINGS), *own]


def _in_settings(project: Project) -> Pairs:
    others = [*(Path.home() / name for name in _LOGIN_FILES), project.git.common / "config"]
    for file in (*registry_files(project), *others):
        text = read_settings(file)
        yield from _SETTING.findall(text)
        yield from ((file.name, address) for address in re.findall(r"\w+://[^\s\"']+@", text))
    with suppress(Stop):  # the command itself reports a broken file
        config = loading.load(project.root, {})
        yield from (pair for engine in config.engines.values() for pair in engine.env.items())


def _in_env_files(project: Project) -> Pairs:
    top = project.git.top
    listed = project.git.ask("ls-files", "-z", "--others", "--directory") or ""
    files = {top / path for path in listed.split("\0")}
    files |= {file for folder in (*files, project.root) if _may_hold_env(folder) for file in folder.glob("*env*")}
    for file in sorted(file for file in files if kinds.is_env_file(file.name)):
        import dotenv  # slow to import, and many projects have no such file

        logging.getLogger("dotenv.main").disabled = True  # it warns of each line that it cannot parse
        text = read_settings(file)
        commented_out = re.findall(r"(?m)^[ \t]*#[# \t]*(.*=.*)", text)
        for part in (text, *commented_out):
            values = dotenv.dotenv_values(stream=io.StringIO(part), interpolate=False)
            yield from ((name, value) for name, value in values.items() if value)


def _may_hold_env(path: Path) -> bool:
    """Whether to look for `.env` files inside this path. Git lists an untracked folder, but not the files in it."""
    return not kinds.in_dependency_folder(path.name) and os.path.isdir(path)


def _is_committed(git: Git, value: bytes) -> bool:
    """Whether HEAD contains this value, which then is no secret. With several lines, one file must have them all."""
    search = "grep", "--quiet", "--fixed-strings", "--all-match", "-f", "-", "HEAD", "--"
    with suppress(Stop):
        return git.raw(*search, stdin=value, allow=(1, 128)).returncode == 0
    return False
