"""Estimating whether the gate was the bottleneck of a parallel run, and how much a higher `gate.jobs` would save."""

import math
from collections.abc import Iterable
from itertools import pairwise

from vralphy.views.report_types import GateLimit, Span

_LEAST_GAIN = 0.1  # A saving below this share of the run's time is not reported.


def gate_limit(spans: list[Span], waits: list[Span], jobs: int, length: float) -> GateLimit | None:
    """Suggest a higher `gate.jobs`, or return None if that would save little.

    The estimate assumes that with enough gate jobs, a run takes only as long as its engine calls do in parallel.
    """
    in_threads = [span for span in spans if span.lane]
    calls = [span for span in in_threads if span.kind == "engine"]
    gates = [span for span in in_threads if span.kind in ("green", "red", "proof", "dropped")]
    if not (waits and calls):
        return None
    waited = sum(seconds for seconds, at_once in _periods(waits) if at_once)
    most_calls_at_once = max(at_once for _, at_once in _periods(calls))
    gate_seconds = sum(span.end - span.start for span in gates)
    engine_seconds = max(sum(span.end - span.start for span in calls) / most_calls_at_once, 1e-3)
    jobs_to_keep_up = math.ceil(gate_seconds / engine_seconds)
    better_jobs = min(jobs_to_keep_up, max(most_calls_at_once, jobs + 1))
    seconds_now = gate_seconds / jobs
    seconds_with_more_jobs = max(gate_seconds / max(better_jobs, 1), engine_seconds)
    gain = min(seconds_now - seconds_with_more_jobs, waited)
    if gain < _LEAST_GAIN * length:
        return None
    return GateLimit(jobs=jobs, waited=round(waited, 1), better_jobs=better_jobs, gain=round(gain, 1))


def most_gates_at_once(spans: list[Span]) -> int:
    """Count the most gates that ran at once. This stands in for `gate.jobs` when that is "auto"."""
    gates = [span for span in spans if span.kind in ("green", "red")]
    return max((at_once for _, at_once in _periods(gates)), default=0) or 1


def _periods(spans: Iterable[Span]) -> Iterable[tuple[float, int]]:
    """Cut time at every start and end of a span. Yield each piece's length, and how many spans cover it."""
    edges = sorted(edge for span in spans for edge in ((span.start, 1), (span.end, -1)))
    at_once = 0
    for (start, step), (end, _) in pairwise(edges):
        at_once += step
        yield end - start, at_once
