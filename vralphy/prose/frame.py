"""The variables of a program, a block's call, a pass of a loop or a branch."""

from collections.abc import Iterable, Iterator, Mapping

from vralphy.text import Value


class Frame:
    def __init__(
        self, parent: "Frame | None", values: Mapping[str, Value], *, is_call: bool = False, dissolves: bool = False
    ) -> None:
        self._parent, self._is_call = parent, is_call or not parent
        # The innermost frame that is still the top level.
        self.top: Frame = parent.top if parent and not (dissolves and parent.top is parent) else self
        self.values = dict(values)
        self._results: set[str] = set()  # those that a parallel branch or a label has named
        self._outputs: dict[str, Frame] = parent._outputs if parent and not is_call else {}

    def _chain(self, within_call: bool = False) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = None if within_call and frame._is_call else frame._parent

    def _holder(self, name: str, within_call: bool = False) -> "Frame | None":
        return next((frame for frame in self._chain(within_call) if name in frame.values), None)

    def _is_variable(self, name: str) -> bool:
        holder = self._holder(name, within_call=True)
        return bool(holder and name not in holder._results)

    def get(self, name: str) -> Value | None:
        holder = self._holder(name)
        return holder.values[name] if holder else None

    def visible(self) -> dict[str, Value]:
        return {name: value for frame in reversed([*self._chain()]) for name, value in frame.values.items()}

    def outputs(self) -> dict[str, Value]:
        return {name: frame.values[name] for name, frame in self._outputs.items() if name in frame.values}

    def expect_outputs(self, names: Iterable[str]) -> None:
        """If their statement fails, `catch` may still give them a value."""
        for name in names:
            self._outputs.setdefault(name, self)

    def bind(self, kind: str, name: str, value: Value) -> None:
        if kind == "assign" or (kind == "result" and self._is_variable(name)):
            (self._holder(name) or self).values[name] = value
            return
        self.values[name] = value
        self._results.add(name) if kind == "result" else self._results.discard(name)
        if kind == "output":
            self._outputs[name] = self

    def leave_results(self, other: "Frame") -> None:
        """They outlive a call or a pass, but never take the place of a variable."""
        for name in sorted(self._results):
            if not other._is_variable(name):
                other.bind("result", name, self.values[name])

    def dissolve(self, but: Mapping[str, Value]) -> None:
        """A branch or a `catch` opens no scope: what it has declared goes to the frame around it."""
        assert self._parent
        self.leave_results(self._parent)
        for name in (name for name in self.values if name not in self._results and name not in but):
            self._parent.bind("output" if self._outputs.get(name) is self else "let", name, self.values[name])
