"""Following a command through package scripts, Makefiles, justfiles and shell files, to what it runs in the end."""

import posixpath
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from vralphy.project.manifests import Manifests, is_member, join, table

_TASK_FILES = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile", "Justfile", ".justfile")}
_RECIPE = re.compile(r"(?m)^@?(\w[\w.-]*)([^:\n]*)::?(?![:=])(.*)((?:\n+(?:[ \t]|#|ifn?(?:eq|def)|else\b|endif).*)*)")
_TOKEN = re.compile(r"""[();|&\n]|#.*|(?:"[^"]*"|'[^']*'|[^\s();|&])+""")
_FOLDER_FLAG = re.compile(r" (?:-C|--prefix|--dir|--cwd|--directory|--manifest-path)[ =](\S+?)(?:/Cargo.toml)?(?= |$)")
_ONE_MEMBER = re.compile(r" (?:--filter|-F|--workspace|--scope|workspace|(?<=npm )-w)[ =](\S+)")
_ALL_MEMBERS = {"-r", "--recursive", "recursive", "--workspaces", "-ws", "workspaces", "turbo", "lerna", "run-many"}
_NODE = {"npm", "pnpm", "yarn", "bun", "turbo", "lerna", "nx", "run-s", "run-p", "npm-run-all"}
_NOISE = {"echo", "printf", "set", "export", "exit", "true", "mkdir", "rm"}


class Script(NamedTuple):
    folder: str
    tool: str  # "make", "just" or "package.json"
    name: str


class Step(NamedTuple):
    folder: str
    text: str


@dataclass
class Trace:
    scripts: set[Script] = field(default_factory=set)
    steps: list[Step] = field(default_factory=list)


class Scripts:
    def __init__(self, manifests: Manifests) -> None:
        self.manifests, self.members = manifests, cache(self._members)
        self.packages = {folder: manifests.data(folder, "package.json") for folder in manifests.folders("package.json")}
        self.bodies = {
            Script(folder, "package.json", name): str(body)
            for folder, package in self.packages.items()
            for name, body in table(package, "scripts").items()
        }
        for tool, names in _TASK_FILES.items():
            for folder in manifests.folders("|".join(names)):
                texts = [*dict.fromkeys(manifests.text(folder, name) for name in names)]
                included = " ".join(re.findall(r"(?m)^-?include +(.*)", "\n".join(texts))).split()
                files = (file for file in manifests.files if any(fnmatchcase(file, join(folder, g)) for g in included))
                recipes = _recipes(tool, "\n".join([*texts, *(manifests.text(".", file) for file in files)]))
                self.bodies |= {Script(folder, tool, name): body for name, body in recipes.items()}

    def of(self, folder: str, tool: str) -> dict[str, str]:
        return {script.name: body for script, body in self.bodies.items() if script[:2] == (folder, tool)}

    def _members(self, folder: str) -> list[str]:
        """The packages of the Node workspace in this folder."""
        globs = table(self.packages.get(folder)).get("workspaces")
        pnpm = self.manifests.data(folder, "pnpm-workspace.yaml")
        globs = pnpm.get("packages") or table(globs).get("packages", globs)
        return [other for other in self.packages if is_member(other, folder, globs)] if globs else []

    def trace(self, command: str, folder: str = ".") -> Trace:
        trace = Trace()
        self._follow(command, folder, trace, ())
        return trace

    def _follow(self, command: str, folder: str, trace: Trace, callers: tuple[object, ...]) -> None:
        shells, words = [folder], list[str]()
        if len(callers) > 8 or len(trace.steps) > 2000:
            return
        for token in _TOKEN.findall(command.replace("\\\n", " ") + "\n"):
            if token not in "();|&\n":
                if not re.match(r"#|\d?>" if words else r"#|\w+=", token):
                    words.append(re.sub("[\"']", "", token))
                continue
            if words[:1] == ["cd"]:
                shells[-1] = join(shells[-1], words[-1])
            elif words and words[0] not in _NOISE:
                self._step(" ".join(words), shells[-1], trace, callers)
            shells = [*shells, shells[-1]] if token == "(" else shells[:-1] or shells if token == ")" else shells
            words = []

    def _step(self, text: str, folder: str, trace: Trace, callers: tuple[object, ...]) -> None:
        if moved := _FOLDER_FLAG.search(text):
            folder, text = join(folder, moved[1]), text.replace(moved[0], "")
        called = self._called(text, folder)
        for script, arguments in called.items():
            trace.scripts.add(script)
            if script not in callers:
                self._follow(f"{self.bodies[script]} {arguments}", script.folder, trace, (*callers, script))
        file = re.match(r"(?:(?:ba)?sh )?(\S+\.sh)( |$)", text)
        if file and file[1] not in callers and (body := self.manifests.text(folder, file[1])):
            self._follow(body, folder, trace, (*callers, file[1]))
        elif not called:
            trace.steps.append(Step(folder, text))

    def _called(self, text: str, folder: str) -> dict[Script, str]:
        """The scripts that one step starts, each with the arguments that it passes on."""
        text = re.sub(r"^(npx|pnpm exec|uv run|poetry run) ", "", text)
        tool, *words = _ONE_MEMBER.sub("", text).split() or [""]
        if tool in _TASK_FILES:
            return {script: "" for word in words if (script := Script(folder, tool, word)) in self.bodies}
        if tool not in _NODE or (tool == "bun" and words[:1] == ["test"]):
            return {}
        folders = self.members(folder) if _ALL_MEMBERS.intersection([tool, *words]) else [folder]
        if chosen := [glob.removeprefix("./") for glob in _ONE_MEMBER.findall(text)]:
            members = self.members(folder)
            names = {at: (at, posixpath.basename(at), str(self.packages[at].get("name"))) for at in members}
            folders = [at for at in names if any(fnmatchcase(name, glob) for name in names[at] for glob in chosen)]
        own = [script for script in self.bodies if script.folder in folders and script.tool == "package.json"]
        if tool not in ("npm", "pnpm", "yarn", "bun"):
            return {script: "" for script in own if any(fnmatchcase(script.name, word) for word in words)}
        for index, word in enumerate(words):
            if called := [script for script in own if script.name == word]:
                return dict.fromkeys(called, " ".join(w for w in words[index + 1 :] if w not in _ALL_MEMBERS))
            if word in ("exec", "dlx", "install"):
                break
        return {}


def _recipes(tool: str, text: str) -> dict[str, str]:
    """Each recipe as shell text: its prerequisites, then its lines, each in a shell of its own."""
    text = text.replace("\\\n", " ")
    values = dict(re.findall(r"(?m)^(\w+) *[:?]?= *(.*)", text)) | {"MAKE": "make"}
    recipes = dict[str, str]()
    for name, middle, needs, body in _RECIPE.findall(text):
        if tool == "make" and "=" in middle + re.split("[#;]", needs)[0]:  # a variable, not a rule
            continue
        needs, _, inline = needs.partition("#")[0].partition(";")
        lines = [f"{tool} {needs}"] * bool(needs.strip()) + [inline, *body.split("\n")]
        shell = "".join(f"({line.strip().lstrip('@+-')}\n)" for line in lines if line.strip())
        for _ in range(2):  # a variable is often made of others
            shell = re.sub(r"(?:\$[({]|\{\{ *)(\w+)(?: *\}\}|[)}])", lambda use: values.get(use[1], ""), shell)
        for target in [name, *middle.split()] if tool == "make" else [name]:
            recipes[target] = recipes.get(target, "") + shell
    return recipes
