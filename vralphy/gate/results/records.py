"""Reading the file in which the hooks inside test runners record each test's result."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from vralphy.gate.counts import Counts
from vralphy.gate.types import Outcome, TestResult, worst_results

# A line holds the process id, the runner, the event, the test's id and its file.
_RECORD = msgspec.json.Decoder(tuple[int, str, Outcome | Literal["begin", "end"], str, str])


@dataclass
class Run:
    """The results from one start of a test runner. `ended` is false if it stopped before the end of its tests."""

    runner: str
    results: list[tuple[str, TestResult]] = field(default_factory=list)
    ended: bool = False

    def add(self, test: str, outcome: Outcome, file: str = "") -> None:
        self.results.append((test, TestResult(outcome=outcome, runner=self.runner, file=file)))

    @property
    def counts(self) -> Counts:
        return Counts.of(result.outcome for result in worst_results(self.results).values())


def read_records(lines: Iterable[bytes]) -> list[Run]:
    runs: list[Run] = []
    unfinished: dict[tuple[int, str], Run] = {}
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeError, KeyError):  # a line that was cut off
            process, runner, event, test, file = _RECORD.decode(line)
            if event == "end":
                unfinished.pop((process, runner)).ended = True
            elif event != "begin":
                unfinished[process, runner].add(test, event, file)
            elif (process, runner) not in unfinished:  # a second "begin" means that the runner has restarted with exec
                runs.append(unfinished.setdefault((process, runner), Run(runner)))
    return runs
