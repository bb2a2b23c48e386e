"""Exit codes, and the exceptions that end a command."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    ERROR = 1
    USAGE = 2
    LIMIT = 3  # stopped at a limit or on request, with work left
    BLOCKED = 4  # the work that is left needs a person
    NO_ENGINE = 5


class Stop(Exception):
    """An expected exit, not a bug. The message tells the user the cause and, if there is one, the fix."""

    def __init__(self, message: str, code: int = Exit.ERROR) -> None:
        super().__init__(message)
        self.code = code


class BadFile(Stop):
    """A file that the user must fix. The message has the form `file:line: problem`."""

    def __init__(self, file: object, line: int | None, problem: str) -> None:
        super().__init__(f"{file}:{line}: {problem}" if line else f"{file}: {problem}")


class MustWait(Exception):
    """A job cannot go on now, through no fault of its own. Its work is saved, and other jobs go on."""

    def __init__(self, reason: str, *, may_return: bool = False) -> None:
        super().__init__(reason)
        self.may_return = may_return  # this run may try the job again, after the other tasks
