"""The run's tip: it follows what the user commits, takes what lands, and is delivered to the user's branch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from vralphy.checkouts.store import CheckoutStore
from vralphy.errors import BadFile
from vralphy.journal.events import Committed, Emit, Event
from vralphy.journal.store import Journal
from vralphy.journal.threads import SideBranch
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project
from vralphy.repo.entry import Entry
from vralphy.repo.saves import Saves
from vralphy.settings.config import GateConfig
from vralphy.tip import side as sides
from vralphy.tip.delivery import Delivery
from vralphy.tip.desk import Desk, Notify
from vralphy.tip.inputs import Texts, committed_edits, committed_text, edits_between, is_linked, merge_input, with_edits
from vralphy.tip.side import Destination
from vralphy.tip.state import Patch, Tip
from vralphy.tip.users_inputs import UsersInputs


class RunTip:
    """Keeps the commit that new work starts from in step with the user's branch, in both directions.

    Commits move by fast-forward. Inputs (the plan, the specs and `.vralphy/`) may be uncommitted, so they move
    separately, by a three-way merge of their texts. This class takes in what the user does on their branch, the
    "target", and what the run lands. `delivery` gives the result back to the user.
    """

    def __init__(
        self, store: CheckoutStore, destination: Destination, journal: Journal, *, notify: Notify, emit: Emit
    ) -> None:
        self._users = UsersInputs(store.project, is_carried=destination.carries_inputs)
        self.delivery = Delivery(store.project, destination, journal, users=self._users, notify=notify)
        self._store = store
        self._home = store.project
        self._git = store.project.git
        self._journal = journal
        self._notify = notify
        self._emit = emit
        self._held = sides.held_ref(self._home, destination.side)
        self._carried_code: dict[str, Entry] = {}  # the user's uncommitted files that go into the next commit
        self._plan = Plan("")
        self.listeners: list[Callable[[], None]] = []  # called whenever the tip has changed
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
        self.delivery.side.adopted |= {path: str(item) for path, item in adopted.items()}
        self.is_open = True

    def reopen(self) -> None:
        """Read the journal's record and all of the user's inputs again."""
        if self.destination.target:
            sides.hand_over_merged(self._home, self._journal)
        target, _ = self.delivery.branches()
        if target.checkout == self._git.top or not self.is_open:
            self._users.read()
        elif target.commit:
            edits = committed_edits(self._home, self.delivery.target_commit, target.commit)
            self._users.seen = with_edits(self._users.seen, edits)
        self.delivery.target_commit = target.commit
        self._users.skip_stashes_so_far()
        self._resume_from(self.delivery.load_record())

    @property
    def tip(self) -> Tip:
        return self._desk.tip

    @property
    def destination(self) -> Destination:
        return self.delivery.destination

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
        return self._desk.carried

    @property
    def carried_code(self) -> Mapping[str, Entry]:
        return self._carried_code

    def _resume_from(self, side: SideBranch | None) -> None:
        """Put the tip on a side branch's work, or on the user's branch if there is none or it has been merged."""
        if side and side.is_merged:
            self._keep_squashed(side)
        self.delivery.resume_from(side, run=self._run)
        side = self.delivery.side
        seen = self._users.seen
        edits = {
            path: merge_input(self._home, path, base=side.start.get(path), runs=text, users=seen.get(path))
            for path, text in side.inputs.items()
        }
        # Edits that the side branch has committed stand, though the user has since stashed or dropped their own copy.
        for path, text in committed_edits(self._home, side.origin, side.tip).items():
            if seen.get(path) == committed_text(self._home, side.origin, path):
                edits[path] = side.inputs.get(path, text)
        self._move(head=side.tip, inputs=with_edits(seen, edits))

    def _keep_squashed(self, side: SideBranch) -> None:
        """Save a merged side branch's work before the branch is reset, since a squash may have left some out."""
        target = self.delivery.target_commit
        if self._git.contains(target, side.tip):
            return
        saved = self._save_since_fork(side.tip, target, f"the branch {side.branch}, which has been merged")
        self._notify("start", f"{side.branch} has been merged, so it starts afresh; its old work is saved as {saved}")

    def _save_since_fork(self, commit: str, other: str, reason: str) -> int:
        base = self._git.ask("merge-base", commit, other)
        entries = {path: change.new for path, change in self._git.diff(base, commit).items()}
        return Saves(self._git).save_entries(base, entries, reason)

    def follow(self, *, edits_too: bool = False) -> None:
        """Take the user's new commits into the tip, and retry a delivery that has failed.

        With `edits_too`, also take their uncommitted answers and plan edits.
        """
        delivery = self.delivery
        target, side = delivery.branches()
        if side.commit != delivery.side.published:
            delivery.target_commit = target.commit or delivery.target_commit
            self._resume_from(sides.refreshed(self._home, delivery.record(self._desk)))
        self._users.note_stashes(delivery.target_commit)
        users = self._users.seen
        if target.commit and target.commit != delivery.target_commit:
            users = with_edits(users, committed_edits(self._home, delivery.target_commit, target.commit))
            for path in self._git.diff(delivery.target_commit or None, target.commit):
                self._carried_code.pop(path, None)
            delivery.target_commit = target.commit
        if edits_too:
            users = with_edits(users, self._users.uncommitted_edits(target, outside_git=self.tip.inputs))
        inputs = self._take_users_inputs(users)
        head = delivery.side.tip
        has_target_moved = delivery.target_commit != delivery.side.origin
        if has_target_moved and (not delivery.is_ahead or self._git.contains(delivery.target_commit, head)):
            head = delivery.target_commit
            delivery.side.origin = head
        if head != delivery.side.tip or inputs != self._desk.inputs:
            self._move(head=head, inputs=inputs)
        elif delivery.obstacle:
            delivery.deliver(self._desk)

    def _take_users_inputs(self, users: Texts) -> Texts:
        """The tip's inputs, with what the user has changed in theirs."""
        inputs = self._desk.inputs
        seen = self._users.seen
        for path, text in edits_between(seen, users).items():
            try:
                merged = merge_input(self._home, path, base=seen.get(path), runs=inputs.get(path), users=text)
            except BadFile as error:
                self._notify("plan", f"your plan does not fit the run's, and is taken as it is: {error}")
                merged = text
            inputs = with_edits(inputs, {path: merged})
        self._users.seen = users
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
            self._move(head=self.delivery.side.tip, inputs=inputs, tree=tree)

    def note_written(self, name: str) -> None:
        """Note that vralphy wrote an input, named from the project's root. `carry_written` adds it to the tip."""
        self._desk.note_written(self._home.prefix + name)

    def carry_written(self) -> None:
        if edits := self._desk.take_written():
            self._move(head=self.delivery.side.tip, inputs=with_edits(self._desk.inputs, edits), tree=self.tip.tree)

    def take_replayed(self, commit: str, *, onto: str, events: Sequence[Event]) -> None:
        """Move the tip to `commit`, after the undelivered commits have been rebased `onto` the user's branch."""
        self.delivery.side.origin = onto
        self._move(head=commit, inputs=self._desk.inputs, events=events)

    def take_commit(self, commit: str) -> None:
        """Move the tip forward to a commit that a user's command, such as `git pull`, made in a private checkout.

        If the commit does not contain the tip, its changes are saved instead.
        """
        head = self.delivery.side.tip
        if not self._git.contains(commit, self.tip.head):
            saved = self._save_since_fork(commit, head, "a command's commits, which no longer fit the tip")
            self._notify("left_out", f"a command made {commit:.8} while other work landed; it is saved as {saved}")
            return
        edits = committed_edits(self.project, head, commit)
        self._move(head=commit, inputs=with_edits(self._desk.inputs, edits))

    def _move(self, *, head: str, inputs: Texts, tree: str = "", events: Sequence[Event] = ()) -> None:
        """Set the tip, store it in the journal together with `events`, and then try to deliver it."""
        git = self._git
        if not tree:
            tree = git.make_tree(head, self._carried_code) if self._carried_code else git.tree_of(head)
        self._desk.show(head=head or None, tree=tree, inputs=inputs)
        self.delivery.side.tip = head
        git.run("update-ref", self._held, self.tip.commit)
        with self._journal.transaction():  # so that a crash cannot leave the new tip without its events, or the reverse
            self.delivery.save_record(self._desk)
            for event in events:
                self._emit(event)
        self.delivery.deliver(self._desk)
        for listener in self.listeners:
            listener()

    def start_delivering(self) -> None:
        """Deliver to the user's branch from now on. `threads merge` calls this once the tip has passed the gate."""
        self.delivery.destination = replace(self.destination, delivers=True)
        self.delivery.deliver(self._desk)

    def close(self) -> None:
        if self.is_open:
            self.carry_written()
            self.is_open = False
        if not self.delivery.stored:
            self._git.run("update-ref", "-d", self._held)
