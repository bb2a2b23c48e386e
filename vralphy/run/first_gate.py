"""Finding the gate's commands for a project that has none, and writing them into its config."""

from pathlib import Path

from msgspec import Struct

from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.context.run import Run
from vralphy.discovery import candidates as discovery
from vralphy.discovery.candidates import Candidates
from vralphy.discovery.guide import TEST_CURE
from vralphy.errors import Stop
from vralphy.gate import measuring, pinning
from vralphy.gate.types import GateReport
from vralphy.text import one_line


class _Answer(Struct):
    setup: str | None = None
    build: str | None = None
    lint: str | None = None
    test: str | None = None


async def find_and_pin(run: Run, *, root: Path, may_ask: bool) -> GateReport | None:
    """Choose the gate, write it into the config under `root`, and return its first report.

    Raises Stop if no gate is found. In an empty project it returns None instead, and the first task supplies one.
    """
    gate = run.gate
    tip = run.tip.tip
    gate.note_tip(tip.tree)
    candidates = discovery.find(run.project)
    if run.invocation.test:
        candidates = candidates.with_test(run.invocation.test)
    may_ask = may_ask and not (run.invocation.test or candidates.facts.is_empty)
    if may_ask and candidates.leave_a_choice:
        candidates = await _with_engines_answer(run, candidates, problem="")
        may_ask = False
    choice = await measuring.choose(gate, tip, candidates)
    if may_ask and choice.problem:
        asked = await _with_engines_answer(run, candidates, problem=choice.problem.removesuffix(f"; {TEST_CURE}"))
        if asked != candidates:
            candidates = asked
            choice = await measuring.choose(gate, tip, asked)
    if choice.problem and candidates.facts.is_empty:
        return None
    if choice.problem:
        raise Stop(choice.problem)
    gate.use_threads(measuring.threads_with(gate, choice.setup, candidates))
    report = await gate.run(gate.spec(tip.commit, tip.tree, tuple(choice.commands.items())))
    red = report.red
    if red and candidates.facts.is_empty:
        return None
    if red and (red.start_error or red.timed_out):
        setup = f"run `{candidates.facts.setup}` if that installs it, or " if candidates.facts.setup else ""
        raise Stop(f"{red.why_not}; {setup}{TEST_CURE}")
    pinning.pin(gate, choice.commands, root=root)
    if rest := measuring.left_out(candidates, choice):
        run.recorder.notice("gate", f"the gate leaves out these steps of the CI: {'; '.join(rest)}")
    return report


async def _with_engines_answer(run: Run, candidates: Candidates, *, problem: str) -> Candidates:
    """Ask an engine for the gate's commands, and add its answer to the candidates."""
    values = {
        "facts": candidates.facts.describe(),
        "options": candidates.options,
        "ci_steps": candidates.ci_steps,
        "problem": problem,
    }
    answer = await run.ask(Request("gate", Prompt("gate.md", values), engine=run.config.side.review), _Answer)
    if not answer:
        return candidates
    commands = {role: getattr(answer, role) or "" for role in answer.__struct_fields__}
    return candidates.with_answer({role: text for role, text in commands.items() if text == one_line(text, 1000)})
