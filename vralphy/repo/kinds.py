"""Telling files apart: source, by-products and secrets."""

import os
import re
from pathlib import Path

from vralphy.files import TEMPORARY_PREFIX
from vralphy.repo.git import files_under

_SOURCE = re.compile(
    r"\.(py|[cm]?[jt]sx?|vue|svelte|go|rs|java|kts?|scala|rb|php|swift|[ch]|cc|[ch]pp|cs|fs|exs?"
    r"|erl|hs|ml|lua|pl|pm|t|sh|bash|bats|dart|zig|clj|jl|r|sql)$",
    re.IGNORECASE,
)
# What tools leave behind, such as `node_modules/x`, `src/__pycache__/`, `.coverage` or `a.pyc`.
_BY_PRODUCT = re.compile(
    r"(^|/)(node_modules|bower_components|\.venv|__pycache__|\.(pytest|mypy|ruff)_cache|\.[tn]ox"
    r"|\.hypothesis|\.eggs|[^/]+\.egg-info|htmlcov|\.nyc_output|\.gradle|\.next|\.nuxt|\.turbo"
    r"|\.parcel-cache|\.pnpm-store|\.cache)(/|$)"
    rf"|(^|/)(\.coverage(\.[^/]+)?|\.DS_Store|\.eslintcache|{re.escape(TEMPORARY_PREFIX)}\d+)$"
    r"|\.(py[co]|sw[op])$"
)
# Generated code such as `dist/a.js`, and any folder whose name starts with a dot. People ignore these on purpose.
_OUTPUT = re.compile(r"(^|/)(dist|build|out|target|coverage|vendor|_build|generated|_version\.py)(/|$)|(^|/)\.[^/]+/")
_LOCK_FILE = re.compile(r"(\.lockb?|\.lockfile|[-.]lock\.(json|yaml|hcl)|shrinkwrap\.json|(^|/)go(\.work)?\.sum)$")
_FOLDER_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")  # such a file marks a virtual environment or a cache
_DOCUMENT = re.compile(
    r"\.(md|markdown|rst|adoc)$|(^|/)(docs?/.*\.(txt|png|jpe?g|gif|svg)|(README|CHANGE\w*|LICEN[CS]E|NEWS)(\.txt)?)$"
)
# Files that usually hold secrets, such as `.env`, `.env.local`, `id_rsa` or `a.p12`, but not `.env.example`.
_SECRET_NAME = re.compile(
    r"(^|/)(\.env(\.(?!.*(example|sample|template|dist|defaults|test|testing)$)[^/]+)?|id_(rsa|dsa|ecdsa|ed25519)"
    r"|\.netrc|\.pypirc|\.git-credentials|[^/]+\.(p12|pfx))$"
)
# Files of environment variables, such as `.env.test`, `.envrc` or `prod.env`, but not `.env.example`.
_ENV_FILE = re.compile(r"(?!.*(example|sample|template|dist|defaults)$)(\.env([.-].*|rc)?|.+\.env|\.flaskenv)")


def is_source(path: str) -> bool:
    return bool(_SOURCE.search(path))


def is_lock_file(path: str) -> bool:
    return bool(_LOCK_FILE.search(path))


def in_dependency_folder(path: str) -> bool:
    """Whether the name alone marks a path as installed or cached."""
    return bool(_BY_PRODUCT.search(path))


def is_cache(path: str) -> bool:
    """Whether a path is a by-product that no gate can need, unlike a folder of installed packages."""
    return in_dependency_folder(path) and not re.search(r"(node_modules|bower_components|\.venv)/$", path)


def is_mentioned(path: str, text: str) -> bool:
    """Whether a text mentions a file or folder. A source file is looked for without its extension, as in an import."""
    name = Path(path).stem if is_source(path) else Path(path).name
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))


def is_by_product(top: Path, path: str) -> bool:
    """Whether a new path is a cache, or part of a dependency folder."""
    if in_dependency_folder(path):
        return True
    folder = path
    while folder := folder.rpartition("/")[0]:
        if any(os.path.exists(f"{top}/{folder}/{marker}") for marker in _FOLDER_MARKERS):
            return True
    return False


def is_handmade(top: Path, path: str) -> bool:
    """Whether a path looks like a person's or an engine's work, and not like a tool's output."""
    return not (_OUTPUT.search(path) or is_by_product(top, path))


def handmade(top: Path, ignored: str) -> list[str]:
    """The files at or below an ignored path that do not look like a tool's output."""
    found = files_under(top, ignored, skip=lambda folder: not is_handmade(top, folder))
    return [path for path in found if is_handmade(top, path)]


def is_document(path: str) -> bool:
    return bool(_DOCUMENT.search(path))


def has_secret_name(path: str) -> bool:
    return bool(_SECRET_NAME.search(path))


def is_env_file(name: str) -> bool:
    return bool(_ENV_FILE.fullmatch(name))
