"""Static checks before a workflow runs: name resolution, scopes and arguments."""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from vralphy.prose.syntax import nodes as n
from vralphy.prose.syntax.source import Place
from vralphy.text import count

_LONG_PROMPT = 10_000


@dataclass(frozen=True)
class _Scope:
    """The names that a statement can see, each with its kind: "let", "const", "record" or "result"."""

    outer: ChainMap[str, str] = field(default_factory=ChainMap)  # the names of the frames around this one
    own: ChainMap[str, str] = field(default_factory=ChainMap)  # the current frame's names; a branch adds a layer
    in_block: bool = False
    in_catch: bool = False
    in_parallel: bool = False

    @property
    def visible(self) -> ChainMap[str, str]:
        return ChainMap(*self.own.maps, *self.outer.maps)


class Checker:
    def __init__(self, program: n.Program) -> None:
        self._program = program
        self._source = program.source
        self._block_nodes = {name: list(n.walk(block.body)) for name, block in program.blocks.items()}
        self._effects: dict[str, tuple[set[str], bool]] = {}

    def check(self) -> None:
        """Check blocks and agents last, since they see every top-level declaration."""
        program = self._program
        top = _Scope()
        inputs = [n.Reference(given.at, given.name) for given in program.inputs.values()]
        self._reject_agent_names(inputs)
        self._declare(inputs, "const", top)
        program.builds = any(map(self._runs_build, n.walk([*program.body, *program.blocks.values()])))
        self._check_all(program.body, top)
        for block in program.blocks.values():
            self._reject_agent_names([n.Reference(block.at, block.name)])
            self._check_frame(block.parameters, block.body, replace(top, in_block=True), is_call=True)
        # An agent's prompt is filled in where a session uses it, so it may name a variable of any scope.
        anywhere = {name.name: "let" for nodes in self._block_nodes.values() for name in n.declared(nodes)}
        anywhere |= {name.name: "let" for name in n.declared([*program.blocks.values(), *n.walk(program.body)])}
        for agent in program.agents.values():
            self._check_settings(agent.settings, _Scope(top.visible.new_child(anywhere)))
        if not program.body:
            self._source.warn(Place(1, 1), "there is nothing to run", 'add a statement, such as session "..."')

    def _check_all(self, nodes: Iterable[n.Node], scope: _Scope) -> None:
        for node in nodes:
            self._check_node(node, scope)

    def _check_node(self, node: n.Node, scope: _Scope) -> None:
        match node:
            case n.Reference() if node.name not in scope.visible:
                hint = self._source.suggest(node.name, scope.visible, "declare it first, with `let`")
                self._source.error(node.at, f"{node.name} is not defined here", hint)
            case n.Text():
                self._check_placeholders(node, scope)
            case n.Session():
                self._check_session(node, scope)
            case n.Build() | n.Invoke() if scope.in_parallel and self._runs_build(node):
                self._reject_build(node)
            case n.Call():
                self._check_call(node, scope)
            case n.Invoke():
                self._check_invoke(node, scope)
            case n.Bind():
                self._check_bind(node, scope)
            case n.Parallel():
                self._check_branches([[b] for b in node.body], replace(scope, in_parallel=True), exclusive=False)
            case n.Repeat():
                self._check_frame([node.index] if node.index else [], node.body, scope, node.condition)
            case n.Each():
                in_parallel = scope.in_parallel or node.kind == "pmap"
                self._check_frame(node.names, node.body, replace(scope, in_parallel=in_parallel))
            case n.If() | n.Choice():
                self._check_all([node.question] if isinstance(node, n.Choice) else [], scope)
                self._check_branches([[arm] for arm in node.arms], scope, exclusive=True)
            case n.Try():
                self._check_try(node, scope)
            case n.Throw(message=None) if not scope.in_catch:
                self._source.error(node.at, "there is no error to throw again", 'outside `catch`, write throw "why"')
            case _:
                self._check_all(n.children(node), scope)

    def _check_placeholders(self, text: n.Text, scope: _Scope) -> None:
        visible = scope.visible
        for part in (part for part in text.parts if isinstance(part, n.Reference)):
            if part.name not in visible:
                self._program.literal_braces.add(part.at)
                hint = self._source.suggest(part.name, visible, r"write \{ for a brace that is only text")
                self._source.warn(part.at, f"{part.name} is not defined here, so {{{part}}} stays as it is", hint)
            elif part.fields and visible[part.name] != "record":
                hint = "it is read from a JSON object in the value; without one, the whole value is put in"
                self._source.warn(part.at, f"{part.name} may have no field {part.fields[0]}", hint)

    def _check_session(self, node: n.Session, scope: _Scope) -> None:
        agents = self._program.agents
        prompts = [text for text in (node.task, node.settings.prompt) if text]
        if node.agent and node.agent.name not in agents:
            hint = self._source.suggest(node.agent.name, agents, f"define it with `agent {node.agent}:`")
            self._source.error(node.agent.at, f"there is no agent {node.agent}", hint)
        elif not (prompts or node.agent):
            self._source.error(node.at, "this session has no prompt and no agent", 'write session "what to do"')
        elif node.agent and not (prompts or agents[node.agent.name].settings.prompt):
            self._source.warn(node.at, "neither the session nor its agent has a prompt", 'add prompt: "..."')
        for text in prompts:
            if not 0 < len(str(text).strip()) <= _LONG_PROMPT:
                self._source.warn(text.at, f"the prompt is blank, or over {_LONG_PROMPT:,} characters", "say one thing")
        if node.task:
            self._check_node(node.task, scope)
        self._check_settings(node.settings, scope)
        if node.label:
            self._declare_results([node.label], scope)

    def _check_settings(self, settings: n.Settings, scope: _Scope) -> None:
        if settings.prompt:
            self._check_node(settings.prompt, scope)
        self._check_all(settings.context or (), scope)
        for skill in settings.skills or ():
            if str(skill) not in self._program.imports | self._program.skills:
                self._source.warn(
                    skill.at, f"the skill {skill} is neither imported nor installed", "see `vralphy skills`"
                )

    def _check_call(self, node: n.Call, scope: _Scope) -> None:
        self._check_all(node.arguments, scope)
        if not (block := self._program.blocks.get(node.block.name)):
            hint = self._source.suggest(node.block.name, self._program.blocks, f"define it with `block {node.block}:`")
            self._source.error(node.block.at, f"there is no block {node.block}", hint)
            return
        if len(node.arguments) != len(block.parameters):
            hint = "a missing one is empty, and one too many is dropped"
            self._source.warn(node.at, f"{block.name} takes {count(len(block.parameters), 'argument')}", hint)
        results, builds = self._effects_of(block.name)
        if builds and scope.in_parallel:
            self._reject_build(node)
        scope.own.update(dict.fromkeys(results - scope.own.keys(), "result"))

    def _effects_of(self, name: str) -> tuple[set[str], bool]:
        """The parallel results that a call of the block leaves behind, and whether it reaches `build`."""
        if name not in self._effects:
            reached = {name}
            nodes = list(self._block_nodes[name])
            for node in nodes:  # the list grows by the nodes of each block that is called
                if isinstance(node, n.Call) and node.block.name in self._block_nodes and node.block.name not in reached:
                    reached.add(node.block.name)
                    nodes += self._block_nodes[node.block.name]
            results = {result.name for result in _result_names(nodes)}
            self._effects[name] = results, any(map(self._runs_build, nodes))
        return self._effects[name]

    def _runs_build(self, node: n.Node) -> bool:
        other = self._program.programs.get(node.program) if isinstance(node, n.Invoke) else None
        return other.builds if other else isinstance(node, n.Build)

    def _reject_build(self, node: n.Node) -> None:
        self._source.error(node.at, "`build` cannot run in a parallel branch", "put it before or after the block")

    def _check_invoke(self, node: n.Invoke, scope: _Scope) -> None:
        self._check_all(node.arguments.values(), scope)
        if node.program not in self._program.uses:
            hint = f"write do {node.program}(...)" if node.program in self._program.blocks else 'add use "./FILE.prose"'
            self._source.error(node.at, f"there is no program {node.program}", hint)
            return
        other = self._program.programs.get(node.program)
        if other and not other.source.errors:
            for name in sorted(other.inputs.keys() ^ node.arguments.keys()):
                problem = "needs the" if name in other.inputs else "has no"
                self._source.error(node.at, f"{node.program} {problem} input {name}", f"see {other.source.name}")

    def _check_bind(self, node: n.Bind, scope: _Scope) -> None:
        self._check_node(node.value, scope)
        name = node.names[0]
        if isinstance(node.value, n.Build) and "build" in scope.visible:
            self._source.error(node.value.at, "this may mean the variable or the build loop", "rename the variable")
        if node.kind == "output" and scope.in_block:
            self._source.warn(
                node.at, "in a block, an output is only the value of the call", "bind it at the top level"
            )
        if node.kind == "assign":
            self._reject_const(name, scope)
            self._check_node(name, scope)
        elif node.kind == "result":
            self._declare_results(node.names, scope)
        else:
            self._reject_agent_names(node.names)
            is_record = isinstance(node.value, n.Record | n.Invoke) and not node.unpacks
            if node.kind == "const":
                kind = "const"
            elif is_record:
                kind = "record"
            else:
                kind = "let"
            self._declare(node.names, kind, scope)

    def _declare(self, names: list[n.Reference], kind: str, scope: _Scope) -> None:
        for name in names:
            if scope.own.get(name.name, "result") != "result":
                self._source.error(
                    name.at, f"{name} is declared already", f"change it with `{name} = ...`, or rename it"
                )
            scope.own[name.name] = kind

    def _declare_results(self, names: list[n.Reference], scope: _Scope) -> None:
        self._reject_agent_names(names)
        for name in names:
            self._reject_const(name, scope)
            scope.own.setdefault(name.name, "result")

    def _reject_const(self, name: n.Reference, scope: _Scope) -> None:
        if scope.visible.get(name.name) == "const":
            self._source.error(name.at, f"{name} cannot be changed", "declare it with `let`, or take another name")

    def _reject_agent_names(self, names: list[n.Reference]) -> None:
        for name in (name for name in names if name.name in self._program.agents):
            self._source.error(name.at, f"{name} is the name of an agent", "rename one of them")

    def _check_frame(
        self, names: list[n.Reference], body: n.Body, scope: _Scope, first: n.Node | None = None, is_call: bool = False
    ) -> None:
        """Check a body that has its own scope, with `names` as constants. `first` is a loop's condition."""
        inner = replace(scope, outer=scope.visible, own=ChainMap())
        self._warn_shadowing(names, scope)
        self._declare(names, "const", inner)
        self._check_all([first, *body] if first else body, inner)
        for name, kind in inner.own.items():
            if kind == "result" and not is_call:
                scope.own.setdefault(name, kind)

    def _warn_shadowing(self, names: list[n.Reference], scope: _Scope) -> None:
        for name in (name for name in names if name.name in scope.visible or name.name in self._program.agents):
            self._source.warn(name.at, f"{name} is the name of something else too", "rename one of them")

    def _check_branches(self, bodies: list[n.Body], scope: _Scope, exclusive: bool) -> None:
        """Check each branch in its own scope. Two may declare the same name only if they are `exclusive`."""
        declared: dict[str, str] = {}
        for body in bodies:
            inner = replace(scope, own=scope.own.new_child())
            self._check_all(body, inner)
            is_named = not exclusive and isinstance(body[0], n.Bind)
            new_names = inner.own.maps[0]
            clashes = [] if exclusive else sorted(new_names.keys() & declared.keys())
            for name in clashes:
                is_branch_name = is_named and name in map(str, n.declared(body))
                if inner.own[name] != "result" or is_branch_name:
                    self._source.error(body[0].at, f"another branch sets {name} too", "give each a name of its own")
            declared |= new_names
        scope.own.update(declared)

    def _check_try(self, node: n.Try, scope: _Scope) -> None:
        """`catch` sees the names that the `try` body declares, and may declare them again."""
        tried = replace(scope, own=scope.own.new_child())
        names = [node.error] if node.error else []
        self._check_all(node.body, tried)
        self._warn_shadowing(names, scope)
        outer = scope.outer.new_child(tried.own.maps[0])
        with_error = scope.own.new_child({name.name: "const" for name in names})
        caught = replace(scope, outer=outer, own=with_error.new_child())
        self._check_all(node.catch or (), replace(caught, in_catch=True))
        scope.own.update({**tried.own.maps[0], **caught.own.maps[0]})
        self._check_all(node.final, scope)


def _result_names(nodes: Iterable[n.Node]) -> list[n.Reference]:
    names = []
    for node in nodes:
        if isinstance(node, n.Bind) and node.kind == "result":
            names.append(node.names[0])
        elif label := getattr(node, "label", None):
            names.append(label)
    return names
