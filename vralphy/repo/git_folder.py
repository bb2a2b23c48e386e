"""The `.git` of a private checkout, which lets an engine, a gate or a hook use git without reaching the user's.

It borrows the user's objects, and has copies of their refs and settings. It is thrown away and made again for each use.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from vralphy.files import delete, read_raw, signature, write_raw
from vralphy.repo.git import Git, files_under

Settings = list[tuple[str, str]]
_NO_PUSH = "vralphy-pushes-after-the-gate::"  # a push address that fails, and whose error message says why
_NO_COMMIT = "A command may not commit: vralphy does, once the gate is green. Tag or push in a later step."
# These settings describe the user's own folder, or would start work in the background.
_NOT_COPIED = re.compile(
    r"core\.(bare|worktree|hookspath|fsmonitor|splitindex|untrackedcache|repositoryformatversion)"
    r"|(extensions|include|includeif|index|gc|maintenance)\..*|lfs\.storage"
)
_PUSH_ADDRESS = re.compile(r"remote\..*\.pushurl|url\..*\.pushinsteadof")
_COPIED_FILES = "shallow", "info/attributes", "info/sparse-checkout"


class GitFolder:
    def __init__(self, source: Git, top: Path, *, modules: Path) -> None:
        """The repositories of submodules are kept in `modules`, outside this `.git`, so they are cloned only once."""
        self.path = top / ".git"
        self._source = source
        self._top = top
        self._modules = modules
        self._refs_as_made: object = None
        self._hooks = self.path / "hooks"

    def make(
        self, *, head: str | None, branch: str, index: Path, excluded: Iterable[str] = (), may_push: bool = False
    ) -> None:
        """Create the folder afresh. With no `branch`, HEAD is detached. The `excluded` paths are ignored by git."""
        source = self._source
        path = self.path
        delete(path)
        for folder in ("objects/info", "refs/heads", "refs/tags", "info", "hooks"):
            (path / folder).mkdir(parents=True)
        self._modules.mkdir(parents=True, exist_ok=True)
        (path / "modules").symlink_to(self._modules)
        write_raw(path / "objects/info/alternates", f"{source.common / 'objects'}\n")
        write_raw(path / "HEAD", f"ref: refs/heads/{branch}\n" if branch else f"{head}\n")
        self._write_refs(branch, head)
        self._write_settings(may_push=may_push)
        rules = "".join(f"\n{_ignore_rule(name)}" for name in excluded)
        users_rules = read_raw(source.common / "info/exclude") or ""
        write_raw(path / "info/exclude", users_rules + rules + "\n")
        for name in _COPIED_FILES:
            if (original := self._original(name)).is_file():
                shutil.copyfile(original, path / name)
        if (keys := self._original("git-crypt")).is_dir():
            shutil.copytree(keys, path / "git-crypt")
        if index.exists():
            shutil.copy2(index, path / "index")  # with its file times, which spare git from reading every file
        self._refs_as_made = self._ref_files()

    def _original(self, name: str) -> Path:
        """A linked worktree has some of git's files to itself, and shares the others."""
        own = self._source.dir / name
        return own if own.exists() else self._source.common / name

    def _write_refs(self, branch: str, head: str | None) -> None:
        form = "--format=%(refname) %(objectname) %(symref)"
        refs = {}
        for row in self._source.run("for-each-ref", form, "refs/heads", "refs/tags", "refs/remotes").splitlines():
            name, target, points_at = row.split(" ")
            if points_at:
                write_raw(self.path / name, f"ref: {points_at}\n")
            elif name != f"refs/heads/{branch}":
                refs[name] = target
        if branch and head:
            refs[f"refs/heads/{branch}"] = head
        write_raw(self.path / "packed-refs", "".join(f"{target} {name}\n" for name, target in refs.items()))

    def _write_settings(self, *, may_push: bool) -> None:
        settings = list(users_settings(self._source))
        if not may_push:
            settings = [(key, value) for key, value in settings if not _PUSH_ADDRESS.fullmatch(key)]
            remotes = [key for key, _ in settings if re.fullmatch(r"remote\..*\.url", key)]
            settings += [(key.removesuffix("url") + "pushurl", _NO_PUSH) for key in remotes]
            settings.append((f"url.{_NO_PUSH}.pushInsteadOf", ""))
        delete(self.path / "config")
        self._add_settings(settings)

    def _add_settings(self, settings: Settings) -> None:
        with (self.path / "config").open("a", encoding="utf-8", errors="surrogateescape") as file:
            for key, value in settings:
                section, _, name = key.rpartition(".")
                section, has_subsection, subsection = section.partition(".")
                header = f"{section} {_quoted(subsection)}" if has_subsection else section
                file.write(f"[{header}]\n\t{name} = {_quoted(value)}\n")

    def _ref_files(self) -> object:
        names = {"HEAD", "packed-refs", *files_under(self.path, "refs")}
        return {name: signature(self.path / name) for name in names}

    @property
    def has_moved_refs(self) -> bool:
        """Whether anything may have committed, stashed or switched here since it was made."""
        return self._ref_files() != self._refs_as_made

    def open(self) -> Git | None:
        """Reset this repository's settings, and open it. None if its `.git` has been removed or replaced."""
        is_ours = not self.path.is_symlink() and (self.path / "objects/info/alternates").is_file()
        if not (is_ours and (self.path / "HEAD").is_file() and (self.path / "refs").is_dir()):
            return None
        self._write_settings(may_push=False)
        return Git(self._top)

    def install_hooks(self) -> None:
        """Install the user's hooks in the same relative place, since a hook may find the project by its own path."""
        hooks = self._source.hooks
        if hooks.is_relative_to(self._source.common):
            for original in hooks.glob("*"):
                if original.suffix != ".sample":
                    self._copy_hook(original, self.path / "hooks" / original.name)
            hooks = self.path / "hooks"
        elif hooks.is_relative_to(self._source.top):
            hooks = self._top / hooks.relative_to(self._source.top)
        self._add_settings([("core.hooksPath", str(hooks))])
        self._hooks = hooks

    def _copy_hook(self, original: Path, target: Path) -> None:
        """Copy one hook. A link to a script in the project is pointed at this checkout's version of that script."""
        real = original.resolve()
        if real.is_relative_to(self._source.top) and not real.is_relative_to(self._source.common):
            own = self._top / real.relative_to(self._source.top)
            real = own if own.exists() else real
        if original.is_symlink() or real != original:
            target.symlink_to(real)
        elif original.is_dir():
            shutil.copytree(original, target)
        else:
            shutil.copy2(original, target)

    def forbid_commits(self) -> None:
        """Make `git commit` fail here, with a hook that --no-verify does not skip. Call `install_hooks` first."""
        hooks = (hook for hook in self._hooks.glob("*") if os.access(hook, os.X_OK))
        lines = {hook.name: f'exec {shlex.quote(str(hook))} "$@"' for hook in hooks}
        lines["prepare-commit-msg"] = f"echo '{_NO_COMMIT}' >&2; exit 1"
        for name, line in lines.items():
            write_raw(self.path / "step-hooks" / name, f"#!/bin/sh\n{line}\n")
            (self.path / "step-hooks" / name).chmod(0o700)
        self._add_settings([("core.hooksPath", str(self.path / "step-hooks"))])


