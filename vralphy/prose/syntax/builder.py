"""Turning lark's parse tree into nodes, one method per grammar rule. Reports errors that need no scope."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

from lark import Token, Transformer, v_args
from lark.tree import Meta

from vralphy.prose.syntax import nodes as n
from vralphy.prose.syntax.layout import place_of
from vralphy.prose.syntax.properties import Pair, Properties
from vralphy.prose.syntax.source import Place, Source
from vralphy.prose.syntax.strings import read_condition, read_string

Step = n.Session | n.Shell | n.Build | n.Call


def _with_place(method: Any, _: str, children: list[Any], meta: Meta) -> Any:
    """Call a rule's method with the rule's place in the file, followed by its children."""
    return method(Place(1, 1) if meta.empty else Place(meta.line, meta.column), *children)


def _name(token: Token) -> n.Reference:
    return n.Reference(place_of(token), str(token))


@v_args(wrapper=_with_place)
class Builder(Transformer[Token, n.Body]):
    def __init__(self, source: Source) -> None:
        super().__init__(visit_tokens=False)
        self._source = source
        self._properties = Properties(source)

    def start(self, _: Place, *items: Any) -> list[Any]:
        return list(items)

    body = properties = start

    def names(self, _: Place, *names: Token) -> list[n.Reference]:
        return list(map(_name, names))

    def _nonempty(self, at: Place, body: n.Body) -> n.Body:
        if not body:
            self._source.error(at, "this has no body", "indent the statements that belong to it")
        return body

    def agent(self, at: Place, name: Token, pairs: list[Pair] | None) -> n.Node:
        return n.Definition(
            at=at, kind="agent", name=str(name), settings=self._properties.settings(pairs or [], "agent")
        )

    def block(self, at: Place, name: Token, parameters: list[n.Reference] | None, body: n.Body) -> n.Node:
        return n.Definition(
            at=at, kind="block", name=str(name), parameters=parameters or [], body=self._nonempty(at, body)
        )

    def import_(self, at: Place, name: n.Text, origin: n.Text) -> n.Node:
        for text in (text for text in (name, origin) if not str(text).strip()):
            self._source.error(text.at, "this is empty", 'write import "lint" from "./skills/lint"')
        return n.Definition(at=at, kind="import", name=str(name), text=str(origin))

    def use(self, at: Place, path: n.Text, name: Token | None) -> n.Node:
        return n.Definition(at=at, kind="use", name=str(name or PurePath(str(path)).stem), text=str(path))

    def input(self, at: Place, name: Token, description: n.Text | None) -> n.Node:
        return n.Definition(at=at, kind="input", name=str(name), text=str(description or ""))

    def pair(self, at: Place, name: Token | n.Text, value: n.Node | list[Pair]) -> Pair:
        return Pair(at=at, name=str(name), value=value)

    property = keyed = pair

    def bind(self, at: Place, keyword: Token, name: Token, value: n.Node | None = None) -> n.Node:
        return n.Bind(at=at, kind=str(keyword), names=[_name(name)], value=value or n.Text(at, []))

    def unpack(self, at: Place, keyword: Token, names: list[n.Reference], value: n.Node) -> n.Node:
        return n.Bind(at=at, kind=str(keyword), names=names, value=value, unpacks=True)

    def assign(self, at: Place, name: Token, value: n.Node) -> n.Node:
        return n.Bind(at=at, kind="assign", names=[_name(name)], value=value)

    def chain(self, at: Place, *items: Any) -> n.Node:
        """Build one step, or several that are joined by `->`. Indented properties belong to the last step."""
        *steps, indented = items
        _, last_pairs = steps[-1]
        last_pairs.extend(indented or ())
        for step, pairs in steps:
            if isinstance(step, n.Session | n.Shell):
                step.settings = self._properties.settings(pairs, type(step).__name__.lower())
            elif pairs:
                self._source.error(pairs[0].at, "only a session or a command has properties", "drop the line")
        return n.Do(at, [step for step, _ in steps]) if len(steps) > 1 else steps[0][0]

    def session(self, at: Place, task: n.Text | None = None, *pairs: Pair) -> tuple[Step, list[Pair]]:
        return n.Session(at=at, task=task, agent=None, label=None), list(pairs)

    def with_agent(self, at: Place, label: Token | None, agent: Token, *pairs: Pair) -> tuple[Step, list[Pair]]:
        return n.Session(at=at, task=None, agent=_name(agent), label=_name(label) if label else None), list(pairs)

    def shell(self, at: Place, command: n.Text, *pairs: Pair) -> tuple[Step, list[Pair]]:
        parts: list[str | n.Reference] = []
        for part in command.parts:  # ${HOME} is a shell variable, not a placeholder
            follows_dollar = parts and isinstance(parts[-1], str) and parts[-1].endswith("$")
            parts.append(f"{{{part}}}" if isinstance(part, n.Reference) and follows_dollar else part)
        if not str(command).strip():
            self._source.error(command.at, "the command is empty", 'write shell "make test"')
        return n.Shell(at, n.Text(command.at, parts)), list(pairs)

    def build(self, at: Place) -> tuple[Step, list[Pair]]:
        return n.Build(at), []

    def call(self, at: Place, name: Token, *arguments: n.Node) -> tuple[Step, list[Pair]]:
        return n.Call(at=at, block=_name(name), arguments=list(arguments)), []

    def do(self, at: Place, body: n.Body) -> n.Node:
        return n.Do(at, self._nonempty(at, body))

    def parallel(self, at: Place, *items: Any) -> n.Node:
        *modifiers, body = items
        branches = [replace(b, kind="result") if isinstance(b, n.Bind) and b.kind == "assign" else b for b in body]
        return n.Parallel(at=at, join=self._properties.join(modifiers, len(body)), body=self._nonempty(at, branches))

    def repeat(self, at: Place, times: n.Node, index: Token | None, body: n.Body) -> n.Node:
        most = self._properties.count(Pair(at=at, name="repeat", value=times))
        return n.Repeat(at=at, most=most, index=_name(index) if index else None, body=self._nonempty(at, body))

    def loop(
        self,
        at: Place,
        word: Token | None,
        condition: n.Text | None,
        limit: Pair | None,
        index: Token | None,
        body: n.Body,
    ) -> n.Node:
        if limit and limit.name != "max":
            self._source.error(limit.at, f"a loop has no {limit.name}", "write (max: 10)")
        if not (limit or condition):
            self._source.warn(at, "this loop has neither a condition nor a max", "add (max: 10)")
        most = self._properties.count(limit) if limit else None
        return n.Repeat(
            at=at,
            most=most,
            index=_name(index) if index else None,
            body=self._nonempty(at, body),
            condition=condition,
            until=word == "until",
        )

    def for_(
        self, at: Place, parallel: Token | None, item: Token, index: Token | None, items: n.Node, body: n.Body
    ) -> n.Node:
        names = [_name(name) for name in (item, index) if name]
        each = n.Each(
            at=at, kind="pmap" if parallel else "map", names=names, body=self._nonempty(at, body), is_for=True
        )
        return n.Pipeline(at=at, source=items, stages=[each])

    def pipeline(self, at: Place, source: n.Node, *stages: n.Each) -> n.Node:
        return n.Pipeline(at=at, source=source, stages=list(stages))

    def stage(self, at: Place, kind: Any, names: list[n.Reference] | None, body: n.Body) -> n.Node:
        if kind not in ("map", "pmap", "filter", "reduce"):
            self._source.error(
                place_of(kind), f"{kind} is not a pipeline stage", "there are map, pmap, filter and reduce"
            )
        elif kind == "reduce" and len(names or ()) != 2:
            self._source.error(place_of(kind), "reduce takes two names", "write reduce(so_far, item):")
        elif kind != "reduce" and names:
            self._source.error(place_of(kind), f"{kind} takes no names", f"write {kind}: and use `item`")
        return n.Each(at=at, kind=kind.value, names=names or [n.Reference(at, "item")], body=self._nonempty(at, body))

    def if_(self, at: Place, *items: Any) -> n.Node:
        *pairs, otherwise = items
        arms = [
            n.Arm(at=condition.at, text=condition, body=self._nonempty(condition.at, body))
            for condition, body in zip(pairs[::2], pairs[1::2], strict=True)
        ]
        if otherwise is not None:
            arms.append(n.Arm(at=at, text=None, body=self._nonempty(at, otherwise)))
        return n.If(at, arms)

    def choice(self, at: Place, question: n.Text, *arms: n.Arm) -> n.Node:
        if not arms:
            self._source.error(at, "this choice has no option", 'indent lines such as option "Small":')
        first = {str(arm.text): arm for arm in reversed(arms)}
        for arm in (arm for arm in arms if first[str(arm.text)] is not arm):
            self._source.warn(arm.at, "an earlier option has this label", "the earlier one is taken")
        return n.Choice(at=at, question=question, arms=list(arms))

    def option(self, at: Place, label: n.Text, body: n.Body) -> n.Node:
        if not body:
            self._source.warn(at, "this option has no body", "if it is chosen, nothing happens")
        return n.Arm(at=at, text=label, body=body)

    def try_(
        self, at: Place, body: n.Body, catch: tuple[n.Reference | None, n.Body] | None, final: n.Body | None
    ) -> n.Node:
        if catch is None and final is None:
            self._source.error(at, "this try has neither catch nor finally", "add one, lined up with `try`")
        error, handler = catch or (None, None)
        return n.Try(
            at=at,
            body=self._nonempty(at, body),
            error=error,
            catch=handler,
            final=[] if final is None else self._nonempty(at, final),
        )

    def catch(self, at: Place, name: Token | None, body: n.Body) -> tuple[n.Reference | None, n.Body]:
        return _name(name) if name else None, self._nonempty(at, body)

    def throw(self, at: Place, message: n.Node | None = None) -> n.Node:
        if isinstance(message, n.Text) and not str(message).strip():
            self._source.warn(message.at, "the message is empty", "say what went wrong")
        return n.Throw(at, message)

    def string(self, _: Place, token: Token) -> n.Text:
        return read_string(token, self._source)

    def condition(self, _: Place, token: Token) -> n.Text:
        return read_condition(token, self._source)

    def number(self, at: Place, token: Token) -> n.Node:
        return n.Number(at, str(token))

    def reference(self, at: Place, name: Token, *fields: Token) -> n.Node:
        return n.Reference(at=at, name=str(name), fields=tuple(map(str, fields)))

    def array(self, at: Place, *items: n.Node) -> n.Node:
        return n.Array(at, list(items))

    def record(self, at: Place, *items: n.Reference | Pair) -> n.Node:
        # A bare name, as in { a }, is short for { a: a }.
        pairs = [item if isinstance(item, Pair) else Pair(at=item.at, name=str(item), value=item) for item in items]
        return n.Record(at, self._fields(pairs))

    def invoke(self, at: Place, name: Token, *pairs: Pair) -> n.Node:
        return n.Invoke(at=at, program=str(name), arguments=self._fields(list(pairs)))

    def _fields(self, pairs: list[Pair]) -> dict[str, n.Node]:
        return {pair.name: pair.value for pair in self._properties.distinct(pairs) if isinstance(pair.value, n.Node)}
