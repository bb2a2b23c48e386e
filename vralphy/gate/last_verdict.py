"""Storing the green gate report on which a run has ended. For an hour, it replaces the next run's first gate."""

import hashlib
import os
import time
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from vralphy import __version__
from vralphy.checkouts import provision
from vralphy.gate.gate import Gate
from vralphy.gate.types import GateReport
from vralphy.journal.store import Journal, from_json, to_json
from vralphy.sandbox.network import Traffic
from vralphy.tip.state import Tip

_LIFETIME = 3600.0
_SET_BY_THE_SHELL = ("_", "OLDPWD", "PWD", "SHLVL")


class _Verdict(Struct, kw_only=True):
    """The report, with what the run has learnt from its gates."""

    report: GateReport
    jobs_that_fit: int
    have_jobs_clashed: bool
    traffic: dict[str, Traffic]


class LastVerdict:
    def __init__(self, gate: Gate, journal: Journal) -> None:
        self._gate = gate
        self._journal = journal
        self._key = f"verdict:{gate.project.key}"
        self._has_looked = False

    def take(self, tip: Tip) -> GateReport | None:
        """The stored report, if it is for this tip and these surroundings. Only a run's first gate may use it."""
        gate = self._gate
        if self._has_looked or gate.elsewhere:
            return None
        self._has_looked = True
        stored = self._journal.get(self._key, tuple[str, str])
        self._journal.put(self._key, None)  # drop it now, since this run may find the tip red and then crash
        digest = self._digest(tip)
        if not stored or stored[0] != digest:
            return None
        verdict = from_json(stored[1], _Verdict)
        if not 0 <= time.time() - verdict.report.ended < _LIFETIME:
            return None
        gate.jobs.that_fit = verdict.jobs_that_fit
        gate.jobs.have_clashed = verdict.have_jobs_clashed
        gate.runner.sandbox.network.green_alone |= verdict.traffic
        gate.take_as_first(verdict.report)
        return verdict.report

    def store(self, tip: Tip, report: GateReport) -> None:
        """Store a green report for the next run, unless it needed the user's files or servers, which may change."""
        gate = self._gate
        network = gate.runner.sandbox.network
        is_green = report.tree == tip.tree and not (report.red or report.failed_setup)
        if not (is_green and gate.is_self_contained) or network.was_needed:
            return
        verdict = _Verdict(
            report=report,
            jobs_that_fit=gate.jobs.that_fit,
            have_jobs_clashed=gate.jobs.have_clashed,
            traffic=network.green_alone,
        )
        self._journal.put(self._key, (self._digest(tip), to_json(verdict)))

    def _digest(self, tip: Tip) -> str:
        gate = self._gate
        config = gate.config
        commands = gate.commands, sorted(gate.known_failures), config.threads
        rules = config.gate.timeout, config.gate.retries, config.gate.junit, config.gate.clean, config.gate.generated
        sandbox = gate.runner.sandbox.kind, config.sandbox_readable, config.sandbox_writable, config.pass_env
        return _digest_of(__version__, tip.tree, tip.inputs, commands, rules, sandbox, self._environment)

    @cached_property
    def _environment(self) -> str:
        """A digest of the variables, the files that checkouts get copies of, and the folders on PATH.

        It is computed once, before the run's first gate, so that a later change never counts as tested.
        """
        project = self._gate.project
        variables = {name: value for name, value in project.git.user_env.items() if name not in _SET_BY_THE_SHELL}
        programs = []
        for folder in os.get_exec_path(variables):
            with suppress(OSError):
                programs.append(os.stat(folder).st_mtime_ns)
        _, copies = provision.wanted_copies(project, self._gate.config.threads)
        return _digest_of(sorted(variables.items()), programs, copies)


def _digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
