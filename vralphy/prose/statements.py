"""The statements that hold no others: text, names, sessions, commands, `build` and decisions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from vralphy.calls.policy import MAX_BACKOFF
from vralphy.journal.events import Traced
from vralphy.prose import work
from vralphy.prose.frame import Frame
from vralphy.prose.quoting import script
from vralphy.prose.sessions import request_for, with_context
from vralphy.prose.steps import Flow, StepRunner, Work
from vralphy.prose.syntax import nodes as n
from vralphy.prose.values import MAX_VALUE_LENGTH, Output, WorkflowError, field_of, sections
from vralphy.text import Value, as_text, one_line
from vralphy.units import show_duration

_KINDS: dict[type, str] = {n.Session: "session", n.Shell: "shell", n.Build: "build"}
_ROOM_FOR_JUDGE = 60_000
_MAX_TRACES = 1000  # between two steps


@dataclass(frozen=True)
class SimpleStatements:
    steps: StepRunner
    program: n.Program
    frame: Frame
    flow: Flow

    def trace(self, node: n.Node, kind: str, text: str) -> None:
        self.show_pass()
        self.steps.traces += 1
        if self.steps.traces <= _MAX_TRACES:
            self.steps.run.recorder.emit(
                Traced(file=self.program.source.name, line=node.at.line, kind=kind, text=one_line(text, 300))
            )

    def show_pass(self) -> None:
        if waiting := self.flow.unshown_pass:
            self.flow.unshown_pass = None
            self.trace(waiting[0], "pass", waiting[1])

    async def perform(self, node: n.Node) -> Value:
        match node:
            case n.Text():
                return self.fill(node)
            case n.Number():
                return node.digits
            case n.Reference():
                return self._value_of(node)
            case n.Session():
                value = await self._session(node)
            case n.Shell():
                command, variables = script(pieces := list(self._pieces(node.command, lenient=False)))
                # The title has no values, since it may become a commit's subject.
                title = "Run: " + "".join("…" if is_value else as_text(piece) for piece, is_value in pieces)
                shown = "".join(
                    one_line(as_text(piece), 80) if is_value else as_text(piece) for piece, is_value in pieces
                )
                attempt = partial(work.shell, command, variables, shown)
                value = Output(await self._with_retries(node, (command, variables), title, lambda _: attempt))
            case _ if self.flow.is_branch:
                raise WorkflowError("`build` cannot run in a parallel branch")
            case _:
                value = await self._once(node, "build", "Work through the plan", work.build)
        self.flow.note(f"the result of line {node.at.line}", value)
        return value

    def _value_of(self, name: n.Reference, lenient: bool = False) -> Value:
        if (value := self.frame.get(name.name)) is None:
            raise WorkflowError(f"{name.name} has no value: the statement that sets it did not run")
        for field in name.fields:
            if (inner := field_of(value, field)) is None:
                if lenient and isinstance(value, str):
                    return value
                raise WorkflowError(f"there is no field {field} in {name.name}")
            value = inner
        return value

    def _pieces(self, text: n.Text, lenient: bool = True) -> Iterator[tuple[Value, bool]]:
        """Each with whether it is a value. A placeholder that names nothing is text."""
        size = 0
        for part in text.parts:
            is_value = isinstance(part, n.Reference) and part.at not in self.program.literal_braces
            piece = self._value_of(part, lenient) if isinstance(part, n.Reference) and is_value else None
            piece = str(n.Text(text.at, [part])) if piece is None else piece
            if (size := size + len(as_text(piece))) > MAX_VALUE_LENGTH:
                raise WorkflowError(f"a value may have {MAX_VALUE_LENGTH:,} characters")
            yield piece, is_value

    def fill(self, text: n.Text) -> str:
        return "".join(as_text(piece) for piece, _ in self._pieces(text))

    async def _session(self, node: n.Session) -> str:
        order = request_for(node, self.program, self.fill)
        named = node.settings.context
        context = [(str(name), self._value_of(name)) for name in named or ()]
        identity = order.request, order.agent.introduction, order.agent.model, context
        if named is None and self.flow.previous:
            context = [("previous", self.flow.previous)]

        def attempt(error: WorkflowError | None) -> Work:
            failed = [("the error of the last try", str(error))] if error else []
            return partial(work.session, replace(order, request=with_context(order.request, [*context, *failed])))

        value = await self._with_retries(node, identity, order.request.strip().partition("\n")[0], attempt)
        if node.label:
            self.frame.bind("result", node.label.name, value)
        return value

    async def _with_retries(
        self, node: n.Session | n.Shell, identity: object, title: str, attempt: Callable[[WorkflowError | None], Work]
    ) -> str:
        settings = node.settings
        unit = self.steps.run.config.limits.backoff
        error = None
        for number in range(settings.retry + 1):
            waits = {"linear": unit, "exponential": min(unit / 2 * 2 ** min(number - 1, 30), MAX_BACKOFF)}
            wait = waits.get(settings.backoff, 0) if error else 0
            if error:
                self.trace(
                    node,
                    "error",
                    f"retry {number} of {settings.retry}{f' in {show_duration(wait)}' * bool(wait)}: {error}",
                )
            try:
                return await self._once(node, identity, title, attempt(error), wait)
            except WorkflowError as thrown:
                error = thrown
        raise error or WorkflowError()

    async def _once(self, node: n.Node, identity: object, title: str, task: Work, wait: float = 0) -> str:
        async def announce(is_known: bool) -> None:
            self.trace(
                node,
                "reused" if is_known else "step",
                f"done before: {title}" if is_known else _KINDS.get(type(node), "decision"),
            )
            if wait and not is_known:
                await self.steps.run.recorder.clock.sleep(wait)

        return await self.steps.run_step(self.flow, identity, title, task, announce)

    async def holds(self, condition: n.Text) -> bool:
        return bool(await self.decide(condition, self.fill(condition), []))

    async def decide(
        self, node: n.Node, question: str, options: list[str], evidence: list[tuple[str, Value]] | None = None
    ) -> int:
        """The index of an option; without options, 1 for yes and 0 for no."""
        variables = list(self.frame.visible().items())[-100:]
        if evidence is None:
            earlier = [(name, value) for name, value in self.flow.results if all(value is not v for _, v in variables)]
            evidence = [*variables, *earlier, ("the latest result", self.flow.previous)]
        question = question.strip()
        attempt = partial(work.decide, question, sections(evidence, _ROOM_FOR_JUDGE), options)
        number, _, reason = (
            await self._once(node, (question, options, variables), f"Decide: {question}", attempt)
        ).partition(" ")
        answer = options[int(number)] if options else ("no", "yes")[int(number)]
        self.trace(node, "branch", f"{answer} ({reason})" if reason else answer)
        return int(number)
