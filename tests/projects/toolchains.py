"""This machine's Node, Python and Rust, laid out in a scratch home as nvm, pyenv and rustup would have them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def install_toolchains_at_home(repo):
    """For the programs that the repository offers. One that belongs to the system cannot be moved, and stays."""
    folders = []
    if (repo.bin / "uv").exists():
        _install_python(repo)
    if (repo.bin / "node").exists():
        folders.append(_install_node(repo))
    if (repo.bin / "cargo").exists() and shutil.which("rustup"):
        folders.append(_install_rust(repo))
    repo.env["PATH"] += "".join(f"{os.pathsep}{folder}" for folder in folders)


def _copy(source, target):
    """With hard links where that can be, since a toolchain is large."""
    target.parent.mkdir(parents=True, exist_ok=True)
    options = "-al" if os.stat(source).st_dev == target.parent.stat().st_dev and os.geteuid() == 0 else "-a"
    subprocess.run(["cp", options, os.path.realpath(source), target], check=True)


def _install_python(repo):
    program = Path(os.path.realpath(sys.executable))
    folder = repo.home / ".pyenv/versions/3"
    if sys.base_prefix not in ("/usr", "/usr/local"):
        _copy(sys.base_prefix, folder)
        program = folder / "bin" / program.name
    repo.env["UV_PYTHON"] = str(program)


def _install_node(repo):
    folder = repo.home / ".nvm/versions/node/current/bin"
    _copy(repo.bin / "node", folder / "node")
    (repo.bin / "node").unlink()
    return folder


def _install_rust(repo):
    folder = repo.home / ".cargo/bin"
    sysroot = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    _copy(sysroot, repo.home / ".rustup/toolchains" / sysroot.name)
    repo.write({"../home/.rustup/settings.toml": f'version = "12"\ndefault_toolchain = "{sysroot.name}"\n'})
    _copy(shutil.which("rustup"), folder / "rustup")
    for name in ("cargo", "rustc", "rustdoc"):
        (repo.bin / name).unlink()
        (folder / name).symlink_to("rustup")
    return folder
