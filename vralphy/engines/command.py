"""Any other CLI, from `[engines.NAME] command`. Its stdout is the answer."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from vralphy.engines.access import State
from vralphy.engines.adapter import Adapter
from vralphy.engines.base import CliEngine, Reader
from vralphy.engines.protocol import Chunk, ExecuteOptions, Failure, FailureKind, Text
from vralphy.errors import Stop
from vralphy.process.supervisor import Ending
from vralphy.sandbox import home
from vralphy.sandbox.rules import Access
from vralphy.settings.config import EngineConfig
from vralphy.text import one_line
from vralphy.utf8 import to_bytes, to_text

_MAX_ANSWER_LENGTH = 200_000
_PROMPT = re.compile(r"((?:--?[\w-]+=)?)\{prompt\}")  # a whole argument only: in a script it would run as code
_PROMPT_FILE = "{prompt_file}"


class PlainReader(Reader):
    def read(self, lines: bytes) -> Iterator[Chunk]:
        text = to_text(lines[-_MAX_ANSWER_LENGTH:])
        self.answer = (self.answer + text)[-_MAX_ANSWER_LENGTH:]
        if text.strip():
            self.saw_output = True
            yield Text(text)

    def conclude(self, ending: Ending, options: ExecuteOptions) -> Failure | None:
        if os.strerror(errno.E2BIG) in ending.error:
            return Failure(FailureKind.START, f"the prompt is too long for an argument; use {_PROMPT_FILE}")
        return super().conclude(ending, options)

    def classify_exit(self, code: int | None, stderr: str) -> Failure | None:
        failure = super().classify_exit(code, stderr) if code != 0 else None
        if failure and code in (126, 127):  # a shell's codes for "not executable" and "not found"
            return Failure(FailureKind.START, failure.message)
        return failure


class Configured(CliEngine):
    """A program of the user's choice. Its arguments may hold `{model}`, `{executor}` and `{effort}`."""

    def __init__(self, name: str, settings: EngineConfig, root: Path, same_program: Adapter | None) -> None:
        """`same_program` is the built-in engine that runs this program, and so knows its login."""
        super().__init__(settings)
        self._same_program = same_program
        program, *arguments = settings.command or settings.acp
        self.name = name
        self.arguments = [*arguments, *settings.args]
        self._program = str(root / os.path.expanduser(program)) if "/" in program else program
        self.traits = replace(self.traits, sets_effort=self.traits.sets_effort or self.takes("{effort}"))

    def command(self) -> str:
        return self._program

    def state(self, env: Mapping[str, str]) -> State:
        return self._same_program.state(env) if self._same_program else State.of_program(self._program)

    def access(self, env: Mapping[str, str], model: str | None) -> Access:
        access = self._same_program.access(env, model) if self._same_program else super().access(env, model)
        files = [
            Path(word) for word in (self._program, *self.arguments) if os.path.isabs(word) and os.path.isfile(word)
        ]
        named = *files, *map(home.installation, files), *home.named_in([self._program, *self.arguments])
        return replace(access, readable=(*access.readable, *named))

    def takes(self, placeholder: str) -> bool:
        return any(placeholder in argument for argument in self.arguments)

    def flags(self, options: ExecuteOptions) -> list[str]:
        """The arguments with their placeholders filled in. An argument whose placeholder has no value is dropped."""
        values = {"{model}": options.model, "{executor}": options.executor, "{effort}": self.settings.effort}
        flags: list[str] = []
        takes_value = False  # the last argument was kept, and is a flag with no value of its own
        for argument in self.arguments:
            is_set = not any(name in argument and not value for name, value in values.items())
            if is_set:
                for name, value in values.items():
                    argument = argument.replace(name, value or "")
                flags.append(argument)
            elif takes_value and not argument.startswith("-"):
                flags.pop()  # no model is set, so drop the flag in `--model {model}` too
            takes_value = is_set and argument.startswith("-") and "=" not in argument
        return flags

    def supports_interactive(self) -> bool:
        return False


class CommandEngine(Configured):
    def __init__(self, name: str, settings: EngineConfig, root: Path, same_program: Adapter | None) -> None:
        super().__init__(name, settings, root, same_program)
        # Refuse `{prompt}` inside a longer argument, unless that is a script with its own variable named `prompt`.
        inside = (
            text for text in self.arguments if "{prompt}" in text and not re.search(r"\$\{prompt|prompt *=", text)
        )
        uses_stdin = bool(self.stdin("text"))
        if uses_stdin and (argument := next(inside, None)):
            raise Stop(
                f"engines.{name}: {{prompt}} is filled in only as a whole argument,"
                f" and not in `{one_line(argument, 60)}`; give it an argument of its own, or use {_PROMPT_FILE}"
            )

    def stdin(self, prompt: str) -> bytes:
        is_elsewhere = self.takes(_PROMPT_FILE) or any(map(_PROMPT.fullmatch, self.arguments))
        return b"" if is_elsewhere else to_bytes(prompt)

    def files(self, prompt: str, options: ExecuteOptions) -> dict[str, str]:
        return {"prompt.md": prompt} if self.takes(_PROMPT_FILE) else {}

    def argv(self, prompt: str, options: ExecuteOptions, folder: str) -> list[str]:
        text = to_bytes(prompt.replace("\0", "")).decode()  # an argument can hold no NUL and no lone surrogate
        if prompt.startswith("-"):  # or the program would take it for a flag
            text = "\n" + text
        filled = []
        for flag in self.flags(options):
            if found := _PROMPT.fullmatch(flag):
                filled.append(found[1] + text)
            else:
                filled.append(flag.replace(_PROMPT_FILE, f"{folder}/prompt.md"))
        return [self.command(), *filled]

    def reader(self, prompt: str, options: ExecuteOptions) -> Reader:
        return PlainReader()
