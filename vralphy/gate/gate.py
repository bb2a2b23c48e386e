"""The run's gate: its commands, where they come from, and the verdicts so far."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from vralphy.errors import BadFile, Stop
from vralphy.files import read_text
from vralphy.gate.counts import Counts
from vralphy.gate.runner import GateRunner, Outcome
from vralphy.journal.recorder import Recorder
from vralphy.project.config import pin
from vralphy.project.detect import detect
from vralphy.project.guide import commands_in
from vralphy.project.layout import CONFIG, GUIDE
from vralphy.text import listing

TRIAL_TIMEOUT = 300.0  # a guessed command may be a watcher
WORKTREE_CURE = f"give it what it lacks with `setup` and `copy` under [threads] in {CONFIG}"
SET_IT = f'put the test command under [gate] in {CONFIG}, as test = "..."'


@dataclass(frozen=True)
class Verdict:
    outcomes: list[Outcome]  # up to the first red one

    @property
    def red(self) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if not outcome.green), None)

    @property
    def counts(self) -> Counts | None:
        found = [o.counts for o in self.outcomes if o.counts and o.name != "check"]
        return sum(found, Counts()) if found else None


class Gatekeeper:
    def __init__(self, runner: GateRunner, recorder: Recorder) -> None:
        self.runner, self._recorder, self._project = runner, recorder, runner.project
        self.commands = runner.config.commands
        self._outcomes: dict[tuple[str, str], Outcome] = {}  # by code and command
        self._proposed: dict[str, str] = {}
        with suppress(BadFile):
            self._proposed = self.in_guide()
        self.runs = 0
        self.baseline: Counts | None = None

    def in_guide(self) -> dict[str, str]:
        return commands_in(read_text(self._project.root / GUIDE))

    async def judge(self, code: str, checks: Iterable[str] = (), commands: Mapping[str, str] | None = None) -> Verdict:
        """Run the commands up to the first red one, except those that have seen this code."""
        outcomes = []
        for name, command in (*(commands or self.commands).items(), *(("check", c) for c in checks)):
            if (code, command) not in self._outcomes:
                self.runs += 1
                self._outcomes[code, command] = await self.runner.run(name, command)
            outcomes.append(replace(self._outcomes[code, command], name=name))
            if not outcomes[-1].green:
                break
        return Verdict(outcomes)

    def is_green(self, code: str) -> bool:
        """As far as is known, without running anything."""
        found = [self._outcomes.get((code, command)) for command in self.commands.values()]
        return bool(found) and all(outcome and outcome.green for outcome in found)

    def set_baseline(self, verdict: Verdict) -> None:
        """Note the counts that the next commit must keep."""
        counts = verdict.counts
        if counts and verdict.red:  # it may have stopped before it met every skip
            counts = Counts(counts.ran, sys.maxsize) if counts.ran else None
        self.baseline = counts

    def forget_red(self) -> None:
        """For when something that git does not see, such as a package, may have changed."""
        self._outcomes = {key: found for key, found in self._outcomes.items() if found.green}

    def forget_all_but(self, code: str) -> None:
        self._outcomes = {key: found for key, found in self._outcomes.items() if key[0] == code}

    async def try_and_pin(self, guess: Mapping[str, str], code: str = "") -> list[Outcome]:
        """Try each guessed command once, and pin those that run, if the tests are among them.

        An empty project may be left without a gate. Any other raises Stop.
        """
        config = self.runner.config
        trial = replace(self.runner, config=replace(config, timeout=min(config.timeout, TRIAL_TIMEOUT)))
        outcomes = await trial.run_each(guess) if "test" in guess else []
        self.runs += len(outcomes)
        usable = {o.name: o for o in outcomes if not (o.obstacle or o.timed_out)}
        facts = detect(self._project)
        if facts.is_empty and not ("test" in usable and usable["test"].green):
            return []
        if "test" not in guess:
            raise Stop(f"there is no gate, and {GUIDE} names no test command; {SET_IT}")
        if "test" not in usable:
            setup = f"run `{facts.setup}` if that installs it, or " if facts.setup else ""
            raise Stop(f"{why_not(outcomes[-1])}; {setup}{SET_IT}")
        for outcome in outcomes:
            if outcome.name not in usable:
                self._recorder.notice("gate", f"left out of the gate: {why_not(outcome)}")
        self._outcomes |= {(code, outcome.command): outcome for outcome in usable.values()}
        self.pin({name: outcome.command for name, outcome in usable.items()})
        return list(usable.values())

    def pin(self, commands: dict[str, str]) -> None:
        pin(self._project.root, "gate", commands)
        self.commands = self._proposed = commands
        self._recorder.notice("gate", f"pinned in {CONFIG}: {_show(commands)}")

    def mind_guide(self) -> None:
        """The gate stays as it is; new commands in the guide are the user's to accept."""
        with suppress(BadFile):
            now = self.in_guide()
            new = {
                name: command
                for name, command in now.items()
                if command not in (self._proposed.get(name), self.commands.get(name))
            }
            if new and self.commands:
                text = f"the guide now proposes {_show(new)}; to accept, edit [gate] in {CONFIG}"
                self._recorder.notice("gate_proposal", text)


def why_not(outcome: Outcome) -> str:
    lacks = f"lacks {listing(outcome.missing)}" if outcome.missing else f"fails ({outcome.status})"
    problem = (
        f"cannot start: {outcome.obstacle}" if outcome.obstacle else outcome.status if outcome.timed_out else lacks
    )
    return f"the {outcome.name} command `{outcome.command}` {problem}"


def _show(commands: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = `{command}`" for name, command in commands.items())
