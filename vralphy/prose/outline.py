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

_CALLS_PER_DECISION = 2  # an unreadable answer is asked for once more
_VALUE_NODES = n.Text | n.Number | n.Reference | n.Array | n.Record
_CLAUSE = re.compile(r"\s*(else|catch|finally)\b[^:]*:\s*(#.*)?")


def outline(program: n.Program) -> list[str]:
    """Return the first line of each statement with its line number: the program's body first, then its blocks."""
    source = program.source
    nodes = n.walk([*program.body, *program.blocks.values()])
    lines = dict.fromkeys(node.at.line for node in nodes if not isinstance(node, _VALUE_NODES))
    shown = []
    for before, number in pairwise([0, *lines]):
        # `else`, `catch` and `finally` have no line number in the tree, so they are looked up in the text.
        clauses = [line for line in range(before + 1, number) if _CLAUSE.fullmatch(source.line(line))]
        for line in (*clauses[-1:], number):
            text = source.line(line).expandtabs(2)
            indent = " " * (len(text) - len(text.lstrip()))
            shown.append(f"{line:>4}  {indent}{one_line(text, 90)}")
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
        self._lengths: dict[int, dict[str, int]] = {}  # the known list lengths, by the id() of each program
        self._ceiling: Counter[str] = Counter()  # the highest counts that MAX_STATEMENTS allows
        self._assumes: dict[str, None] = {}  # used as an ordered set

    def estimate(self, program: n.Program) -> Estimate:
        nodes = [node for each in _with_used_programs(program) for node in n.walk([*each.body, *each.blocks.values()])]
        tries = 1 + max((node.settings.retry for node in nodes if isinstance(node, n.Session | n.Shell)), default=0)
        arms = 1 + max((len(node.arms) for node in nodes if isinstance(node, n.If)), default=0)
        step = Counter(
            sessions=tries, decisions=arms, commands=tries, calls=self._attempts * tries + _CALLS_PER_DECISION * arms
        )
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
        """Return the length of each list variable that is set only once, where the program's text shows it."""
        if id(program) not in self._lengths:
            everything = list(n.walk([*program.body, *program.blocks.values()]))
            uses = Counter([*program.inputs, *map(str, n.declared(everything))])
            lengths = dict[str, int]()
            for node in everything:
                if isinstance(node, n.Bind) and not node.unpacks:
                    name = node.names[0].name
                    length = _length(node.value, lengths)
                    if length is not None and uses[name] == 1:
                        lengths[name] = length
            self._lengths[id(program)] = lengths
        return self._lengths[id(program)]

    def _count_all(self, body: n.Body, program: n.Program, lengths: dict[str, int], depth: int) -> Counter[str]:
        total: Counter[str] = Counter()
        for node in body:
            total += self._count_node(node, program, lengths, depth + 1)
        return total & self._ceiling  # `&` takes the lower of each count

    def _count_node(self, node: n.Node, program: n.Program, lengths: dict[str, int], depth: int) -> Counter[str]:
        def inside(body: n.Body) -> Counter[str]:
            return self._count_all(body, program, lengths, depth)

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
                one_pass = inside(node.body) + _decisions(1 if node.condition else 0)
                return _times(one_pass, node.most or DEFAULT_MAX)
            case n.Pipeline():
                return self._count_pipeline(node, program, lengths, depth)
            case n.If() | n.Choice():
                most: Counter[str] = Counter()
                for number, arm in enumerate(node.arms):
                    most |= inside(arm.body) + _decisions(_questions_to_reach(node, number))
                return most
        return inside(list(n.children(node)))

    def _count_pipeline(
        self, node: n.Pipeline, program: n.Program, lengths: dict[str, int], depth: int
    ) -> Counter[str]:
        total = self._count_all([node.source], program, lengths, depth)
        length = _length(node.source, lengths)
        for stage in node.stages:
            if length is None:
                self._assumes[f"the list in line {stage.at.line} has {MAX_ITEMS:,} items, the limit"] = None
            passes = MAX_ITEMS if length is None else length
            if stage.kind == "reduce":
                passes = max(passes - 1, 0)  # the first item is the starting value
                length = None
            one_pass = self._count_all(stage.body, program, lengths, depth)
            if stage.kind == "filter":
                one_pass = one_pass + _decisions(1)
            total += _times(one_pass, passes)
        return total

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


def _with_used_programs(program: n.Program) -> list[n.Program]:
    """Return the program and every program that it uses, directly or not, each once."""
    found = {id(program): program}
    while True:
        used = [other for known in found.values() for other in known.programs.values()]
        new = {id(other): other for other in used if id(other) not in found}
        if not new:
            return list(found.values())
        found |= new


def _times(counts: Counter[str], factor: int) -> Counter[str]:
    return Counter({kind: number * factor for kind, number in counts.items() if factor})


def _decisions(number: int) -> Counter[str]:
    return _times(Counter(decisions=1, calls=_CALLS_PER_DECISION), number)


def _questions_to_reach(node: n.If | n.Choice, index: int) -> int:
    """How many decisions are made before the arm with this index runs."""
    if isinstance(node, n.Choice):
        return 1
    has_condition = bool(node.arms[index].text)
    return index + 1 if has_condition else index


def _length(node: n.Node, lengths: dict[str, int]) -> int | None:
    """Return the most items that the node's list can have, or None if that is unknown before the run."""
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
