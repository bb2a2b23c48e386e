"""The messages between the coordinator (the user's machine) and its session on a worker, one line of JSON each.

The coordinator sends orders, and the session sends replies.
"""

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
Files = dict[str, Content | None]  # by path in the work tree; None means that the file was deleted


class Message(Struct, frozen=True, tag=True):
    job: str  # the job's id, which is unique across runs; empty for a message about the session


class Open(Message, frozen=True):
    """Open the project's mirror on the worker. This is the first order, unless the session is only for a Survey."""

    project: str  # the id of the worker's mirror
    name: str  # the name of the repository's folder
    object_format: str
    prefix: str
    plan: str
    settings: Config


class Pack(Message, frozen=True):
    """A piece of a pack of git objects. The last piece names the commit that it leads to."""

    data: bytes
    commit: str = ""
    shallow: tuple[str, ...] = ()  # in a shallow clone, the commits whose parents are missing
    tags: dict[str, str] = {}
    branches: dict[str, str] = {}


class Survey(Message, frozen=True):
    """Ask which of these engines the worker can run."""

    engines: list[str]
    settings: Config
    checkout: JudgeSpec | None = None  # for an engine whose program is in the project


class Call(Message, frozen=True):
    """Make one engine call."""

    engine: str
    call: EngineCall
    task: str
    checkout: JudgeSpec
    files: Files  # uncommitted files, to write on top of the checkout


class Judge(Message, frozen=True):
    """Run the gate on one commit."""

    spec: JudgeSpec
    is_spare: bool  # true for a tree that will never land, which is tested in a separate checkout
    landed: list[str]  # the trees that have landed since the worker was last told
    generation: int  # when this changes, the worker discards what it has built for earlier commits


class Cancel(Message, frozen=True):
    pass


class Taken(Message, frozen=True):
    """The coordinator has the job's work, so the worker may drop its copy."""


class Close(Message, frozen=True):
    pass


class Opened(Message, frozen=True):
    commits: list[str]  # recent commits that the mirror already has, newest first


class Surveyed(Message, frozen=True):
    engines: list[EngineState]
    troubles: dict[str, str]  # by engine, why no call could work
    notes: list[str]
    is_billed: bool = False  # some engine's calls are paid for one by one


class Said(Message, frozen=True):
    """One parsed chunk of an engine's output."""

    kind: str  # a key of CHUNKS
    fields: dict[str, Any]


class Printed(Message, frozen=True):
    """Raw output of an engine or a command, for its transcript."""

    data: bytes


class Happened(Message, frozen=True):
    event: GateStarted | GateEnded | Notice


class Work(Message, frozen=True):
    """The files that a call has changed. The worker keeps them, and resends them in each session, until `Taken`."""

    task: str
    base: str
    files: Files
    forced: list[str] = []  # ignored files that the engine has staged
    left_out: list[str] = []  # paths that could not be sent, such as large files and nested repositories
    left_in: str = ""  # the folder on the worker that keeps the `left_out` files


class Judged(Message, frozen=True):
    report: GateReport
    blobs: list[bytes]  # the contents of `report.rewritten`, in the same order
    had_leftovers: bool  # the gate may have seen what was built for an earlier commit


class Ended(Message, frozen=True):
    """The last reply of each job. None of its processes is left."""

    problem: str = ""


Job = Survey | Call | Judge
Order = Open | Pack | Job | Cancel | Taken | Close
Reply = Opened | Surveyed | Said | Printed | Happened | Work | Judged | Ended


def encode(message: Message) -> bytes:
    return to_json(message).encode() + b"\n"
