"""Plain data about the files of a run."""

from msgspec import Struct


class Tip(Struct, frozen=True, kw_only=True):
    """What new work starts from: the run's newest commit, plus uncommitted changes "carried" into the next one."""

    head: str | None  # the newest commit; None before the repository's first
    commit: str  # `head`, or a commit on no branch that adds what is carried
    tree: str
    plan: str
    inputs: dict[str, str] = {}  # by path, the texts of vralphy's own files that stay outside git, such as specs


class Patch(Struct, frozen=True, kw_only=True):
    """A change from one tree to another. The plan comes as text too, since git may ignore it."""

    base: str
    tree: str
    plan_before: str
    plan_after: str
    line: int | None = None  # the line in `plan_before` of the task that the change is for
    inputs: dict[str, tuple[str | None, str]] = {}  # (before, after) for its other changed files outside git

    @classmethod
    def empty(cls, tip: Tip) -> "Patch":
        return cls(base=tip.tree, tree=tip.tree, plan_before=tip.plan, plan_after=tip.plan)

    @property
    def is_empty(self) -> bool:
        return self.base == self.tree and self.plan_before == self.plan_after and not self.inputs
