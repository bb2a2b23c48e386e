"""A worker's copy of a project's commits, and the files that its calls have changed, kept until they are fetched."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from vralphy.checkouts.checkout import Checkout
from vralphy.cluster import files
from vralphy.cluster.messages import Call, Open, Pack, Work
from vralphy.errors import Stop
from vralphy.files import write_file
from vralphy.journal.store import from_json, to_json
from vralphy.project.layout import Project
from vralphy.repo import kinds
from vralphy.repo.git import Git, GitError, environment

_TIP = "refs/vralphy/received"
# The worker's own settings must not change or hide an engine's work.
_SETTINGS = {
    "core.autocrlf": "false",
    "core.eol": "lf",
    "core.excludesFile": os.devnull,
    "core.attributesFile": os.devnull,
}


class _Running(Struct, tag=True):
    """The record of a call in progress. It has enough to collect the call's work even if the session dies."""

    job: str
    task: str
    base: str
    top: str
    sent: list[str]
    environment: list[str]  # the ignored and untracked paths from before the call, which are not sent back


class Mirror:
    def __init__(self, folder: Path, order: Open) -> None:
        top = folder / "mirror" / order.name
        self._calls = folder / "calls"
        argv = ["git", "init", "--quiet", "--template=", "--initial-branch=vralphy-mirror"]
        argv += [f"--object-format={order.object_format}", str(top)]
        subprocess.run(argv, env=environment(), stdin=subprocess.DEVNULL, check=True)
        git = Git(top)
        self._git = git
        for name, value in _SETTINGS.items():
            git.run("config", name, value)
        self.project = Project(git, git.top / order.prefix, plan=order.plan, is_mirror=True)
        self.project.root.mkdir(parents=True, exist_ok=True)
        with suppress(GitError):  # gc fails if the history came from a blobless clone
            git.run("-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")
        for prefix in ("refs/heads/", "refs/remotes/"):  # the coordinator sends the branches again in each session
            git.drop_refs(prefix)
        self._pack = bytearray()

    @property
    def commits(self) -> list[str]:
        tip = self._git.resolve(_TIP)
        return self._git.run("rev-list", "--first-parent", "-50", tip).split() if tip else []

    def receive(self, piece: Pack) -> None:
        self._pack += piece.data
        if not piece.commit:
            return
        git = self._git
        shallow = self._git.common / "shallow"
        git.raw("index-pack", "--stdin", "--fix-thin", stdin=bytes(self._pack))
        self._pack.clear()
        if piece.shallow:
            known = shallow.read_text().split() if shallow.exists() else []
            write_file(shallow, "".join(f"{commit}\n" for commit in {*known, *piece.shallow}))
        git.run("update-ref", _TIP, piece.commit)
        if piece.tags:  # a project may take its version from them
            git.drop_refs("refs/tags/")
        for refs in filter(None, (piece.tags, piece.branches)):
            git.raw("update-ref", "--stdin", stdin=os.fsencode(_updates(refs)), allow=(128,))

    def begin(self, order: Call, checkout: Checkout) -> None:
        """Record that a call is starting. This must come before the call's files are written to the checkout."""
        status = checkout.scan()
        outside = [*status.ignored, *(path for path, change in status.changes.items() if change.untracked)]
        running = _Running(
            job=order.job,
            task=order.task,
            base=order.checkout.commit,
            top=str(checkout.top),
            sent=[*order.files],
            environment=outside,
        )
        write_file(self._calls / order.job, to_json(running))

    def work_of(self, job: str) -> Work:
        """Return a call's work. The first time, it is collected from the checkout and stored on disk."""
        found: _Running | Work = from_json((self._calls / job).read_text(), _Running | Work)
        if isinstance(found, _Running):
            checkout = Checkout(self.project, Path(found.top))
            kept = self._calls.with_name("left") / job
            if not checkout.index.exists():
                raise Stop("its checkout is gone")
            found = structs.replace(_collect(found, checkout), left_in=str(kept))
            write_file(self._calls / job, to_json(found))
            _keep(checkout.top, found.left_out, kept)
        return found

    def leftovers(self) -> Iterator[Work]:
        """Yield the work of every call that the coordinator has not taken yet."""
        for file in sorted(self._calls.glob("[!.]*"), key=os.path.getmtime):
            try:
                yield self.work_of(file.name)
            except (Stop, ValueError):
                file.unlink()

    def drop(self, job: str) -> None:
        with suppress(FileNotFoundError):
            (self._calls / job).unlink()


def _keep(top: Path, paths: list[str], folder: Path) -> None:
    """Move files out of a checkout that will be reused. A submodule is copied, since the checkout still needs it."""
    for path in paths:
        with suppress(OSError):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if (top / path).is_dir() and not path.endswith("/"):
                shutil.copytree(top / path, folder / path, symlinks=True)
            else:
                shutil.move(top / path, folder / path)


def _updates(refs: dict[str, str]) -> str:
    return "".join(f"update {name} {target}\n" for name, target in refs.items())


def _collect(call: _Running, checkout: Checkout) -> Work:
    """Read everything that a call has changed in its checkout, except by-products such as caches."""
    project = checkout.project
    git = checkout.git
    status = checkout.scan()
    status.changes |= checkout.changed_submodules(is_noise=lambda path: kinds.is_by_product(git.top, path))
    staged = [path for path, letter in checkout.staged_inside(call.base).items() if letter == "A"]
    before = set(call.environment)

    def is_new(path: str) -> bool:
        return before.isdisjoint((path, *(f"{folder}/" for folder in Path(path).parents)))

    changed = {path for path, change in status.changes.items() if not change.untracked or is_new(path)}
    changed -= {path for path in changed if status.changes[path].untracked and kinds.is_by_product(git.top, path)}
    nested = {path for path in changed if path.endswith("/") or status.changes[path].submodule}
    newly_ignored = filter(is_new, status.ignored)
    handmade = (path for ignored in newly_ignored for path in kinds.handmade(git.top, ignored) if is_new(path))
    forced = [path for path in staged if path not in status.changes and is_new(path)]
    notes = (path for path in project.inputs_on_disk() if project.is_note(path))
    ignored_notes = (path for path in notes if path.startswith(tuple(status.ignored)))
    found, unsent = files.read(git.top, {*call.sent, *(changed - nested), *handmade, *forced, *ignored_notes})
    left_out = sorted({*nested, *unsent})
    return Work(job=call.job, task=call.task, base=call.base, files=found, forced=forced, left_out=left_out)
