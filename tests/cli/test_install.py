"""The package as users get it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.long
def test_the_installed_package_runs_the_demo(repo, source):
    for name in ("vralphy", "prompts"):
        shutil.copytree(CHECKOUT / name, repo.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, repo.root)
    repo.git("init", "-q")
    repo.commit("Release")
    site, wheels = repo.folder / "site", repo.folder / "wheels"

    def pip(*args):
        offline = "--no-deps", "--no-build-isolation", "--no-index", "-q"
        subprocess.run([sys.executable, "-m", "pip", *args, *offline], env=repo.env, check=True)

    target = f"git+file://{repo.root}"
    if source == "wheel":
        pip("wheel", str(repo.root), "-w", str(wheels))
        [target] = wheels.iterdir()
    pip("install", "--no-compile", "--target", str(site), str(target))
    shutil.rmtree(repo.root)
    env = repo.env | {"PYTHONPATH": str(site)}
    subprocess.run([site / "bin/vralphy", "demo", repo.root], env=env, cwd=repo.home, check=True)
    assert len(repo.subjects) == 3
    assert os.fspath(site) in repo.read(".vralphy/config.toml")
    assert (site / "vralphy/prompts/build.md").exists()
