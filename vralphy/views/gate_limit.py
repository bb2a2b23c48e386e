"""Whether the gate limited a run with threads, and what more `gate.jobs` would gain."""

import math
from collections.abc import Iterable
from itertools import pairwise

from vralphy.views.report_types import GateLimit, Span

_LEAST_GAIN = 0.1  # of the run's time


def gate_limit(spans: list[Span], waits: list[Span], jobs: int, length: float) -> GateLimit | None:
    """With enough jobs a run takes as long as its engines do, at the width that they reached."""
    calls = [span for span in spans if span.lane and span.kind == "engine"]
    gates = sum(s.end - s.start for s in spans if s.lane and s.kind in ("green", "red", "proof", "dropped"))
    if not (waits and calls):
        return None
    waited = sum(seconds for seconds, at_once in _periods(waits) if at_once)
    width = max(at_once for _, at_once in _periods(calls))
    engines = max(sum(span.end - span.start for span in calls) / width, 1e-3)
    better = min(math.ceil(gates / engines), max(width, jobs + 1))
    gain = min(gates / jobs - max(gates / max(better, 1), engines), waited)
    return (
        GateLimit(jobs=jobs, waited=round(waited, 1), better_jobs=better, gain=round(gain, 1))
        if gain >= _LEAST_GAIN * length
        else None
    )


def most_gates_at_once(spans: list[Span]) -> int:
    """What `gate.jobs = "auto"` has come to."""
    gates = [span for span in spans if span.kind in ("green", "red")]
    return max((at_once for _, at_once in _periods(gates)), default=0) or 1


def _periods(spans: Iterable[Span]) -> Iterable[tuple[float, int]]:
    """The time between one start or end and the next, each with the number of spans that cover it."""
    edges = sorted(edge for span in spans for edge in ((span.start, 1), (span.end, -1)))
    at_once = 0
    for (start, step), (end, _) in pairwise(edges):
        at_once += step
        yield end - start, at_once
