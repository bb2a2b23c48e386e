"""Making the tests in a private checkout see the code of that checkout.

An editable install points at the user's checkout, so tests would pass on code that nobody changed.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePath

from vralphy.checkouts.checkout import Checkout
from vralphy.checkouts.store import checkouts_home
from vralphy.errors import Stop
from vralphy.process import supervisor
from vralphy.project.layout import Project
from vralphy.sandbox.sandbox import Sandbox

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB")
REDIRECTED = (
    "installed a private checkout into the Python environment of your checkout; install your checkout there again"
)
# Files that most Python projects have, so that they do not identify this one.
_IN_ANY_PROJECT = re.compile(r"(tests?|docs?)/|(setup|conftest|noxfile)\.py$")
_MARKER = "vralphy-imports:"
# The probe runs in the project's own Python, of any version, and imports none of the project's code.
_PROBE = f"""
import importlib.util, json, os, sys
del sys.path[0]
found = []
finders = [module for name, module in list(sys.modules.items()) if name.startswith("__editable__")]
for name in sys.stdin.read().split() + [name for finder in finders for name in getattr(finder, "MAPPING", ())]:
    try:
        spec = importlib.util.find_spec(name)
        found += [os.path.dirname(place) for place in list(spec.submodule_search_locations or [spec.origin])[:1]]
    except Exception:
        pass
