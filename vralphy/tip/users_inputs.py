"""What a run knows of the inputs in the user's checkout, which they may edit, commit or stash at any time."""

from contextlib import suppress

from vralphy.errors import BadFile
from vralphy.files import read_raw
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project
from vralphy.repo.history import Branch
from vralphy.repo.status import scan, stashed_paths, stashes, unfinished_command
from vralphy.tip.inputs import Edits, Texts, committed_text, read_inputs, with_edits


class UsersInputs:
    """`seen` has the user's inputs as the run last read or wrote them. It is the base for merging their edits."""

    def __init__(self, home: Project, *, is_carried: bool) -> None:
        """Unless `is_carried`, the run sees no uncommitted change that could end up in one of its commits."""
        self.seen: Texts = {}
        self._home = home
        self._is_carried = is_carried
        self._stashes: set[str] = set()

    def read(self) -> None:
        home = self._home
        self.seen = read_inputs(home)
        if not self._is_carried:
            changed = filter(home.is_input, scan(home.git).changes)
            self.seen = with_edits(self.seen, {path: committed_text(home, "HEAD", path) for path in changed})

    def skip_stashes_so_far(self) -> None:
        self._stashes = stashes(self._home.git)

    def note_stashes(self, commit: str) -> None:
        """Keep `git stash` from looking as if the user had undone their edits to the inputs.

        The run keeps the text that it has read, and takes the text in `commit` as what the user now has.
        """
        git = self._home.git
        on_disk = {path: read_raw(git.top / path) for path in self.seen}
        if on_disk == self.seen:
            return
        for stash in stashes(git) - self._stashes:
            self._stashes.add(stash)
            paths = (path for path in stashed_paths(git, stash) if on_disk.get(path) != self.seen.get(path))
            committed = {path: committed_text(self._home, commit, path) for path in paths}
            self.seen = with_edits(self.seen, committed)

    def uncommitted_edits(self, target: Branch, *, outside_git: Texts) -> Edits:
        """The user's decisions, imported tasks and plan as they are on disk.

        Specs and settings are not read again during a run. A plan that does not parse may be half typed, so it is left
        for later.
        """
        home = self._home
        git = home.git
        takes_all = self._is_carried and target.checkout == git.top and not unfinished_command(git.dir)
        paths = [path for path in home.inputs_on_disk() if home.is_users_word(path)]
        is_plan_edited = read_raw(home.root / home.plan) != self.seen.get(home.plan_path)
        with suppress(BadFile):
            if is_plan_edited and Plan.of(home).validate().tasks:
                paths.append(home.plan_path)
        # If the user has switched to another branch, only the files outside git still belong to the target.
        return {path: read_raw(git.top / path) for path in paths if takes_all or path in outside_git}
