"""Running a program's statements. The control flow is all here; a model only does the work and the judging."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import anyio

from vralphy.errors import Stop
from vralphy.prose import joins
from vralphy.prose.frame import Frame
from vralphy.prose.results import Entry, chain_key
from vralphy.prose.statements import SimpleStatements
from vralphy.prose.steps import Flow
from vralphy.prose.syntax import nodes as n
from vralphy.prose.values import WorkflowError, as_list, bounded, field_of, parse_yes_no
from vralphy.text import Value, as_text

DEFAULT_MAX = 20  # the most passes of a loop that sets no `max`
MAX_DEPTH = 100  # how deep statements may nest, counting through calls of blocks and other programs


@dataclass(frozen=True)
class Interpreter(SimpleStatements):
    """Runs the statements that contain others: calls, loops, branches and `try`.

    An interpreter is immutable. To enter a new scope or a parallel branch, it makes a copy of itself with `replace`.
    """

    depth: int = 0
    caught: WorkflowError | None = None  # inside a `catch`, the error that a bare `throw` raises again

    async def run(self, body: n.Body) -> Value:
        value: Value = ""
        for node in body:
            value = await self._statement(node)
        return value

    async def _statement(self, node: n.Node) -> Value:
        if not self.flow.is_cleaning_up:
            self.steps.count_statements()
        await anyio.lowlevel.checkpoint()  # so that Ctrl-C can stop even a loop that calls nothing
        try:
            if self.depth >= MAX_DEPTH:
                raise WorkflowError(f"statements and calls may be nested {MAX_DEPTH} deep")
            nested = replace(self, depth=self.depth + 1)
            return bounded(await nested._evaluate(node))
        except WorkflowError as error:
            error.place = error.place or f"{self.program.source.name}:{node.at.line}:{node.at.column}"
            raise
        except Stop as stop:
            if not self.flow.is_cleaning_up:
                raise
            # During clean-up, only this statement is skipped, so that the commands after it still run.
            self.trace(node, "error", f"left out: {stop}")
            self._bind_unfinished(node, "")
            return ""

    async def _evaluate(self, node: n.Node) -> Value:
        match node:
            case n.Bind():
                self.frame.expect_outputs(name.name for name in node.names if node.kind == "output")
                value = await self._evaluate(node.value)
                self._bind(node, value)
                return value
            case n.Do():
                return await self.run(node.body)
            case n.Call():
                return await self._call(node)
            case n.Invoke():
                return await self._invoke(node)
            case n.Parallel():
                return await self._parallel(node)
            case n.Repeat():
                return await self._repeat(node)
            case n.Pipeline():
                value = await self._evaluate(node.source)
                for stage in node.stages:
                    value = bounded(await self._each(stage, as_list(value)))
                return value
            case n.If() | n.Choice():
                arm = await (self._true_arm(node) if isinstance(node, n.If) else self._chosen_arm(node))
                return await self.run(arm.body if arm else [])
            case n.Try():
                return await self._try(node)
            case n.Throw():
                if node.message:
                    raise WorkflowError(as_text(await self._evaluate(node.message)))
                raise self.caught or WorkflowError()
            case n.Array():
                return [await self._evaluate(item) for item in node.items]
            case n.Record():
                return {name: await self._evaluate(value) for name, value in node.fields.items()}
        return await self.perform(node)

    def _bind(self, node: n.Bind, value: Value) -> None:
        for name in node.names:
            part = field_of(value, name.name) if node.unpacks else value
            if part is None:
                raise WorkflowError(f"the value has no field {name}")
            self.frame.bind(node.kind, name.name, bounded(part))
            self.trace(name, "binding", f"{name} = {as_text(part)}")

    def _bind_unfinished(self, node: n.Node, value: Value) -> None:
        """Give `value` to the names of a statement that did not finish, so that later statements can read them."""
        if isinstance(node, n.Bind):
            for name in node.names:
                self.frame.bind(node.kind, name.name, value)
        elif label := getattr(node, "label", None):
            self.frame.bind("result", label.name, value)

    async def _run_in_frame(self, frame: Frame, body: n.Body) -> Value:
        try:
            return await replace(self, frame=frame).run(body)
        finally:
            frame.leave_results(self.frame)

    async def _call(self, node: n.Call) -> Value:
        """Call a block. Its value is its last output, or else the value of its last statement."""
        block = self.program.blocks[node.block.name]
        given = [await self._evaluate(value) for value in node.arguments]
        values = {p.name: given[index] if index < len(given) else "" for index, p in enumerate(block.parameters)}
        self.trace(node, "call", f"do {block.name}")
        frame = Frame(self.frame.top, values, is_call=True)
        last = await self._run_in_frame(frame, block.body)
        outputs = list(frame.outputs().values())
        return outputs[-1] if outputs else last

    async def _invoke(self, node: n.Invoke) -> Value:
        """Run another program, which sees none of the caller's variables or earlier results."""
        self.show_pass()
        frame = Frame(None, {name: await self._evaluate(value) for name, value in node.arguments.items()})
        flow = replace(self.flow, previous="", results=Flow("").results)
        program = self.program.programs[node.program]
        self.trace(node, "call", program.source.name)
        try:
            last = await replace(self, program=program, frame=frame, flow=flow).run(program.body)
        finally:
            self.flow.key = flow.key
        value = frame.outputs() or last
        self.flow.note(f"the result of {node.program}", value)
        return value

    async def _repeat(self, node: n.Repeat) -> Value:
        most = node.most or DEFAULT_MAX
        value: Value = ""
        for number in range(most):
            frame = Frame(self.frame, {node.index.name: str(number)} if node.index else {})
            if node.condition:
                holds = await replace(self, frame=frame).holds(node.condition)
                if holds == node.until:  # `until` ends the loop at a yes, and `while` at a no
                    break
            self.show_pass()
            total = f"at most {most}" if node.condition else str(most)
            self.flow.unshown_pass = node, f"pass {number + 1} of {total}"
            value = await self._run_in_frame(frame, node.body)
            self.flow.unshown_pass = None
        else:
            if node.condition or not node.most:
                limit = "max" if node.most else "default max"
                self.trace(node, "branch", f"the loop ends at its {limit} of {most}")
        return value

    async def _each(self, node: n.Each, items: list[Value]) -> Value:
        """Run a `for` loop, or one stage of a pipeline, over the items."""

        async def body(runner: Interpreter, number: int, *values: Value) -> Value:
            runner.trace(node, "pass", f"item {number + 1} of {len(items)}: {as_text(items[number])}")
            names = {name.name: value for name, value in zip(node.names, (*values, str(number)), strict=False)}
            if not node.is_for:
                runner.flow.previous = {**names} if node.kind == "reduce" else values[0]
            return await runner._run_in_frame(Frame(runner.frame, names), node.body)

        def run_item(number: int, runner: Interpreter) -> Awaitable[Value]:
            return body(runner, number, items[number])

        if node.kind == "pmap":
            branches = [partial(run_item, number) for number in range(len(items))]
            endings = await self._run_branches(node, n.Join(), branches)
            return self._joined(n.Join(), endings, len(items))
        if node.kind == "reduce":
            so_far = items[0] if items else ""
            for number in range(1, len(items)):
                so_far = await body(self, number, so_far, items[number])
            return so_far
        results: list[Value] = []
        for number, item in enumerate(items):
            value = await body(self, number, item)
            if node.kind == "map":
                results.append(value)
            elif await self._is_yes(node, value):
                results.append(item)
        self.flow.previous = results
        return results

    async def _is_yes(self, node: n.Each, answer: Value) -> bool:
        """Whether a filter keeps its item. An empty answer means no, and a model judges an unclear one."""
        said = parse_yes_no(answer)
        if said is not None or not answer:
            return bool(said)
        return bool(await self.decide(node, "The answer says yes.", [], [("answer", answer)]))

    async def _true_arm(self, node: n.If) -> n.Arm | None:
        for arm in node.arms:
            if not arm.text or await self.holds(arm.text):
                return arm
        return None

    async def _chosen_arm(self, node: n.Choice) -> n.Arm:
        labels = [self.fill(arm.text) if arm.text else "" for arm in node.arms]
        return node.arms[await self.decide(node, self.fill(node.question), labels)]

    async def _parallel(self, node: n.Parallel) -> Value:
        branches = [partial(Interpreter._statement, node=branch) for branch in node.body]
        endings = await self._run_branches(node, node.join, branches)
        for number, branch in enumerate(node.body):
            ending = endings.get(number)  # None if the branch was cancelled
            if ending is None or isinstance(ending, WorkflowError):
                self._bind_unfinished(branch, joins.value_of(node.join, ending))
        return self._joined(node.join, endings, len(node.body))

    async def _run_branches(
        self, node: n.Node, join: n.Join, branches: Sequence[Callable[["Interpreter"], Awaitable[Value]]]
    ) -> dict[int, joins.Ending]:
        """Run branches in parallel. Return how each one ended, by its number, leaving out the cancelled ones.

        The numbers of the branches that ended are stored. A resumed workflow follows only those, so that a race has the
        same winners as before.
        """
        self.show_pass()
        flow = self.flow
        stored = self.steps.stored
        if not flow.is_cleaning_up:
            self.steps.count_statements(len(branches))
        flow.key = chain_key(flow.key, join, len(branches))
        entry = stored.get(flow.key)
        to_run = list(map(int, entry.value.split())) if entry else range(len(branches))
        runners = {
            at: replace(self, frame=Frame(self.frame, {}, dissolves=True), flow=flow.branch(at)) for at in to_run
        }
        endings: dict[int, joins.Ending] = {}
        self.steps.branches += len(runners)
        try:
            await joins.race(join, {at: partial(branches[at], runners[at]) for at in runners}, len(branches), endings)
        finally:
            self.steps.branches -= len(runners)
            # A cancelled branch's variables are dropped, since a resumed workflow would not have them either.
            for at in sorted(endings):
                runners[at].frame.dissolve({})
        if not flow.is_cleaning_up:
            stored.put(flow.key, Entry(" ".join(map(str, endings))))
        flow.key = chain_key(flow.key, [runners[at].flow.key for at in sorted(endings)])
        for at, ending in sorted(endings.items()):
            flow.results.append((f"branch {at + 1} of line {node.at.line}", joins.value_of(join, ending)))
            if isinstance(ending, WorkflowError):
                self.trace(node, "error", f"branch {at + 1} failed: {ending}")
        if cancelled := len(branches) - len(endings):
            self.trace(node, "branch", f"{cancelled} of {len(branches)} branches cancelled")
        return endings

    def _joined(self, join: n.Join, endings: dict[int, joins.Ending], total: int) -> Value:
        """Return the value of a parallel block from its branches' endings, or raise the error that fails it."""
        if error := joins.failure(join, endings, total):
            raise error
        kept = [at for at in sorted(endings) if join.kind != "any" or joins.is_success(join, endings[at])]
        values = [joins.value_of(join, endings[at]) for at in kept]
        self.flow.previous = values[0] if join.kind == "first" else values
        return self.flow.previous

    async def _try(self, node: n.Try) -> Value:
        try:
            value = await self._run_with_catch(node)
        except WorkflowError as error:
            if node.final:  # show the error now, since `finally` may fail too and hide it
                self.trace(node, "error", f"`finally` runs after: {error}")
            await self._finally(node.final)
            raise
        except (Stop, OSError, anyio.get_cancelled_exc_class()):
            await self._clean_up(node.final)
            raise
        await self._finally(node.final)
        return value

    async def _run_with_catch(self, node: n.Try) -> Value:
        try:
            return await self.run(node.body)
        except WorkflowError as error:
            if node.catch is None:
                raise
            caught = error
        self.trace(node, "error", f"caught: {caught}")
        self.flow.note("the error that was caught", str(caught))
        named = {node.error.name: str(caught)} if node.error else {}
        frame = Frame(self.frame, named, dissolves=True)
        try:
            return await replace(self, frame=frame, caught=caught).run(node.catch)
        finally:
            frame.dissolve(named)

    async def _finally(self, body: n.Body) -> None:
        """Run a `finally` body. If it is interrupted, run it again as clean-up, which reuses its finished steps."""
        before = replace(self.flow)
        previous = self.flow.previous
        try:
            await self.run(body)
        except (Stop, anyio.get_cancelled_exc_class()):
            await replace(self, flow=before)._clean_up(body)
            raise
        self.flow.previous = previous

    async def _clean_up(self, body: n.Body) -> None:
        """Run a `finally` body while the run is stopping, within the grace period. Errors are only reported."""
        if not body:
            return
        self.trace(body[0], "branch", "cut short, so `finally` runs now; a second Ctrl-C skips it")
        with self.steps.run.control.grace_period():
            try:
                await replace(self, flow=replace(self.flow, is_cleaning_up=True)).run(body)
            except (WorkflowError, Stop) as error:
                self.trace(body[0], "error", f"`finally` failed: {error}")
