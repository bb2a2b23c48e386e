"""The named scripts of a project: those in package.json files, and the targets of its Makefile or justfile."""

import re
from fnmatch import fnmatchcase

from vralphy.discovery.manifests import Manifests, is_member, table

_TASK_FILES = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile", "Justfile", ".justfile")}
# A target with its recipe, such as `test: build` and the indented lines below it. `NAME := value` does not match.
_RECIPE = re.compile(r"(?m)^@?(\w[\w.-]*)([^:=\n]*)::?(?![:=])(.*(?:\n+[ \t].*)*)")


class Scripts:
    def __init__(self, manifests: Manifests) -> None:
        self.manifests = manifests
        self.packages = {folder: manifests.data(folder, "package.json") for folder in manifests.folders("package.json")}

    def of_package(self, folder: str) -> dict[str, str]:
        return {name: str(body) for name, body in table(self.packages.get(folder), "scripts").items()}

    def targets(self, tool: str) -> dict[str, str]:
        """The targets of `make` or `just` in the project's root, each with its recipe."""
        manifests = self.manifests
        texts = [manifests.text(".", name) for name in _TASK_FILES[tool]]
        included = " ".join(re.findall(r"(?m)^-?include +(.*)", "\n".join(texts))).split()
        files = (file for file in manifests.files if any(fnmatchcase(file, glob) for glob in included))
        text = "\n".join([*texts, *(manifests.text(".", file) for file in files)])
        return {
            target: recipe
            for name, others, recipe in _RECIPE.findall(text)
            for target in ([name, *others.split()] if tool == "make" else [name])
        }

    def members(self, folder: str) -> list[str]:
        """The packages of the Node workspace in this folder."""
        globs = table(self.packages.get(folder)).get("workspaces")
        pnpm = self.manifests.data(folder, "pnpm-workspace.yaml")
        globs = pnpm.get("packages") or table(globs).get("packages", globs)
        return [other for other in self.packages if is_member(other, folder, globs)] if globs else []

    def called_by(self, command: str) -> str:
        """The text of the root's scripts that a command names. What those call in turn is not looked at."""
        words = re.findall(r"[\w:.-]+", command)
        scripts = [self.targets(tool) for tool in _TASK_FILES if tool in words]
        if {"npm", "pnpm", "yarn", "bun"}.intersection(words):
            scripts.append(self.of_package("."))
        return "\n".join(bodies[word] for bodies in scripts for word in words if word in bodies)
