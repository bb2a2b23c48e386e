"""`run --dry-run`: a program's structure, and the most calls that it can make."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from vralphy.prose.interpreter import DEFAULT_MAX, MAX_DEPTH
from vralphy.prose.steps import MAX_STATEMENTS
from vralphy.prose.syntax import nodes as n
from vralphy.prose.values import MAX_ITEMS
from vralphy.text import one_line

_VALUE_NODES = n.Text | n.Number | n.Reference | n.Array | n.Record
_CLAUSE = re.compile(r"\s*(else|catch|finally)\b[^:]*:\s*(#.*)?")


def outline(program: n.Program) -> list[str]:
    """The first line of each statement, with its number; then the blocks."""
    source = program.source
    nodes = n.walk([*program.body, *program.blocks.values()])
    lines = dict.fromkeys(node.at.line for node in nodes if not isinstance(node, _VALUE_NODES))
    shown = []
    for before, number in pairwise([0, *lines]):
        keyword = [line for line in range(before + 1, number) if _CLAUSE.fullmatch(source.line(line))]
        for line in (*keyword[-1:], number):
            text = source.line(line).expandtabs(2)
            shown.append(f"{line:>4}  {' ' * (len(text) - len(text.lstrip()))}{one_line(text, 90)}")
    return shown


@dataclass(frozen=True)
class Estimate:
    """Upper bounds for one run. Retries after an engine failure are not counted."""

    sessions: int
    decisions: int
    commands: int
    builds: int
    calls: int  # engine calls, including fix attempts and repeated questions, but not those of `build`
    assumes: list[str]


class Estimator:
    def __init__(self, attempts: int) -> None:
        self._attempts = attempts
        self._cache: dict[object, Counter[str] | None] = {}  # None while being computed, to detect recursion
        self._lengths: dict[int, dict[str, int]] = {}  # by program
        self._ceiling: Counter[str] = Counter()  # what the limit on statements allows
        self._assumes: dict[str, None] = {}

    def estimate(self, program: n.Program) -> Estimate:
        programs = {id(program): program}
        while new := {id(o): o for p in programs.values() for o in p.programs.values() if id(o) not in programs}:
            programs |= new
        nodes = [node for p in programs.values() for node in n.walk([*p.body, *p.blocks.values()])]
        tries = 1 + max((node.settings.retry for node in nodes if isinstance(node, n.Session | n.Shell)), default=0)
        arms = 1 + max((len(node.arms) for node in nodes if isinstance(node, n.If)), default=0)
        step = Counter(sessions=tries, decisions=arms, commands=tries, calls=self._attempts * tries + 2 * arms)
        self._ceiling = _times(step + Counter(builds=program.builds), MAX_STATEMENTS)
        most = self._count_all(program.body, program, self._list_lengths(program), 0)
        return Estimate(
            sessions=most["sessions"],
            decisions=most["decisions"],
            commands=most["commands"],
            builds=most["builds"],
            calls=most["calls"],
            assumes=[*self._assumes],
        )

    def _list_lengths(self, program: n.Program) -> dict[str, int]:
        """The length of each list that is bound once."""
        if id(program) not in self._lengths:
            everything = list(n.walk([*program.body, *program.blocks.values()]))
            uses = Counter([*program.inputs, *map(str, n.declared(everything))])
            lengths = dict[str, int]()
            for node in everything:
                if isinstance(node, n.Bind) and not node.unpacks:
                    name = node.names[0].name
                    length = _length(node.value, lengths)
                    lengths |= {name: length} if length is not None and uses[name] == 1 else {}
            self._lengths[id(program)] = lengths
        return self._lengths[id(program)]

    def _count_all(self, body: n.Body, program: n.Program, lengths: dict[str, int], depth: int) -> Counter[str]:
        total: Counter[str] = Counter()
        for node in body:
            total += self._count_node(node, program, lengths, depth + 1)
        return total & self._ceiling

    def _count_node(self, node: n.Node, program: n.Program, lengths: dict[str, int], depth: int) -> Counter[str]:
        def inside(body: n.Body) -> Counter[str]:
            return self._count_all(body, program, lengths, depth)

        decision = Counter(decisions=1, calls=2)
        match node:
            case n.Session():
                return _times(Counter(sessions=1, calls=self._attempts), node.settings.retry + 1)
            case n.Shell():
                return Counter(commands=node.settings.retry + 1)
            case n.Build():
                return Counter(builds=1)
            case n.Call():
                block = program.blocks[node.block.name]
                given = {p.name: _length(a, lengths) for p, a in zip(block.parameters, node.arguments, strict=False)}
                known = {name: length for name, length in given.items() if length is not None}
                return inside(node.arguments) + self._count_call(block.body, program, known, depth)
            case n.Invoke():
                other = program.programs[node.program]
                return inside([*node.arguments.values()]) + self._count_call(other.body, other, {}, depth)
            case n.Repeat():
                return _times(inside(node.body) + _times(decision, bool(node.condition)), node.most or DEFAULT_MAX)
            case n.Pipeline():
                total = inside([node.source])
                length = _length(node.source, lengths)
                for stage in node.stages:
                    if length is None:
                        self._assumes[f"the list in line {stage.at.line} has {MAX_ITEMS:,} items, the limit"] = None
                    passes = max((MAX_ITEMS if length is None else length) - (stage.kind == "reduce"), 0)
                    total += _times(inside(stage.body) + _times(decision, stage.kind == "filter"), passes)
                    length = None if stage.kind == "reduce" else length
                return total
            case n.If() | n.Choice():
                most: Counter[str] = Counter()
                for number, arm in enumerate(node.arms):
                    asked = 1 if isinstance(node, n.Choice) else number + bool(arm.text)
                    most |= inside(arm.body) + _times(decision, asked)
                return most
        return inside(list(n.children(node)))

    def _count_call(self, body: n.Body, program: n.Program, given: dict[str, int], depth: int) -> Counter[str]:
        key = id(body), tuple(given.items())
        if key not in self._cache:
            self._cache[key] = None
            if depth < MAX_DEPTH:
                self._cache[key] = self._count_all(body, program, self._list_lengths(program) | given, depth)
        if (most := self._cache[key]) is not None:
            return most
        self._assumes["recursion goes on up to the limit on statements"] = None
        return self._ceiling


def _times(counts: Counter[str], factor: int) -> Counter[str]:
    return Counter({kind: number * factor for kind, number in counts.items() if factor})


def _length(node: n.Node, lengths: dict[str, int]) -> int | None:
    match node:
        case n.Array():
            return len(node.items)
        case n.Parallel() if node.join.kind != "first":
            return len(node.body)
        case n.Reference() if not node.fields:
            return lengths.get(node.name)
        case n.Pipeline() if all(stage.kind != "reduce" for stage in node.stages):
            return _length(node.source, lengths)
    return None
