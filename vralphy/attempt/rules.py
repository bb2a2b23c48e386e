"""Deciding an attempt's outcome from the files that it changed. What the engine claims does not count."""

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
    state: str | None  # of the task's checkbox; None if the task is not in the plan
    grew: bool  # the plan has new open tasks, or the task has new steps
    fault: str  # how the engine has misused git, if it has
    broken: str  # why the plan, the guide or the playbook cannot be read
    trouble: str  # how the engine call or the shell command failed


@dataclass(frozen=True)
class Land:
    """The work goes on to the gate, and is committed if that is green."""

    outcome: TaskOutcome


@dataclass(frozen=True)
class End:
    """The job is over, with no code to commit."""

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
    if facts.has_notes:
        return End("done")
    return End("failed" if facts.trouble else "answered")


def _for_task(facts: Facts) -> Land | End | Red:
    if facts.state in (None, DROPPED):
        return End("withdrawn")
    outcome: TaskOutcome
    if facts.state == DONE:
        outcome = "done"
    elif facts.state == BLOCKED:
        outcome = "blocked"
    else:
        outcome = "progress"
    if facts.has_code or outcome == "done":
        return Land(outcome)
    if facts.grew or outcome == "blocked":
        return End(outcome)
    if facts.trouble:
        return Red(f"the attempt changed nothing ({facts.trouble})")
    return Red("the attempt changed nothing")
