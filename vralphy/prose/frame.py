"""Variable scopes at run time: a frame per program, block call, loop iteration or branch."""

from collections.abc import Iterable, Iterator, Mapping

from vralphy.text import Value


class Frame:
    """One scope's variables, with a link to the scope around it.

    Besides ordinary variables, a frame has results: names that a parallel branch or a session's label has bound. A
    result outlives its frame, since it is copied outwards when the frame ends.
    """

    def __init__(
        self, parent: "Frame | None", values: Mapping[str, Value], *, is_call: bool = False, dissolves: bool = False
    ) -> None:
        """`is_call` marks a block's call. `dissolves` marks a branch or a `catch`, whose names go to the parent."""
        self._parent = parent
        self._is_call = is_call or not parent
        # `top` is the innermost frame that still counts as the program's top level. A called block sees its names.
        self.top: Frame = self
        if parent:
            extends_top_level = dissolves and parent.top is parent
            if not extends_top_level:
                self.top = parent.top
        self.values = dict(values)
        self._results: set[str] = set()  # names bound by a parallel branch or a session's label
        # This maps each output to the frame that holds its value. All frames of one call or program share it.
        self._outputs: dict[str, Frame] = parent._outputs if parent and not is_call else {}

    def _chain(self, within_call: bool = False) -> Iterator["Frame"]:
        """Yield this frame and those around it. With `within_call`, stop at the frame of the current call."""
        frame: Frame | None = self
        while frame:
            yield frame
            frame = None if within_call and frame._is_call else frame._parent

    def _owner(self, name: str, within_call: bool = False) -> "Frame | None":
        return next((frame for frame in self._chain(within_call) if name in frame.values), None)

    def _is_variable(self, name: str) -> bool:
        owner = self._owner(name, within_call=True)
        return bool(owner and name not in owner._results)

    def get(self, name: str) -> Value | None:
        owner = self._owner(name)
        return owner.values[name] if owner else None

    def visible(self) -> dict[str, Value]:
        return {name: value for frame in reversed([*self._chain()]) for name, value in frame.values.items()}

    def outputs(self) -> dict[str, Value]:
        return {name: frame.values[name] for name, frame in self._outputs.items() if name in frame.values}

    def expect_outputs(self, names: Iterable[str]) -> None:
        """Register outputs in advance, so that `catch` can still set one whose statement failed."""
        for name in names:
            self._outputs.setdefault(name, self)

    def bind(self, kind: str, name: str, value: Value) -> None:
        """Set a name. `kind` is let, const, output, assign or result."""
        changes_variable = kind == "assign" or (kind == "result" and self._is_variable(name))
        if changes_variable:
            (self._owner(name) or self).values[name] = value
            return
        self.values[name] = value
        if kind == "result":
            self._results.add(name)
        else:
            self._results.discard(name)
        if kind == "output":
            self._outputs[name] = self

    def leave_results(self, other: "Frame") -> None:
        """Copy this frame's results to `other`, except where `other` has a variable of that name."""
        for name in sorted(self._results):
            if not other._is_variable(name):
                other.bind("result", name, self.values[name])

    def dissolve(self, exclude: Mapping[str, Value]) -> None:
        """Move this frame's names to its parent, since a branch or a `catch` opens no scope of its own."""
        assert self._parent
        self.leave_results(self._parent)
        for name in self.values:
            if name not in self._results and name not in exclude:
                kind = "output" if self._outputs.get(name) is self else "let"
                self._parent.bind(kind, name, self.values[name])
