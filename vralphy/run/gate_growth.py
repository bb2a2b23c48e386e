"""Adding to the gate the suites and linters that tasks bring into the project."""

from dataclasses import replace
from pathlib import PurePath

from vralphy.checkouts.provision import dependency_files
from vralphy.context.run import Run
from vralphy.discovery import candidates as discovery
from vralphy.discovery import ci
from vralphy.discovery.candidates import Candidates, Option, SetUp
from vralphy.errors import BadFile
from vralphy.files import read_raw
from vralphy.gate import measuring, pinning
from vralphy.gate.cases import may_hold_tests
from vralphy.gate.measuring import Tried
from vralphy.gate.types import GateReport
from vralphy.paths import CONFIG, GUIDE
from vralphy.settings.config import GATE_ORDER, Threads


class GateGrowth:
    """After work has landed, finds test and lint commands that are new to the project, and adds the green ones.

    The journal lists the *settled* commands, which are never added: those that the project had before the work, and
    those that have been judged already.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._key = f"gate_options:{run.project.key}"
        self._head = run.tip.tip.head
        self._guide = read_raw(run.tip.project.root / GUIDE)
        self.red_suites: list[str] = []  # new test commands that fail; they join the gate once they are green
        self._is_due = run.recorder.journal.get(f"{self._key}:due", bool) or False

    def before_work(self) -> None:
        """Settle the commands that the project has now, unless an earlier run has left new ones unjudged."""
        journal = self._run.recorder.journal
        if not self._is_due:
            try:
                commands = {option.command for option in discovery.find(self._run.project).options}
            except BadFile:  # a task may mend the manifest
                commands = set()
            journal.put(self._key, commands | self._settled)
            journal.put(f"{self._key}:due", True)  # a crash may come between a commit and `after_landing`

    @property
    def _settled(self) -> set[str]:
        return self._run.recorder.journal.get(self._key, set[str]) or set()

    def finish(self) -> None:
        self._run.recorder.journal.put(f"{self._key}:due", bool(self.red_suites) or None)

    async def after_landing(self) -> None:
        run = self._run
        if not (run.gate.commands and await self._may_have_new_checks()):
            return
        async with run.train.holding():
            async with run.workspaces.lend() as workspace:
                try:
                    candidates = discovery.find(workspace.project)
                except BadFile:
                    return
            self.red_suites = []
            settled = self._settled
            for option in candidates.options:
                if option.command in settled:
                    continue
                if option.role == "build" or _runs(run.gate.commands.get(option.role, ""), option.command):
                    continue
                if await self._judge(option, candidates):
                    settled.add(option.command)
            run.recorder.journal.put(self._key, settled)

    async def _may_have_new_checks(self) -> bool:
        run = self._run
        head = run.tip.tip.head
        guide = read_raw(run.tip.project.root / GUIDE)
        changes = run.project.diff_without_inputs(self._head, head)
        is_due = self._is_due or guide != self._guide or bool(changes and self.red_suites)
        self._head = head
        self._guide = guide
        self._is_due = False
        if is_due or dependency_files(changes) or any(map(ci.FILES.search, changes)):
            return True
        # A new test file of a type that the gate has never run suggests a suite in another language.
        added = {PurePath(path).suffix for path, change in changes.items() if not change.old and may_hold_tests(path)}
        if not added:
            return False
        report = await run.train.tip_report()
        tests = report.tests
        covered = {PurePath(test.file).suffix for test in tests.values()}
        return bool(tests and added - covered)

    async def _judge(self, option: Option, candidates: Candidates) -> bool:
        """Add a command if the gate gains by it. True if it is settled; False if it is red, and may yet turn green."""
        run = self._run
        before = await run.train.tip_report()
        setup = SetUp(venv=_venv_of(run.gate.commands))
        tried, threads = await self._try(option, setup, candidates)
        if not tried.result.green:
            if option.role == "test" and tried.has_run and _adds_tests(tried, before):
                self.red_suites.append(tried.result.command)
            return False
        if option.role == "test" and not _adds_tests(tried, before):
            return True
        old = run.gate.commands.get(option.role, "")
        new = tried.result.command
        new_covers_old = not old or _runs(new, old) or _has_every_test(tried, before, old)
        command = new if new_covers_old else SetUp().joined([old, new])
        commands = run.gate.commands | {option.role: command}
        commands = {role: commands[role] for role in GATE_ORDER if role in commands}
        tip = run.tip.tip
        former = run.gate.config.threads
        run.gate.use_threads(threads)
        report = await run.gate.judge(tip.commit, tip.tree, tuple(commands.items()))
        if report.red:
            run.gate.use_threads(former)
            return False
        pinning.pin(run.gate, commands, root=run.tip.project.root)
        run.train.take_new_gate(report, subject="Extend the gate")
        run.recorder.notice("gate_grew", f"the gate now also runs `{new}`; it is in {CONFIG}")
        return True

    async def _try(self, option: Option, setup: SetUp, candidates: Candidates) -> tuple[Tried, Threads]:
        """Run a new command with the run's set-up. If it lacks something, retry with further set-up commands added."""
        gate = self._run.gate
        build = []
        if "build" in gate.commands:
            build.append(Option(role="build", command=gate.commands["build"], source="user"))
        given = gate.config.threads
        more = [
            stack.from_root(stack.setup)
            for stack in candidates.facts.stacks
            if stack.setup and not stack.installs_outside
        ]
        written = [each.command for each in candidates.setups[:1] if each.command]
        choices = [given]
        for commands in (written, more if given.setup or given.copy else []):
            new = [command for command in commands if command not in given.setup]
            if not new:
                continue
            whole = new[0] if _runs(new[0], given.setup) else " && ".join(filter(None, (given.setup, *new)))
            choices.append(replace(given, setup=whole, copy=given.copy or candidates.facts.files_to_copy))
        for threads in choices:
            results, _ = await measuring.try_options(
                gate, self._run.tip.tip, [*build, option], setup=setup, threads=threads
            )
            measuring.announce(gate, results[-1])
            if not results[-1].lacks_something:
                break
        return results[-1], threads


def _runs(line: str, command: str) -> bool:
    """Whether a command line runs this command as one of its parts."""
    return any(f" && {part} && " in f" && {line} && " for part in (command, f"({command})"))


def _venv_of(commands: dict[str, str]) -> str:
    """The virtualenv that the test command activates first, if it does."""
    first = commands.get("test", "").partition(" && ")[0]
    if not first.endswith("/bin/activate"):
        return ""
    return first.removeprefix(". ").removesuffix("/bin/activate")


def _adds_tests(tried: Tried, before: GateReport) -> bool:
    """Whether a test command runs tests that the gate does not. Where that cannot be measured, its source decides."""
    old = [result for result in before.results if result.name == "test"]
    if tried.result.tests:
        return measuring.has_new_tests(tried.result, old)
    is_same = before.counts and tried.number == before.counts.ran
    return bool(tried.option.source in ("ci", "guide") or tried.option.stack) and not is_same


def _has_every_test(tried: Tried, before: GateReport, old: str) -> bool:
    """Whether the new command runs all the tests of `old`. Never for `a && b`, which may run tests without names."""
    return "&&" not in old and bool(before.tests) and before.tests.keys() <= tried.result.tests.keys()
