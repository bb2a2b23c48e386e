"""The run's tip: it follows what the user commits, takes what lands, and is delivered to the user's branch."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from vralphy.checkouts.store import CheckoutStore
from vralphy.errors import BadFile, Stop
from vralphy.files import read_raw
from vralphy.journal.events import Committed, Emit, Event
from vralphy.journal.store import Journal
from vralphy.journal.threads import SideBranch, side_branches, store_side_branch
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project
from vralphy.repo import history
from vralphy.repo.deliver import InTheWay, OwnFiles, move_branch, write_texts
from vralphy.repo.entry import Entry
from vralphy.repo.git import GitError
from vralphy.repo.history import Branch
from vralphy.repo.saves import Saves
from vralphy.repo.status import scan, stashed_paths, stashes, unfinished_command
from vralphy.settings.config import GateConfig
from vralphy.text import listing
from vralphy.tip import side as sides
from vralphy.tip.desk import Desk, Notify
from vralphy.tip.inputs import (
    Edits,
    Texts,
    committed_edits,
    committed_text,
    edits_between,
    is_linked,
    merge_input,
    read_inputs,
    with_edits,
)
from vralphy.tip.side import WAITING, Destination
from vralphy.tip.state import Patch, Tip


class RunTip:
    """Keeps the commit that new work starts from in step with the user's branch, in both directions.

    Commits move by fast-forward. Inputs (the plan, the specs and `.vralphy/`) may be uncommitted, so they move
    separately, by a three-way merge of their texts. What cannot be delivered to the user's branch, the "target", waits
    on a side branch.

    The journal holds whatever the user's checkout lacks, so after a crash it says what has landed.
    """

    def __init__(
        self, store: CheckoutStore, destination: Destination, journal: Journal, *, notify: Notify, emit: Emit
    ) -> None:
        self.destination = destination
        self._store = store
        self._home = store.project
        self._git = store.project.git
        self._journal = journal
        self._notify = notify
        self._emit = emit
        self._held = sides.held_ref(self._home, destination.side)
        self._side = SideBranch(branch=destination.side, target=destination.target, origin="", tip="")
        self._stored: SideBranch | None = None
        self._seen: Texts = {}  # the user's inputs as last read or written, which is the base for merging them
        self._carried_code: dict[str, Entry] = {}  # the user's uncommitted files that go into the next commit
        self._plan = Plan("")
        self.target_commit = ""  # the commit of the user's branch when it was last read
        self.obstacle: Stop | None = None  # why the last delivery failed
        self.provisional: set[str] = set()  # vralphy's own new files, which the user gets only as part of a commit
        self.listeners: list[Callable[[], None]] = []  # called whenever the tip has changed
        self.has_delivered = False
        self.is_open = False

    def open(self, config: GateConfig, *, run: str, adopted: Mapping[str, Entry]) -> None:
        """Start from the user's branch, or from what earlier runs have left on the side branch."""
        if (self._home.root / self._home.plan).is_symlink():
            raise BadFile(self._home.plan, None, "is a symbolic link; put the file itself here")
        self._desk = Desk(self._store.take("tip", with_slot=False), config, self._notify)
        self._desk.project.git.head = self._held
        self._run = run
        self._carried_code = dict(adopted)
        self.reopen()
        self.first = self.tip  # where the run has started
        self._side.adopted |= {path: str(item) for path, item in adopted.items()}
        self.is_open = True

    def reopen(self) -> None:
        """Read the journal's record and all of the user's inputs again."""
        if self.destination.target:
            self._hand_over_merged()
        target, _ = self._branches()
        if target.checkout == self._git.top or not self.is_open:
            self._seen = read_inputs(self._home)
        elif target.commit:
            self._seen = with_edits(self._seen, committed_edits(self._home, self.target_commit, target.commit))
        self.target_commit = target.commit
        self._stashes = stashes(self._git)
        self._stored = self._side_in_journal()
        self._resume_from(self._stored)

    @property
    def project(self) -> Project:
        """The checkout that shows the tip's files. After writing an input there, call `note_written`."""
        return self._desk.project

    @property
    def plan(self) -> Plan:
        if self._plan.text != self.tip.plan:
            self._plan = Plan(self.tip.plan, self._home.plan).validate()
        return self._plan

    @property
    def carried(self) -> list[str]:
        """The paths whose changes go with the next commit."""
        return [*self._git.diff(self.tip.head, self.tip.commit)]

    @property
    def carried_code(self) -> Mapping[str, Entry]:
        return self._carried_code

    @property
    def is_ahead(self) -> bool:
        """Whether the tip has commits that the user's branch lacks."""
        return self._side.tip != self._side.origin

    @property
    def waiting_place(self) -> str:
        """Where undelivered commits are: the side branch's name, or a commit id if git could not create it.

        Git cannot create it if, for example, a branch named `vralphy` exists.
        """
        return self._side.branch if self._side.published else self._side.tip[:12]

    def own_commits(self) -> list[str]:
        return sides.own_commits(self._git, self._side, self.target_commit)

    @property
    def has_diverged(self) -> bool:
        """Whether the user's branch has moved under commits that wait for it, so that they must be replayed."""
        git = self._git
        side = self._side
        target = self.target_commit or None
        if not self.is_ahead or self.target_commit == side.origin or not target:
            return False
        is_rewound = git.contains(side.tip, side.origin or None) and not git.contains(target, side.origin or None)
        return is_rewound or not git.contains(side.tip, target)

    def _branches(self) -> list[Branch]:
        """The target and the side branch."""
        if self.destination.target:
            return history.read_branches(self._git, self.destination.target, self.destination.side)
        here = Branch(name="", commit=self._git.resolve("HEAD") or "", checkout=self._git.top)
        return [here, Branch(name="", commit="", checkout=None)]

    def _hand_over_merged(self) -> None:
        sides.refresh_all(self._home, self._journal)
        for side in side_branches(self._journal, merged_too=True):
            if side.is_merged and side.inputs and side.target == history.current_branch(self._git):
                store_side_branch(self._journal, side.branch, sides.hand_over_inputs(self._home, side))

    def _side_in_journal(self) -> SideBranch | None:
        name = self.destination.side
        side = next((side for side in side_branches(self._journal, merged_too=True) if side.branch == name), None)
        if not self.destination.target:
            return None
        if side:
            return side
        commit = self._branches()[1].commit
        if not commit:
            return None
        if not name.startswith(WAITING):
            raise Stop(f"the branch {name} exists already; name another with --branch")
        # The journal has been lost, but the branch still has the commits.
        origin = self._git.ask("merge-base", commit, self.target_commit) or ""
        return sides.refreshed(self._home, structs.replace(self._side, origin=origin, tip=commit, published=origin))

    def _resume_from(self, side: SideBranch | None) -> None:
        """Put the tip on a side branch's work, or on the user's branch if there is none or it has been merged."""
        if side and side.is_merged:
            self._keep_squashed(side)
        if side and not side.is_merged:
            self._side = structs.replace(side, target=self.destination.target)
        else:
            self._side = structs.replace(self._side, origin="", tip="", inputs={}, start={})
            self._side.published = self._branches()[1].commit
        side = self._side
        if not self.is_ahead:
            side.origin = self.target_commit
            side.tip = self.target_commit
        side.runs = [*dict.fromkeys([*side.runs, self._run])]
        edits = {
            path: merge_input(self._home, path, base=side.start.get(path), runs=text, users=self._seen.get(path))
            for path, text in side.inputs.items()
        }
        # Edits that the side branch has committed stand, though the user has since stashed or dropped their own copy.
        for path, text in committed_edits(self._home, side.origin, side.tip).items():
            if self._seen.get(path) == committed_text(self._home, side.origin, path):
                edits[path] = side.inputs.get(path, text)
        self._move(head=side.tip, inputs=with_edits(self._seen, edits))

    def _keep_squashed(self, side: SideBranch) -> None:
        """Save a merged side branch's work before the branch is reset, since a squash may have left some out."""
        if not self._git.contains(self.target_commit, side.tip):
            saved = self._save_since_fork(
                side.tip, self.target_commit, f"the branch {side.branch}, which has been merged"
            )
            self._notify(
                "start", f"{side.branch} has been merged, so it starts afresh; its old work is saved as {saved}"
            )

    def _save_since_fork(self, commit: str, other: str, reason: str) -> int:
        base = self._git.ask("merge-base", commit, other)
        entries = {path: change.new for path, change in self._git.diff(base, commit).items()}
        return Saves(self._git).save_entries(base, entries, reason)

    def follow(self, *, edits_too: bool = False) -> None:
        """Take the user's new commits into the tip, and retry a delivery that has failed.

        With `edits_too`, also take their uncommitted answers and plan edits.
        """
        target, side = self._branches()
        if side.commit != self._side.published:
            self.target_commit = target.commit or self.target_commit
            self._resume_from(sides.refreshed(self._home, self._record()))
        self._note_stashes()
        users = self._seen
        if target.commit and target.commit != self.target_commit:
            users = with_edits(users, committed_edits(self._home, self.target_commit, target.commit))
            for path in self._git.diff(self.target_commit or None, target.commit):
                self._carried_code.pop(path, None)
            self.target_commit = target.commit
        if edits_too:
            users = with_edits(users, self._uncommitted_edits(target))
        inputs = self._take_users_inputs(users)
        head = self._side.tip
        has_target_moved = self.target_commit != self._side.origin
        if has_target_moved and (not self.is_ahead or self._git.contains(self.target_commit, head)):
            head = self.target_commit
            self._side.origin = head
        if head != self._side.tip or inputs != self._desk.inputs:
            self._move(head=head, inputs=inputs)
        elif self.obstacle:
            self._deliver()

    def _note_stashes(self) -> None:
        """Keep `git stash` from looking as if the user had undone their edits to the inputs.

        The run keeps the text that it has read, and takes the committed text as what the user now has.
        """
        on_disk = {path: read_raw(self._git.top / path) for path in self._seen}
        if on_disk == self._seen:
            return
        for stash in stashes(self._git) - self._stashes:
            self._stashes.add(stash)
            paths = (path for path in stashed_paths(self._git, stash) if on_disk.get(path) != self._seen.get(path))
            committed = {path: committed_text(self._home, self.target_commit, path) for path in paths}
            self._seen = with_edits(self._seen, committed)

    def _uncommitted_edits(self, target: Branch) -> Edits:
        """The user's decisions, imported tasks and plan as they are on disk.

        Specs and settings are not read again during a run. A plan that does not parse may be half typed, so it is left
        for later.
        """
        home = self._home
        is_here = target.checkout == self._git.top and not unfinished_command(self._git.dir)
        paths = [path for path in home.inputs_on_disk() if home.is_users_word(path)]
        is_plan_edited = read_raw(home.root / home.plan) != self._seen.get(home.plan_path)
        with suppress(BadFile):
            if is_plan_edited and Plan.of(home).validate().tasks:
                paths.append(home.plan_path)
        # If the user has switched to another branch, only the files outside git still belong to the target.
        return {path: read_raw(self._git.top / path) for path in paths if is_here or path in self.tip.inputs}

    def _take_users_inputs(self, users: Texts) -> Texts:
        """The tip's inputs, with what the user has changed in theirs."""
        inputs = self._desk.inputs
        for path, text in edits_between(self._seen, users).items():
            try:
                merged = merge_input(self._home, path, base=self._seen.get(path), runs=inputs.get(path), users=text)
            except BadFile as error:
                self._notify("plan", f"your plan does not fit the run's, and is taken as it is: {error}")
                merged = text
            inputs = with_edits(inputs, {path: merged})
        self._seen = users
        return {path: text for path, text in inputs.items() if not is_linked(self.project.git.top, path)}

    def advance(self, patch: Patch, *, tree: str, plan: str, made: Committed | None = None) -> None:
        """Move the tip to the `tree` and `plan` that result from applying a patch to it.

        `made` is the commit that holds them. Without one, they are carried into the next commit.
        """
        inputs = with_edits(
            self._desk.inputs, committed_edits(self.project, self.tip.tree, tree, but=self._home.plan_path)
        )
        for path, (before, after) in patch.inputs.items():
            merged = merge_input(self.project, path, base=before, runs=after, users=inputs.get(path))
            inputs = with_edits(inputs, {path: merged})
        if plan != self.tip.plan:
            inputs[self._home.plan_path] = plan
        if made:
            self._carried_code = {}
            self._move(head=made.commit, inputs=inputs, tree=tree, events=[made])
        else:
            self._move(head=self._side.tip, inputs=inputs, tree=tree)

    def note_written(self, name: str) -> None:
        """Note that vralphy wrote an input, named from the project's root. `carry_written` adds it to the tip."""
        self._desk.note_written(self._home.prefix + name)

    def carry_written(self) -> None:
        if edits := self._desk.take_written():
            self._move(head=self._side.tip, inputs=with_edits(self._desk.inputs, edits), tree=self.tip.tree)

    def take_replayed(self, commit: str, *, onto: str, events: Sequence[Event]) -> None:
        """Move the tip to `commit`, after the undelivered commits have been rebased `onto` the user's branch."""
        self._side.origin = onto
        self._move(head=commit, inputs=self._desk.inputs, events=events)

    def take_commit(self, commit: str) -> None:
        """Move the tip forward to a commit that a user's command, such as `git pull`, made in a private checkout.

        If the commit does not contain the tip, its changes are saved instead.
        """
        if not self._git.contains(commit, self.tip.head):
            saved = self._save_since_fork(commit, self._side.tip, "a command's commits, which no longer fit the tip")
            self._notify("left_out", f"a command made {commit:.8} while other work landed; it is saved as {saved}")
            return
        edits = committed_edits(self.project, self._side.tip, commit)
        self._move(head=commit, inputs=with_edits(self._desk.inputs, edits))

    def _move(self, *, head: str, inputs: Texts, tree: str = "", events: Sequence[Event] = ()) -> None:
        """Set the tip, store it in the journal together with `events`, and then try to deliver it."""
        git = self._git
        if not tree:
            tree = git.make_tree(head, self._carried_code) if self._carried_code else git.tree_of(head)
        self.tip: Tip = self._desk.show(head=head or None, tree=tree, inputs=inputs)
        self._side.tip = head
        git.run("update-ref", self._held, self.tip.commit)
        with self._journal.transaction():  # so that a crash cannot leave the new tip without its events, or the reverse
            self._save_record()
            for event in events:
                self._emit(event)
        self._deliver()
        for listener in self.listeners:
            listener()

    def _unsent(self) -> Edits:
        """The inputs in which the tip differs from what the user has."""
        edits = edits_between(self._seen, self._desk.inputs)
        held_back = self.provisional.intersection(self.carried) if self.provisional else ()
        top = self.project.git.top
        return {path: text for path, text in edits.items() if path not in held_back and not is_linked(top, path)}

    def _record(self) -> SideBranch:
        unsent = self._unsent()
        return structs.replace(self._side, inputs=unsent, start={path: self._seen.get(path) for path in unsent})

    def _save_record(self) -> None:
        record = self._record()
        is_needed = self.is_ahead or record.inputs or record.published
        stored = record if is_needed else None
        if self.destination.target and stored != self._stored:
            store_side_branch(self._journal, record.branch, stored)
            self._stored = stored

    def _deliver(self) -> None:
        """Give the user the tip's commits and inputs. What fails stays on the side branch, to be retried later."""
        self.obstacle = None
        if not (self.is_ahead or self._side.published or self._unsent()):
            return
        target, side = self._branches()
        for step, branch in ((self._deliver_to, target), (self._publish, side)):
            try:
                step(branch)
            except (InTheWay, BadFile, GitError) as problem:
                self.obstacle = self.obstacle or problem
            except OSError as error:
                self.obstacle = self.obstacle or InTheWay(str(error))
        self._save_record()

    def _deliver_to(self, target: Branch) -> None:
        if not self.destination.delivers:
            return
        if self.is_ahead and (target.commit != self.target_commit or self.has_diverged):
            cause = "has moved, and the commits do not fit it yet" if target.commit else "has been deleted"
            raise InTheWay(f"{target.name} {cause}")
        self._note_stashes()
        top = self._git.top
        unsent = self._unsent()
        is_here = target.checkout == top
        texts = {
            path: merge_input(self._home, path, base=self._seen.get(path), runs=text, users=read_raw(top / path))
            for path, text in unsent.items()
            if is_here or path in self.tip.inputs
        }
        moves_users_checkout = self.is_ahead and is_here
        if self.is_ahead:
            kept = {*self._seen, *self._desk.inputs, *self._no_longer_tracked(target)}
            adopted = {path: Entry.parse(text) for path, text in self._side.adopted.items()}
            own = OwnFiles(kept=kept, texts=texts, adopted=adopted)
            move_branch(self._git, target, self._side.tip, own)
            self.target_commit = self._side.tip
            self._side.origin = self._side.tip
            if not is_here:
                self._warn_if_switching_back_fails(target)
            self._side.adopted = {}
            self.has_delivered = True
        if not moves_users_checkout:  # otherwise `move_branch` wrote the texts, and the user may have edited them since
            write_texts(top, texts)
        # While the user is on another branch, uncommitted changes cannot be given to them, so those stay unsent.
        pending = set() if is_here else set(self.carried)
        self._seen = with_edits(self._seen, {path: text for path, text in unsent.items() if path not in pending})

    def _warn_if_switching_back_fails(self, target: Branch) -> None:
        """`git switch` takes uncommitted inputs along, and refuses to go back once the branch has changed them."""
        delivered = filter(self._home.is_input, self._git.diff(target.commit or None, self.target_commit))
        if target.checkout:
            return
        if edited := scan(self._git).changes.keys() & delivered:
            text = f"{target.name} now has commits with {listing(edited)}, which you have uncommitted too"
            self._notify("waiting", f"{text}; `git stash -u` lets you switch back")

    def _no_longer_tracked(self, target: Branch) -> list[str]:
        """The files that the tip deletes from git and also ignores.

        A task that takes a database or `.env` out of git does not mean to delete the user's copy.
        """
        changes = self._git.diff(target.commit or None, self._side.tip)
        deleted = [f"./{path}\0" for path, change in changes.items() if not change.new]
        if not deleted:
            return []
        names = os.fsencode("".join(deleted))
        ignored = self.project.git.raw("check-ignore", "--no-index", "-z", "--stdin", stdin=names, allow=(1, 128))
        return [path.removeprefix("./") for path in os.fsdecode(ignored.stdout).split("\0")]

    def _publish(self, branch: Branch) -> None:
        """Move the side branch to the tip while the target lacks commits, and delete it once the target has them."""
        side = self._side
        if branch.commit != side.published:  # a person has just moved it, and `follow` takes that first
            raise InTheWay(f"{branch.name} has moved")
        if self.is_ahead and branch.commit != side.tip:
            move_branch(self._git, branch, side.tip)
            side.published = side.tip
        elif branch.commit and not self.is_ahead and not branch.checkout:
            self._git.run("update-ref", "-d", f"refs/heads/{branch.name}", branch.commit)
            side.published = ""

    def start_delivering(self) -> None:
        """Deliver to the user's branch from now on. `threads merge` calls this once the tip has passed the gate."""
        self.destination = replace(self.destination, delivers=True)
        self._deliver()

    def close(self) -> None:
        if self.is_open:
            self.carry_written()
            self.is_open = False
        if not self._stored:
            self._git.run("update-ref", "-d", self._held)
