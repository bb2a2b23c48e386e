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
    """Gate a candidate on `tip`. `combined` is the result of applying the candidate there."""
    if combined.conflict:
        return combined.conflict
    if not (gate.commands or candidate.first_gate):
        return Red("there is no gate")
    has_no_setup_yet = not (gate.commands or gate.pinned_setup_settings.setup)
    is_setup_a_guess = has_no_setup_yet and not candidate.first_setup
    if has_no_setup_yet:
        gate.use_threads(replace(gate.pinned_setup_settings, setup=candidate.first_setup))
    report, generated = await _judge_with_generated(gate, candidate, tip, combined.tree)
    if failed := report.red:
        reason = failed.summary
        if generated:
            reason += f", once the files that the gate had generated were added: {listing(generated)}"
        return Red(reason, failed.output, is_from_gate=True, advice=failed.advice)
    setup = report.failed_setup
    if setup and not (gate.lacks_setup or is_setup_a_guess):
        return Red(f"the set-up {setup.summary}", setup.output, is_from_gate=True)
    if not gate.commands:
        has_test_files = any(map(is_test_file, gate.project.git.diff(tip.tree, report.tree)))
        runs_tests = report.counts.ran if report.counts else has_test_files
        if not runs_tests:
            return Red("the new test command runs no test; add one that does run")
    return Green(candidate=candidate, tip=tip, combined=combined, report=report)


async def _judge_tree(gate: Gate, candidate: Candidate, tip: Tip, tree: str) -> GateReport:
    if candidate.commit and candidate.patch.base == tip.tree and candidate.patch.tree == tree:
        commit = candidate.commit
    else:
        commit = scratch_commit(gate.project.git, tip.commit, tree, candidate.subject)
    changes = gate.project.git.diff(tip.tree, tree)
    return await gate.judge(commit, tree, commands_for(gate, candidate), changes=changes)


async def _judge_with_generated(gate: Gate, candidate: Candidate, tip: Tip, tree: str) -> tuple[GateReport, list[str]]:
    """Gate a tree. If the gate generates files, add them and gate again. Returns the report and those paths."""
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
        # A file that differs after each run cannot be committed, so it is left out from now on.
        gate.always_written = (gate.always_written or set()) | unstable
        generated = {path: item for path, item in generated.items() if path not in unstable}
    return first, []