print("{_MARKER}" + json.dumps([sys.path, found]))
"""


def redirect_variables(checkout: Checkout) -> None:
    """Put the checkout's own folders first on each search path that names one of the user's."""
    home = checkout.home.git.top
    env = checkout.git.user_env
    for name in env.keys() & _SEARCH_PATHS:
        entries = env[name].split(os.pathsep)
        own = [str(checkout.top / Path(entry).resolve().relative_to(home)) for entry in entries if _is_in(entry, home)]
        env[name] = os.pathsep.join(dict.fromkeys([*own, *entries]))
    # uv and poetry would install this checkout into the user's active environment.
    env.pop("VIRTUAL_ENV", None)
    # These tools keep an environment for each project path. Put beside the checkout, it is deleted with it.
    env["POETRY_VIRTUALENVS_PATH"] = env["HATCH_DATA_DIR"] = str(checkout.tools / "environments")
    if (checkout.home.root / "Pipfile").exists():  # only for pipenv projects, since virtualenvwrapper reads it too
        env["WORKON_HOME"] = str(checkout.tools / "environments")


def _is_in(path: str, folder: Path) -> bool:
    return os.path.isabs(path) and Path(path).resolve().is_relative_to(folder)


def prefer(project: Project, roots: Iterable[str]) -> None:
    """Have Python look in these folders of the work tree first."""
    env = project.git.user_env
    if own := [str(project.git.top / root) for root in roots]:
        entries = [*own, *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
        env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(entries))


class PythonImports:
    """Asks each Python that the gate may use where it would find the project's code."""

    def __init__(self, project: Project, commands: Iterable[str], sandbox: Sandbox) -> None:
        assert project.home
        self._sandbox = sandbox
        self._project = project
        self._home = project.home
        self._commands = list(commands)
        files = [PurePath(path) for path in project.git.paths("ls-files", "-z", "--", "*.py")]
        self._folders = {folder for file in files for folder in file.parents}
        self._own_files = [file for file in files if not _IN_ANY_PROJECT.match(str(file))] or files
        packages = {file.parent for file in files if file.name == "__init__.py"}
        tops = (place for place in (*files, *self._folders) if place.parent not in packages)
        self._names = " ".join({place.stem for place in tops if place.stem.isidentifier()})

    async def isolate(self, *, has_setup: bool) -> list[str]:
        """Make Python import the checkout's code and not the user's. Raises Stop if that cannot be done.

        Returns the folders that had to be put first on PYTHONPATH.
        """
        self.check_commands()
        if has_setup and await self.home_is_redirected():
            raise Stop(f"[threads] setup has {REDIRECTED}, and have the set-up use an environment of its own")
        search_paths, import_folders = await self._ask(self._project)
        found = self._in_home([*search_paths, *import_folders])
        roots = list(dict.fromkeys(found.values()))
        prefer(self._project, roots)
        if not roots:
            return roots
        _, import_folders = await self._ask(self._project)
        if leaks := self._in_home(import_folders):
            raise Stop(
                f"in a private checkout Python imports {next(iter(leaks))}, so tests would not see the engine's"
                " work; give each checkout an environment of its own, with [threads] setup"
            )
        return roots

    async def home_is_redirected(self) -> bool:
        """Whether Python in the user's own checkout now imports from a private checkout."""
        search_paths, import_folders = await self._ask(self._home)
        return any(_is_in(place, checkouts_home(self._home)) for place in (*search_paths, *import_folders))

    def check_commands(self) -> None:
        """Raise Stop if a command names tracked files in the user's checkout by an absolute path.

        It may name untracked files there, such as a program in the user's virtual environment.
        """
        top = self._home.git.top
        for command in self._commands:
            relative = re.sub(r"\$\{?PWD\b\}?", ".", command)  # when it runs, $PWD is the private checkout
            words = (os.path.expanduser(os.path.expandvars(word)) for word in re.findall(r"[^\s'\";&|:()=]+", relative))
            text = " ".join([command, *(os.path.realpath(word) for word in words if os.path.isabs(word))])
            for rest in re.findall(rf"{re.escape(str(top))}(?![\w.-])/?([^\s'\";&|:)]*)", text):
                if self._project.git.ask("ls-files", "--", f"./{rest}"):
                    raise Stop(
                        f"`{command}` names {top / rest}, so it would test your checkout and not the engine's work;"
                        " make the path relative"
                    )

    def _in_home(self, places: list[str]) -> dict[str, str]:
        """Map each place that is a source folder of the user's checkout to its path within that checkout."""
        tops = {place: self._checkout_of(place) for place in places}
        inside = {place: Path(place).resolve().relative_to(top) for place, top in tops.items() if _is_in(place, top)}
        return {place: str(folder) for place, folder in inside.items() if folder in self._folders}

    def _checkout_of(self, place: str) -> Path:
        """The top of the user's checkout that `place` may lie in.

        A cluster worker does not know where its machine has a checkout of the project. So there, any git checkout
        around `place` that has some of the project's files counts.
        """
        path = Path(place).resolve()
        found = (top for top in (path, *path.parents) if self._home.is_mirror and os.path.exists(top / ".git"))
        top = next(found, self._home.git.top)
        is_other = top not in (self._home.git.top, self._project.git.top)
        if is_other and any(os.path.exists(top / file) for file in self._own_files):
            return top
        return self._home.git.top

    async def _ask(self, project: Project) -> tuple[list[str], list[str]]:
        """Ask each Python for its `sys.path`, and for the folders from which it would import the project's modules."""
        paths = []
        found = []
        pythons = self._interpreters(project) if self._folders else []
        for python in pythons:
            # Use the sandbox: Python runs code of installed packages as it starts, and an engine may have chosen those.
            confined = self._sandbox.confine(self._project, project.git.user_env)
            command = supervisor.Command(
                argv=[python, "-c", _PROBE],
                cwd=project.root,
                env=confined.env,
                timeout=60,
                stdin=self._names.encode(),
                wrapper=confined.wrapper if project.home else (),
            )
            _, output = await supervisor.run(command)
            for answer in re.findall(f"(?m)^{_MARKER}(.*]])$", output):
                paths += json.loads(answer)[0]
                found += json.loads(answer)[1]
        return paths, found

    def _interpreters(self, project: Project) -> list[str]:
        """The Pythons that the commands may use, one for each folder: the usual ones, and any beside their programs."""
        words = [word for command in self._commands for word in re.findall(r"[\w./+-]+", command)]
        pythons = []
        for word in ("python", "python3", ".venv/bin/python", "venv/bin/python", *words):
            name = str(project.root / word) if "/" in word else word
            if program := shutil.which(name, path=project.git.user_env.get("PATH")):
                is_python = re.fullmatch(r"(python|pypy)[\d.]*", Path(program).name)
                pythons.append(program if is_python else str(Path(program).resolve().with_name("python")))
        by_folder = {os.path.dirname(python): python for python in reversed(pythons) if os.access(python, os.X_OK)}
        return list(by_folder.values())
