"""Bringing a run's commits and inputs to the user's branch, and keeping on a side branch what cannot get there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from vralphy.errors import BadFile, Stop
from vralphy.files import read_raw
from vralphy.journal.store import Journal
from vralphy.journal.threads import SideBranch, side_branches, store_side_branch
from vralphy.project.layout import Project
from vralphy.repo import history
from vralphy.repo.deliver import InTheWay, OwnFiles, move_branch, write_texts
from vralphy.repo.entry import Entry
from vralphy.repo.git import GitError
from vralphy.repo.history import Branch
from vralphy.repo.status import scan
from vralphy.text import listing
from vralphy.tip import side as sides
from vralphy.tip.desk import Desk, Notify
from vralphy.tip.inputs import Edits, edits_between, is_linked, merge_input, with_edits
from vralphy.tip.side import WAITING, Destination
from vralphy.tip.users_inputs import UsersInputs


class Delivery:
    """Knows how far the user's branch, the "target", is behind the run, and moves it forward.

    The journal holds whatever the user's checkout lacks, so after a crash it says what has landed.
    """

    def __init__(
        self, home: Project, destination: Destination, journal: Journal, *, users: UsersInputs, notify: Notify
    ) -> None:
        self.destination = destination
        self.side = SideBranch(branch=destination.side, target=destination.target, origin="", tip="")
        self.stored: SideBranch | None = None  # the record that is in the journal
        self.target_commit = ""  # the commit of the user's branch when it was last read
        self.obstacle: Stop | None = None  # why the last delivery failed
        self.provisional: set[str] = set()  # vralphy's own new files, which the user gets only as part of a commit
        self.has_delivered = False
        self._home = home
        self._git = home.git
        self._journal = journal
        self._users = users
        self._notify = notify

    @property
    def is_ahead(self) -> bool:
        """Whether the run has commits that the user's branch lacks."""
        return self.side.tip != self.side.origin

    @property
    def waiting_place(self) -> str:
        """Where undelivered commits are: the side branch's name, or a commit id if git could not create it.

        Git cannot create it if, for example, a branch named `vralphy` exists.
        """
        return self.side.branch if self.side.published else self.side.tip[:12]

    def own_commits(self) -> list[str]:
        return sides.own_commits(self._git, self.side, self.target_commit)

    @property
    def has_diverged(self) -> bool:
        """Whether the user's branch has moved under commits that wait for it, so that they must be replayed."""
        git = self._git
        side = self.side
        target = self.target_commit or None
        if not self.is_ahead or self.target_commit == side.origin or not target:
            return False
        is_rewound = git.contains(side.tip, side.origin or None) and not git.contains(target, side.origin or None)
        return is_rewound or not git.contains(side.tip, target)

    def branches(self) -> list[Branch]:
        """The target and the side branch."""
        if self.destination.target:
            return history.read_branches(self._git, self.destination.target, self.destination.side)
        here = Branch(name="", commit=self._git.resolve("HEAD") or "", checkout=self._git.top)
        return [here, Branch(name="", commit="", checkout=None)]

    def load_record(self) -> SideBranch | None:
        """What earlier runs have left on the side branch."""
        self.stored = self._find_record() if self.destination.target else None
        return self.stored

    def _find_record(self) -> SideBranch | None:
        name = self.destination.side
        for side in side_branches(self._journal, merged_too=True):
            if side.branch == name:
                return side
        commit = self.branches()[1].commit
        if not commit:
            return None
        if not name.startswith(WAITING):
            raise Stop(f"the branch {name} exists already; name another with --branch")
        # The journal has been lost, but the branch still has the commits.
        origin = self._git.ask("merge-base", commit, self.target_commit) or ""
        return sides.refreshed(self._home, structs.replace(self.side, origin=origin, tip=commit, published=origin))

    def resume_from(self, side: SideBranch | None, *, run: str) -> None:
        """Go on with a side branch's work. If there is none, or it has been merged, start at the target."""
        if side and not side.is_merged:
            self.side = structs.replace(side, target=self.destination.target)
        else:
            published = self.branches()[1].commit
            self.side = structs.replace(self.side, origin="", tip="", inputs={}, start={}, published=published)
        if not self.is_ahead:
            self.side.origin = self.target_commit
            self.side.tip = self.target_commit
        self.side.runs = [*dict.fromkeys([*self.side.runs, run])]

    def record(self, desk: Desk) -> SideBranch:
        """The side branch, with the inputs that the user does not have yet."""
        unsent = self._unsent(desk)
        return structs.replace(self.side, inputs=unsent, start={path: self._users.seen.get(path) for path in unsent})

    def save_record(self, desk: Desk) -> None:
        record = self.record(desk)
        is_needed = self.is_ahead or record.inputs or record.published
        stored = record if is_needed else None
        if self.destination.target and stored != self.stored:
            store_side_branch(self._journal, record.branch, stored)
            self.stored = stored

    def _unsent(self, desk: Desk) -> Edits:
        """The inputs in which the tip differs from what the user has."""
        edits = edits_between(self._users.seen, desk.inputs)
        held_back = self.provisional.intersection(desk.carried) if self.provisional else ()
        top = desk.project.git.top
        return {path: text for path, text in edits.items() if path not in held_back and not is_linked(top, path)}

    def deliver(self, desk: Desk) -> None:
        """Give the user the commits and inputs of the tip on the desk. What fails stays on the side branch."""
        self.obstacle = None
        if not (self.is_ahead or self.side.published or self._unsent(desk)):
            return
        target, side = self.branches()
        with self._noting_obstacle():
            self._deliver_to(target, desk)
        with self._noting_obstacle():
            self._publish(side)
        self.save_record(desk)

    @contextmanager
    def _noting_obstacle(self) -> Iterator[None]:
        try:
            yield
        except (InTheWay, BadFile, GitError) as problem:
            self.obstacle = self.obstacle or problem
        except OSError as error:
            self.obstacle = self.obstacle or InTheWay(str(error))

    def _deliver_to(self, target: Branch, desk: Desk) -> None:
        if not self.destination.delivers:
            return
        if self.is_ahead and (target.commit != self.target_commit or self.has_diverged):
            cause = "has moved, and the commits do not fit it yet" if target.commit else "has been deleted"
            raise InTheWay(f"{target.name} {cause}")
        users = self._users
        users.note_stashes(self.target_commit)
        top = self._git.top
        unsent = self._unsent(desk)
        is_here = target.checkout == top
        texts = {
            path: merge_input(self._home, path, base=users.seen.get(path), runs=text, users=read_raw(top / path))
            for path, text in unsent.items()
            if is_here or path in desk.tip.inputs
        }
        moves_users_checkout = self.is_ahead and is_here
        if self.is_ahead:
            kept = {*users.seen, *desk.inputs, *self._no_longer_tracked(target, desk)}
            adopted = {path: Entry.parse(text) for path, text in self.side.adopted.items()}
            own = OwnFiles(kept=kept, texts=texts, adopted=adopted)
            move_branch(self._git, target, self.side.tip, own)
            self.target_commit = self.side.tip
            self.side.origin = self.side.tip
            if not is_here:
                self._warn_if_switching_back_fails(target)
            self.side.adopted = {}
            self.has_delivered = True
        if not moves_users_checkout:  # otherwise `move_branch` wrote the texts, and the user may have edited them since
            write_texts(top, texts)
        # While the user is on another branch, uncommitted changes cannot be given to them, so those stay unsent.
        pending = set() if is_here else set(desk.carried)
        users.seen = with_edits(users.seen, {path: text for path, text in unsent.items() if path not in pending})

    def _warn_if_switching_back_fails(self, target: Branch) -> None:
        """`git switch` takes uncommitted inputs along, and refuses to go back once the branch has changed them."""
        if target.checkout:
            return
        delivered = filter(self._home.is_input, self._git.diff(target.commit or None, self.target_commit))
        if edited := scan(self._git).changes.keys() & delivered:
            text = f"{target.name} now has commits with {listing(edited)}, which you have uncommitted too"
            self._notify("waiting", f"{text}; `git stash -u` lets you switch back")

    def _no_longer_tracked(self, target: Branch, desk: Desk) -> list[str]:
        """The files that the tip deletes from git and also ignores.

        A task that takes a database or `.env` out of git does not mean to delete the user's copy.
        """
        changes = self._git.diff(target.commit or None, self.side.tip)
        deleted = [f"./{path}\0" for path, change in changes.items() if not change.new]
        if not deleted:
            return []
        names = os.fsencode("".join(deleted))
        ignored = desk.project.git.raw("check-ignore", "--no-index", "-z", "--stdin", stdin=names, allow=(1, 128))
        return [path.removeprefix("./") for path in os.fsdecode(ignored.stdout).split("\0")]

    def _publish(self, branch: Branch) -> None:
        """Move the side branch to the tip while the target lacks commits, and delete it once the target has them."""
        side = self.side
        if branch.commit != side.published:  # a person has just moved it, and the run takes their change first
            raise InTheWay(f"{branch.name} has moved")
        if self.is_ahead and branch.commit != side.tip:
            move_branch(self._git, branch, side.tip)
            side.published = side.tip
        elif branch.commit and not self.is_ahead and not branch.checkout:
            self._git.run("update-ref", "-d", f"refs/heads/{branch.name}", branch.commit)
            side.published = ""
