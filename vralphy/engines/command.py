"""Any other CLI, from `[engines.NAME]`: the prompt on stdin, the answer on stdout."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vralphy.engines.base import CliEngine, Reader
from vralphy.engines.protocol import Chunk, ExecuteOptions, Failure, FailureKind, Text

_MAX_ANSWER_LENGTH = 200_000


class PlainReader(Reader):
    def read(self, lines: bytes) -> Iterator[Chunk]:
        text = lines[-_MAX_ANSWER_LENGTH:].decode(errors="replace")
        self.answer = (self.answer + text)[-_MAX_ANSWER_LENGTH:]
        if text.strip():
            self.saw_output = True
            yield Text(text)

    def classify_exit(self, code: int | None, stderr: str) -> Failure | None:
        failure = super().classify_exit(code, stderr) if code != 0 else None
        if failure and code in (126, 127):
            return Failure(FailureKind.START, failure.message)
        return failure


class CommandEngine(CliEngine):
    def __init__(self, name: str, argv: Sequence[str], root: Path) -> None:
        self.name = name
        self._program = str(root / Path(argv[0]).expanduser()) if "/" in argv[0] else argv[0]
        self._arguments = argv[1:]

    def command(self) -> str:
        return self._program

    def flags(self, options: ExecuteOptions) -> list[str]:
        values = {"{model}": options.model, "{executor}": options.executor}
        flags: list[str] = []
        for argument in self._arguments:
            if not any(name in argument and not value for name, value in values.items()):
                for name, value in values.items():
                    argument = argument.replace(name, value or "")
                flags.append(argument)
            elif argument in values and flags and flags[-1].startswith("-"):
                flags.pop()  # no model is set, so drop the flag in `--model {model}` too
        return flags

    def reader(self) -> Reader:
        return PlainReader()

    def supports_interactive(self) -> bool:
        return False
