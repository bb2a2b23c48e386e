"""What a coordinator and a worker's session say to each other, as one line of JSON each."""

from typing import Any

from msgspec import Struct

from vralphy.calls.machine import EngineCall
from vralphy.engines.adapter import Denial
from vralphy.engines.protocol import Chunk, Failure, Quota, Result, Text, ToolCall, Usage
from vralphy.engines.survey import EngineState
from vralphy.gate.types import GateReport, JudgeSpec
from vralphy.journal.events import GateEnded, GateStarted, Notice
from vralphy.journal.store import to_json
from vralphy.repo.saves import Content
from vralphy.settings.config import Config

LONGEST_LINE = 300_000_000
CHUNKS: dict[str, type[Chunk]] = {k.__name__: k for k in (Text, Denial, ToolCall, Usage, Quota, Result, Failure)}
Files = dict[str, Content | None]  # by path in the work tree; None is for a deleted one


class Message(Struct, frozen=True, tag=True):
    job: str  # its id, which no other run uses; empty for a message about the session


class Open(Message, frozen=True):
    """The first order, unless the session is only for a survey."""

    project: str  # the id of the worker's mirror
    name: str  # of the checkout's folder
    object_format: str
    prefix: str
    plan: str
    settings: Config


class Pack(Message, frozen=True):
    """A piece of a pack of git objects. The last piece names the commit that it leads to."""

    data: bytes
    commit: str = ""
    shallow: tuple[str, ...] = ()  # where the history ends
    tags: dict[str, str] = {}
    branches: dict[str, str] = {}


class Survey(Message, frozen=True):
    engines: list[str]
    settings: Config
    checkout: JudgeSpec | None = None  # for an engine whose program is in the project


class Call(Message, frozen=True):
    engine: str
    call: EngineCall
    task: str
    checkout: JudgeSpec
    files: Files  # on top of that commit


class Judge(Message, frozen=True):
    spec: JudgeSpec
    is_spare: bool
    landed: list[str]  # the trees that the worker has not yet been told of
    generation: int  # with a new one, nothing that was built for an earlier commit is used again


class Cancel(Message, frozen=True):
    pass


class Taken(Message, frozen=True):
    """The coordinator has the job's work, so the worker may drop its copy."""


class Close(Message, frozen=True):
    pass


class Opened(Message, frozen=True):
    commits: list[str]  # those whose history the mirror has


class Surveyed(Message, frozen=True):
    engines: list[EngineState]
    troubles: dict[str, str]  # by engine, why no call could work
    notes: list[str]
    is_billed: bool = False  # some engine's calls are paid for one by one


class Said(Message, frozen=True):
    kind: str  # a key of CHUNKS
    fields: dict[str, Any]


class Printed(Message, frozen=True):
    data: bytes


class Happened(Message, frozen=True):
    event: GateStarted | GateEnded | Notice


class Work(Message, frozen=True):
    """What a call has left. The worker keeps it on disk until it is `Taken`, and offers it to later sessions."""

    task: str
    base: str
    files: Files
    forced: list[str] = []  # ignored files that the engine has staged
    left_out: list[str] = []
    left_in: str = ""  # the folder on the worker that keeps those


class Judged(Message, frozen=True):
    report: GateReport
    blobs: list[bytes]  # of the report's rewritten files, in their order
    had_leftovers: bool


class Ended(Message, frozen=True):
    """The last reply of each job. None of its processes is left."""

    problem: str = ""


Job = Survey | Call | Judge
Order = Open | Pack | Job | Cancel | Taken | Close
Reply = Opened | Surveyed | Said | Printed | Happened | Work | Judged | Ended


def encode(message: Message) -> bytes:
    return to_json(message).encode() + b"\n"
