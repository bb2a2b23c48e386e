"""Whether a candidate is green on a tip: the set-up, the gate, and the files that the gate generates."""

from dataclasses import replace

from vralphy.attempt.types import Candidate
from vralphy.gate.cases import is_test_file
from vralphy.gate.gate import Commands, Gate
from vralphy.gate.types import GateReport, Red
from vralphy.globs import matcher
from vralphy.journal.events import Notice
from vralphy.land.combine import Combined
from vralphy.land.commit import Green
from vralphy.repo.saves import scratch_commit
from vralphy.text import listing
from vralphy.tip.state import Tip


def commands_for(gate: Gate, candidate: Candidate) -> Commands:
    return (*(gate.commands or candidate.first_gate).items(), *(("check", check) for check in candidate.checks))


async def verify(gate: Gate, candidate: Candidate, *, tip: Tip, combined: Combined) -> Green | Red:
    """`combined` is the candidate on that tip."""
    if combined.conflict:
        return combined.conflict
    if not (gate.commands or candidate.first_gate):
        return Red("there is no gate")
    is_setup_a_guess = not (gate.commands or gate.pinned_threads.setup or candidate.first_setup)
    if not (gate.commands or gate.pinned_threads.setup):
        gate.use_threads(replace(gate.pinned_threads, setup=candidate.first_setup))
    report, generated = await _judge_with_generated(gate, candidate, tip, combined.tree)
    if failed := report.red:
        after = f", once the files that the gate had generated were added: {listing(generated)}" if generated else ""
        return Red(failed.summary + after, failed.output, is_from_gate=True, advice=failed.advice)
    if (setup := report.failed_setup) and not (gate.lacks_setup or is_setup_a_guess):
        return Red(f"the set-up {setup.summary}", setup.output, is_from_gate=True)
    if not gate.commands:
        has_tests = any(map(is_test_file, gate.project.git.diff(tip.tree, report.tree)))
        if not (report.counts.ran if report.counts else has_tests):
            return Red("the new test command runs no test; add one that does run")
    return Green(candidate=candidate, tip=tip, combined=combined, report=report)


async def _judge_tree(gate: Gate, candidate: Candidate, tip: Tip, tree: str) -> GateReport:
    is_own = (candidate.patch.base, candidate.patch.tree) == (tip.tree, tree) and candidate.commit
    commit = candidate.commit if is_own else scratch_commit(gate.project.git, tip.commit, tree, candidate.subject)
    changes = gate.project.git.diff(tip.tree, tree)
    return await gate.judge(commit, tree, commands_for(gate, candidate), changes=changes)


async def _judge_with_generated(gate: Gate, candidate: Candidate, tip: Tip, tree: str) -> tuple[GateReport, list[str]]:
    """Files that the gate generates join the tree, which is gated once more. Also gives their paths."""
    git = gate.project.git
    first = await _judge_tree(gate, candidate, tip, tree)
    is_named = matcher(gate.config.gate.generated, gate.project.prefix)
    generated = {} if first.red else gate.generated(first, git.diff(tip.tree, tree))
    while generated:
        gate.runner.emit(
            Notice("generated", f"the gate wrote {listing(generated)}; gating again with that in the commit")
        )
        report = await _judge_tree(gate, candidate, tip, git.make_tree(tree, generated))
        unstable = {path for path in generated.keys() & report.rewritten.keys() if not is_named(path)}
        if report.red or not unstable:
            return report, [*generated]
        gate.noise = (gate.noise or set()) | unstable  # a file that differs after each run is noise after all
        generated = {path: item for path, item in generated.items() if path not in unstable}
    return first, []
