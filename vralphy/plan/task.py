"""One task of the plan, and the meaning of its fields."""

import re
from dataclasses import dataclass, field

from vralphy.plan.line import OPEN
from vralphy.project.markdown import as_typed, unescaped
from vralphy.text import one_line

_EMPTY_VALUES = ("", "none", "-", "—", "n/a", "nothing")


@dataclass
class Task:
    heading: str  # the text after the checkbox
    state: str = OPEN
    id: str = ""
    title: str = ""
    section: str = ""  # the Markdown heading above it
    line: int = 0  # index of its first line; `end` is one past its last
    end: int = 0
    indent: int = 0  # negative if the task is itself a Markdown heading
    mark: tuple[int, int] = (0, 0)  # the columns between the brackets
    fields: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # by name, each line's index and value
    open_steps: list[str] = field(default_factory=list)
    done_steps: int = 0
    optional: bool = False

    @property
    def label(self) -> str:
        return one_line(self.heading)

    def values(self, name: str) -> list[str]:
        read = as_typed if name in ("check", "files", "spec") else unescaped
        found = (read(value) for _, value in self.fields.get(name, ()))
        return [value for value in found if value.lower().rstrip(".") not in _EMPTY_VALUES]

    def words(self, name: str) -> list[str]:
        return [word for value in self.values(name) for word in split_words(value)]

    @property
    def checks(self) -> list[str]:
        """The commands in the `check` fields. If a value starts with `code`, the text after that is a remark."""
        commands = []
        for value in self.values("check"):
            quoted = re.match(r"(`+)(.+?)\1(?!`)", value)
            commands.append(quoted[2].strip() if quoted else value)
        return commands

    @property
    def globs(self) -> tuple[str, ...]:
        """The patterns in the `files` field. A remark in parentheses is dropped; `app/(shop)/**` is kept."""
        found = []
        for value in self.values("files"):
            value = re.sub(r"(?<=\s)\([^()]*\)(?!/)", "", value)
            # A pattern is in backticks, or else it ends at a space, comma or semicolon outside braces.
            for quoted, bare in re.findall(r"`([^`]+)`|((?:\{[^{}]*\}|[^\s,;`])+)", value):
                word = (quoted or bare.rstrip(".") or bare).removeprefix("./")
                braces = re.fullmatch(r"([^{]*)\{([^{}]*)\}(.*)", word)  # as in `src/{a,b}.py`
                if braces:
                    found += [braces[1] + part.strip() + braces[3] for part in braces[2].split(",")]
                else:
                    found.append(word)
        return tuple("**" if word in (".", "") else word for word in found if word.lower() not in ("and", "&"))

    @property
    def scenarios(self) -> list[str]:
        """The scenario ids in the `scenario` field. Other values are skipped, since a user may write prose there."""
        return [word for word in self.values("scenario") if re.fullmatch(r"[0-9a-f]{8}", word)]

    def is_named_as_part_of(self, parent: "Task") -> bool:
        """Whether this task's id extends the parent's, as T4a and T4.1 extend T4."""
        return bool(parent.id and re.fullmatch(re.escape(parent.id) + r"([.-]?[a-z]|[.-]\d+)", self.id, re.IGNORECASE))

    @property
    def may_change_tests(self) -> bool:
        return "test-changes" in [word.lower() for word in self.words("allow")]

    @property
    def reason(self) -> str:
        """Why the task is blocked, or "" if the plan does not say."""
        return "".join(self.values("blocked")[-1:])

    @property
    def why_blocked(self) -> str:
        """The reason, without the hint on how to restore the task's saved work."""
        return self.reason.partition("; `vralphy restore")[0]


@dataclass
class NewTask:
    title: str
    fields: list[tuple[str, str]] = field(default_factory=list)  # name, value
    state: str = OPEN
    steps: list[tuple[str, str]] = field(default_factory=list)  # state, title


def split_words(value: str) -> list[str]:
    without_remarks = re.sub(r"\(.*?\)", "", value)
    words = (word.strip("`*#.") for word in re.split(r"[,;&\s\uff0c、]+", without_remarks))
    return [word for word in words if word.lower() not in (*_EMPTY_VALUES, "and")]
