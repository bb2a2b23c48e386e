"""Plain data about a work tree."""

from msgspec import Struct, field

from vralphy.project.layout import PLAN
from vralphy.workspace.user_files import UserFiles


class TreeState(Struct, kw_only=True):
    """Stored in the journal by field name, so that another process can take over after a crash."""

    prefix: str
    branch: str
    base: str | None  # the commit that the next one goes on
    start_tree: str = field(name="floor")  # base plus carried: what an attempt is compared with
    carried: dict[str, str] = field(name="riders")  # uncommitted entries that go with the next green commit
    user_files: UserFiles = field(name="belongings")
    store: str  # the folder that holds their backups, and the private indexes
    config: str | None  # config.toml, or None if there is none
    protect: tuple[str, ...]
    excludes: str  # .git/info/exclude
    plan: str = PLAN  # the file, from the project's root
    added: set[str] = set()  # what the engine has staged with `git add`, which counts even if git ignores it
    removed: set[str] = set()  # the same for `git rm --cached`


class Tip(Struct, frozen=True):
    """What new work starts from: the branch, with the carried changes on top."""

    commit: str
    tree: str
    plan: str
    inputs: dict[str, str] = {}  # the guide, specs and settings that git ignores, by path


class Patch(Struct, frozen=True):
    """A change from one tree to another. Plan and guide come as text too, since git may ignore them."""

    base: str
    tree: str
    plan_before: str
    plan_after: str
    line: int | None = None  # of the task that it is for, in the plan before
    guide: str | None = None  # set if git ignores it and it has changed
    guide_before: str = ""
