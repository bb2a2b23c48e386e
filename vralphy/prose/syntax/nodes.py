"""The syntax tree of a workflow, shared by the checker and the interpreter."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from vralphy.prose.syntax.source import Place, Source


@dataclass
class Node:
    at: Place


Body = list[Node]


@dataclass
class Reference(Node):
    name: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join((self.name, *self.fields))


@dataclass
class Text(Node):
    parts: list[str | Reference]

    def __str__(self) -> str:
        return "".join(part if isinstance(part, str) else f"{{{part}}}" for part in self.parts)


@dataclass
class Number(Node):
    digits: str


@dataclass
class Array(Node):
    items: list[Node]


@dataclass
class Record(Node):
    fields: dict[str, Node]


@dataclass
class Settings:
    """The properties of an agent, a session or a command. None means unset."""

    prompt: Text | None = None
    model: str | None = None
    context: list[Reference] | None = None
    retry: int = 0
    backoff: str = "none"
    skills: list[Text] | None = None
    globs: dict[str, list[str]] = field(default_factory=dict)  # for read, write and execute
    access: dict[str, str] = field(default_factory=dict)  # for bash and network


@dataclass
class Session(Node):
    task: Text | None
    agent: Reference | None
    label: Reference | None
    settings: Settings = field(default_factory=Settings)


@dataclass
class Shell(Node):
    command: Text
    settings: Settings = field(default_factory=Settings)


@dataclass
class Build(Node):
    pass


@dataclass
class Call(Node):
    """A call of a block in the same file: `do name(...)`."""

    block: Reference
    arguments: list[Node]


@dataclass
class Invoke(Node):
    """A call of another program, which `use` has named."""

    program: str
    arguments: dict[str, Node]


@dataclass
class Bind(Node):
    kind: str  # "let", "const", "output" or "assign"; "result" for a parallel branch of the form `name = ...`
    names: list[Reference]
    value: Node
    unpacks: bool = False  # as in `let { a, b } = ...`


@dataclass
class Do(Node):
    body: Body


@dataclass(frozen=True)
class Join:
    """When a parallel block ends, and what a failed branch does to it."""

    kind: str = "all"
    count: int = 1
    on_fail: str = "fail-fast"


@dataclass
class Parallel(Node):
    join: Join
    body: Body


@dataclass
class Repeat(Node):
    """A `repeat` or a `loop`. `most` is its greatest number of passes, if it gives one."""

    most: int | None
    index: Reference | None
    body: Body
    condition: Text | None = None
    until: bool = False


@dataclass
class Each(Node):
    """`for`, or one stage of a pipeline."""

    kind: Literal["map", "pmap", "filter", "reduce"]
    names: list[Reference]
    body: Body
    is_for: bool = False


@dataclass
class Pipeline(Node):
    source: Node
    stages: list[Each]


@dataclass
class Arm(Node):
    text: Text | None  # the condition, or the option's label; None for `else`
    body: Body


@dataclass
class If(Node):
    arms: list[Arm]


@dataclass
class Choice(Node):
    question: Text
    arms: list[Arm]


@dataclass
class Try(Node):
    body: Body
    error: Reference | None
    catch: Body | None
    final: Body


@dataclass
class Throw(Node):
    message: Node | None


@dataclass
class Definition(Node):
    kind: Literal["agent", "block", "import", "use", "input"]
    name: str
    text: str = ""  # where an import or a program comes from; an input's description
    settings: Settings = field(default_factory=Settings)
    parameters: list[Reference] = field(default_factory=list)
    body: Body = field(default_factory=list)


@dataclass
class Program:
    source: Source
    body: Body = field(default_factory=list)
    agents: dict[str, Definition] = field(default_factory=dict)
    blocks: dict[str, Definition] = field(default_factory=dict)
    imports: dict[str, Definition] = field(default_factory=dict)
    uses: dict[str, Definition] = field(default_factory=dict)
    inputs: dict[str, Definition] = field(default_factory=dict)
    programs: dict[str, "Program"] = field(default_factory=dict)  # what `uses` resolve to
    skills: dict[str, str] = field(default_factory=dict)  # each available skill's file, by name
    literal_braces: set[Place] = field(default_factory=set)  # placeholders with an undefined name, kept as text
    builds: bool = False  # whether it, or a program that it calls, contains `build`


def children(node: Node) -> Iterator[Node]:
    for value in vars(node).values():
        items: Iterable[object]
        if isinstance(value, dict):
            items = value.values()
        elif isinstance(value, list):
            items = value
        else:
            items = [value]
        yield from (item for item in items if isinstance(item, Node))


def walk(body: Body) -> Iterator[Node]:
    for node in body:
        yield node
        yield from walk(list(children(node)))


def declared(nodes: Iterable[Node]) -> list[Reference]:
    """The names that these nodes bind."""
    found: list[Reference] = []
    for node in nodes:
        found += [*getattr(node, "names", ()), *getattr(node, "parameters", ())]
        found += filter(None, (getattr(node, name, None) for name in ("index", "error", "label")))
    return found
