"""What an attempt comes to, given what it changed. One pure function: nothing that the engine says counts."""

from dataclasses import dataclass

from vralphy.attempt.types import Kind, TaskOutcome
from vralphy.gate.types import Red
from vralphy.plan.line import BLOCKED, DONE, DROPPED


@dataclass(frozen=True)
class Facts:
    kind: Kind
    must_change: bool
    has_code: bool
    has_notes: bool  # plan, guide, playbook or research have changed
    state: str | None  # of the task's box; None if it is not in the plan
    grew: bool  # the plan has new open tasks, or the task new steps
    fault: str  # a misuse of git
    broken: str  # why the notes cannot be read
    trouble: str  # how the call or the command failed


@dataclass(frozen=True)
class Land:
    outcome: TaskOutcome


@dataclass(frozen=True)
class End:
    outcome: TaskOutcome


def decide(facts: Facts) -> Land | End | Red:
    if facts.kind == "shell" and facts.trouble and facts.has_code:
        return Red("the command failed, so its changes were set aside")
    if facts.fault:
        return Red(f"{facts.fault}, so the attempt was saved and taken back")
    if facts.broken:
        return Red(f"the plan, the guide or the playbook is broken: {facts.broken}")
    if facts.kind == "task":
        return _for_task(facts)
    if facts.has_code or facts.kind == "repair":
        return Land("done")
    if facts.trouble and facts.kind != "shell":
        return Red(f"the call failed: {facts.trouble}")
    if facts.kind == "prompt" and facts.has_notes:
        return Land("done")
    if facts.must_change:
        return Red("the attempt changed nothing")
    return End("done" if facts.has_notes else "failed" if facts.trouble else "answered")


def _for_task(facts: Facts) -> Land | End | Red:
    if facts.state in (None, DROPPED):
        return End("withdrawn")
    outcome: TaskOutcome = "done" if facts.state == DONE else "blocked" if facts.state == BLOCKED else "progress"
    if facts.has_code or outcome == "done":
        return Land(outcome)
    if facts.grew or outcome == "blocked":
        return End(outcome)
    return Red("the attempt changed nothing" + (f" ({facts.trouble})" if facts.trouble else ""))