@lru_cache(maxsize=4)
def users_settings(source: Git) -> tuple[tuple[str, str], ...]:
    """The settings for a private `.git`: the repository's own, and an identity that may depend on its folder."""
    fields = source.paths("config", "--list", "--show-scope", "-z")
    settings: Settings = []
    for scope, row in zip(fields[::2], fields[1::2], strict=True):
        key, has_value, value = row.partition("\n")
        is_own = scope in ("local", "worktree")
        if key == "core.hookspath" and not is_own:
            # Otherwise a set-up command would install its hooks in the user's global folder of hooks.
            settings.append((key, ".git/hooks"))
        elif re.fullmatch(r"remote\..*\.(push)?url", key) and value.startswith("."):
            settings.append((key, os.path.normpath(source.top / value)))
        elif (is_own and not _NOT_COPIED.fullmatch(key)) or key.startswith("user."):
            settings.append((key, value if has_value else "true"))
    return (
        *settings,
        ("core.repositoryFormatVersion", "1"),
        ("core.bare", "false"),
        ("core.fsmonitor", "false"),
        ("core.splitIndex", "false"),
        ("extensions.objectFormat", source.object_format),
        ("gc.auto", "0"),
        ("index.sparse", "false"),
        ("maintenance.auto", "false"),
    )


def _ignore_rule(path: str) -> str:
    """A line for `info/exclude` that matches this path. A newline cannot be escaped there, so it becomes `?`."""
    return "/" + re.sub(r"([][*?\\ ])", r"\\\1", path).replace("\n", "?")


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", value).replace("\n", "\\n") + '"'
