"""Real package managers in the sandbox, on a fresh home. They install from the registries."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.projects
# How this machine reaches the registries.
NETWORK = "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS HTTPS_PROXY NO_PROXY".split()
PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["six"]\n'


def install(repo, *programs):
    if not all(map(shutil.which, programs)) and not os.environ.get("CI"):
        pytest.skip(f"needs {', '.join(programs)}")
    assert repo.offer(*programs)
    (repo.bin / "python3").symlink_to(os.path.realpath(sys.executable))
    repo.env |= {name: os.environ[name] for name in NETWORK if name in os.environ}


def by_hand(repo, *argv):
    subprocess.run(argv, cwd=repo.root, env=repo.env, check=True)


def test_uv_fills_a_cache_that_did_not_exist(confined):
    install(confined, "uv")
    files = {"pyproject.toml": PYPROJECT, ".gitignore": ".venv\nuv.lock\n"}
    confined.create(files=files, gate={"test": "uv run python -c 'import six'"}, sandbox_writable=["../log"])
    confined.run("build")
    assert confined.calls == ["build:one"]


@pytest.mark.parametrize(("flags", "npmrc"), [((), ""), (("--parallel", "2"), ""), ((), "store-dir=~/.cache/own\n")])
def test_pnpm_adds_a_package_and_keeps_to_the_users_store(confined, flags, npmrc):
    install(confined, "pnpm", "node")
    files = {"package.json": '{"name": "app"}', ".gitignore": "node_modules\n", "../home/.npmrc": npmrc}
    gate, threads = {"test": """node -e 'require("is-number")'"""}, {"setup": "pnpm install --frozen-lockfile"}
    confined.create(files=files, gate=gate, threads=threads, sandbox_writable=["../log"])
    by_hand(confined, "pnpm", "add", "is-number@7.0.0")
    confined.commit("Add a package")
    confined.engine(default="pnpm add ms@2.1.3 && tick")
    confined.run("build", *flags)
    assert (confined.calls, '"ms"' in confined.read("package.json")) == (["build:one"], True)
    assert not list(confined.folder.rglob(".pnpm-store"))
    by_hand(confined, "pnpm", "remove", "ms")


@pytest.mark.parametrize("flag", ["--sandbox", "--no-sandbox"])
def test_poetry_leaves_no_environment_behind(confined, flag):
    install(confined, "poetry")
    files = {"pyproject.toml": f"{PYPROJECT}[tool.poetry]\npackage-mode = false\n", ".gitignore": "poetry.lock\n"}
    gate, threads = {"test": "poetry run python -c 'import six'"}, {"setup": "poetry install"}
    confined.create(files=files, gate=gate, threads=threads, sandbox_writable=["../log"])
    confined.run("build", "--parallel", "2", flag)
    confined.run("cleanup", "--yes")
    assert (confined.calls, list(confined.folder.rglob("pyvenv.cfg"))) == (["build:one"], [])
