"""Running the statements that contain no others: text, names, sessions, commands, `build` and decisions."""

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
_MAX_TRACES = 1000  # the most trace events between two steps, so that a busy loop cannot flood the journal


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
        """Report the current pass of a loop, if that has not been done yet."""
        if self.flow.unshown_pass:
            node, text = self.flow.unshown_pass
            self.flow.unshown_pass = None
            self.trace(node, "pass", text)

    async def perform(self, node: n.Node) -> Value:
        match node:
            case n.Text():
                return self.fill(node)
            case n.Number():
                return node.digits
            case n.Reference():
                return self._value_of(node)
            case n.Session():
                value: str = await self._session(node)
            case n.Shell():
                value = await self._shell(node)
            case _ if self.flow.is_branch:
                raise WorkflowError("`build` cannot run in a parallel branch")
            case _:
                value = await self._once(node, "build", "Work through the plan", work.build)
        self.flow.note(f"the result of line {node.at.line}", value)
        return value

    async def _shell(self, node: n.Shell) -> Output:
        pieces = list(self._pieces(node.command, lenient=False))
        command, variables = script(pieces)
        # The title leaves the values out, since it may become a commit's subject.
        title = "Run: " + "".join("…" if is_value else as_text(piece) for piece, is_value in pieces)
        shown = "".join(one_line(as_text(piece), 80) if is_value else as_text(piece) for piece, is_value in pieces)
        attempt = partial(work.shell, command, variables, shown)
        return Output(await self._with_retries(node, (command, variables), title, lambda _: attempt))

    def _value_of(self, name: n.Reference, lenient: bool = False) -> Value:
        """Look up a name and its fields. With `lenient`, a text that lacks the field is returned whole."""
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
        """Yield each piece of a text, and whether it is a value. A placeholder with an undefined name stays text."""
        size = 0
        for part in text.parts:
            if isinstance(part, n.Reference) and part.at not in self.program.literal_braces:
                is_value = True
                piece = self._value_of(part, lenient)
            else:
                is_value = False
                piece = str(n.Text(text.at, [part]))
            size += len(as_text(piece))
            if size > MAX_VALUE_LENGTH:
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

        title = order.request.strip().partition("\n")[0]
        value = await self._with_retries(node, identity, title, attempt)
        if node.label:
            self.frame.bind("result", node.label.name, value)
        return value

    async def _with_retries(
        self, node: n.Session | n.Shell, identity: object, title: str, attempt: Callable[[WorkflowError | None], Work]
    ) -> str:
        """Run a step up to 1 + `retry` times. `attempt` makes the work for one try from the last try's error."""
        settings = node.settings
        unit = self.steps.run.config.limits.backoff
        error = None
        for number in range(settings.retry + 1):
            waits = {"linear": unit, "exponential": min(unit / 2 * 2 ** min(number - 1, 30), MAX_BACKOFF)}
            wait = waits.get(settings.backoff, 0) if error else 0
            if error:
                delay = f" in {show_duration(wait)}" if wait else ""
                self.trace(node, "error", f"retry {number} of {settings.retry}{delay}: {error}")
            try:
                return await self._once(node, identity, title, attempt(error), wait)
            except WorkflowError as thrown:
                error = thrown
        raise error or WorkflowError()

    async def _once(self, node: n.Node, identity: object, title: str, task: Work, wait: float = 0) -> str:
        async def announce(is_reused: bool) -> None:
            if is_reused:
                self.trace(node, "reused", f"done before: {title}")
                return
            self.trace(node, "step", _KINDS.get(type(node), "decision"))
            if wait:
                await self.steps.run.recorder.clock.sleep(wait)

        return await self.steps.run_step(self.flow, identity, title, task, announce)

    async def holds(self, condition: n.Text) -> bool:
        return bool(await self.decide(condition, self.fill(condition), []))

    async def decide(
        self, node: n.Node, question: str, options: list[str], evidence: list[tuple[str, Value]] | None = None
    ) -> int:
        """Let a model decide. Return the chosen option's index; without options, 1 for yes and 0 for no."""
        variables = list(self.frame.visible().items())[-100:]
        if evidence is None:
            earlier = [(name, value) for name, value in self.flow.results if all(value is not v for _, v in variables)]
            evidence = [*variables, *earlier, ("the latest result", self.flow.previous)]
        question = question.strip()
        attempt = partial(work.decide, question, sections(evidence, _ROOM_FOR_JUDGE), options)
        identity = question, options, variables
        verdict = await self._once(node, identity, f"Decide: {question}", attempt)
        number, _, reason = verdict.partition(" ")
        answer = options[int(number)] if options else ("no", "yes")[int(number)]
        self.trace(node, "branch", f"{answer} ({reason})" if reason else answer)
        return int(number)
