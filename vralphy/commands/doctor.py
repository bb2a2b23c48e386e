"""`vralphy doctor`: finding the problems that would stop an unattended run, with no model call."""

import os
import shutil
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import astuple, dataclass
from typing import Literal

from vralphy import browser
from vralphy.attempt.hooks import refuses_everything
from vralphy.calls.caller import MIN_FREE_BYTES
from vralphy.calls.cost_limit import check_priced
from vralphy.calls.pool import EngineSlot, slots_for
from vralphy.calls.prompts import PromptBuilder
from vralphy.cluster import extra
from vralphy.commands.preview import preview
from vralphy.commands.trial import trial_gate
from vralphy.discovery import candidates as discovery
from vralphy.discovery.detect import has_web_pages
from vralphy.engines import registry
from vralphy.engines.survey import EngineState, check_engine
from vralphy.errors import BadFile, Stop
from vralphy.gate import known, measuring, user_files
from vralphy.gate.gate import Gate
from vralphy.gate.runner import Runner
from vralphy.gate.types import NOT_RUN, CommandResult, GateReport, JudgeSpec
from vralphy.journal import runs
from vralphy.journal.store import Journal
from vralphy.journal.transcripts import Transcripts
from vralphy.land.hook_trial import has_hooks, try_hooks
from vralphy.paths import CONFIG, PLAYBOOK
from vralphy.plan.line import BLOCKED, OPEN
from vralphy.plan.plan import Plan
from vralphy.plan.planned import changed_specs
from vralphy.plan.specs import read_specs
from vralphy.project import approval
from vralphy.project.layout import Project
from vralphy.project.playbook import Playbook, global_file
from vralphy.repo.commit import Committer, check_identity, push_remote
from vralphy.repo.history import branch_to_work_on, current_branch
from vralphy.repo.status import scan
from vralphy.run.lifecycle import hold
from vralphy.run.notify import NO_APPRISE, lacks_apprise
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings.config import Config
from vralphy.text import count, listing, one_line
from vralphy.tip import uncommitted
from vralphy.tip.state import Tip
from vralphy.workspace.unfinished import UnfinishedWork

Level = Literal["ok", "warn", "fail"]
Result = tuple[Level, str]
# Signing or pushing that takes longer than this is probably waiting for a passphrase, which nobody types during a run.
_GIT_TIMEOUT_SECONDS = 30.0
_SILENT_REFUSAL = "one refuses a commit with no work in it, and does not say why"
_OPEN_A_PAGE = (
    '"$VRALPHY_PYTHON" -I -c "from vralphy.browser import open_page\nwith open_page() as page: page.screenshot()"'
)
_LOW_DISK_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    text: str  # what was found and, for a problem, how to fix it


async def examine_project(project: Project, flags: Mapping[str, str], report: Callable[[Finding], None]) -> None:
    """Run the checks. Each finding is reported at once, since the gate may take minutes."""
    try:
        config = approval.load(project, flags)
    except Stop as problem:
        report(Finding(check="config", level="fail", text=str(problem)))
        return
    with closing(Journal(project.git.state, project.key)) as journal:
        for name, check in _Doctor(project, flags, config, journal).checks().items():
            try:
                level, text = await check()
                report(Finding(check=name, level=level, text=text))
            except Stop as problem:
                report(Finding(check=name, level="fail", text=str(problem)))


class _Doctor:
    """Each async method is one check, and the user sees the method's name as the name of the check."""

    def __init__(self, project: Project, flags: Mapping[str, str], config: Config, journal: Journal) -> None:
        self._project = project
        self._git = project.git
        self._flags = flags
        self._config = config
        self._committer = Committer(project.git, min(_GIT_TIMEOUT_SECONDS, config.limits.git))
        self._running = next((run for run in runs.loops(journal) if run.is_running), None)
        last = next(runs.loops(journal), None)
        self._interrupted = bool(UnfinishedWork(journal, project).all() or (last and last.state == "crashed"))
        self._gate_run: tuple[Gate, JudgeSpec, GateReport] | None = None  # set by `gate`, and repeated by `cluster`

    def checks(self) -> dict[str, Callable[[], Awaitable[Result]]]:
        config = self._config
        checks = []
        if not config.cluster.address:
            checks.append(self.engine)
        if config.limits.cost is not None:
            checks.append(self.cost)
        checks += [self.identity, self.signing, self.tree, self.plan, self.prompts, self.sandbox, self.disk]
        if has_hooks(self._git) and not self._running:
            checks.append(self.hooks)
        if config.side.accept is not None and has_web_pages(self._project):
            checks.append(self.browser)
        if config.push:
            checks.append(self.push)
        if config.notify_urls:
            checks.append(self.notify)
        checks.append(self.gate)
        if config.cluster.address:
            checks.append(self.cluster)
        return {check.__name__: check for check in checks}

    @property
    def _engines(self) -> list[str]:
        """The name of every engine that a run may call, the main one first."""
        config = self._config
        entries = [*config.fallback, *config.escalate, *filter(None, astuple(config.side))]
        names = [registry.chosen_name(config)]
        names += [entry.partition(":")[0] for entry in entries]  # An entry is ENGINE or ENGINE:MODEL.
        return list(dict.fromkeys(name for name in names if name))

    async def engine(self) -> Result:
        lines = []
        any_usable = False
        any_problem = False
        for name in self._engines:
            state = EngineState(name)
            await check_engine(state, self._config, self._project.root)
            slot = None if state.cure else EngineSlot.named(state.name, self._config, self._project.root)
            lines.append(f"{state.name}: {state.describe()}")
            if not slot:
                any_problem = True
                continue
            any_usable = True
            lines += slot.caveats
            for note in slot.billing_notes:
                any_problem = True
                lines.append(note)
        text = "\n".join(lines)
        if not any_problem:
            return "ok", text
        return "warn" if any_usable else "fail", text

    async def cost(self) -> Result:
        for slot in slots_for(self._config, self._project.root):
            check_priced(slot)
        return "ok", "the limit holds for each engine"

    async def identity(self) -> Result:
        check_identity(self._git)
        ident = self._git.run("var", "GIT_AUTHOR_IDENT")
        return "ok", ident.rsplit(" ", 2)[0]  # without the timestamp and time zone

    async def signing(self) -> Result:
        if not self._git.signs_commits:
            return "ok", "commits are not signed"
        if problem := await self._committer.try_signing():
            return "fail", f"{problem}; unlock the key in an agent, or run `git config commit.gpgsign false`"
        return "ok", "works without a prompt; the key must stay unlocked all night"

    async def tree(self) -> Result:
        if self._running:
            return "fail", f"run {self._running.id} is working here; wait for it, or run `vralphy stop`"
        branch = branch_to_work_on(self._git)
        lock = self._git.dir / "index.lock"
        if lock.exists():
            return "fail", f"{lock} is in the way; if no git command is running, delete it"
        if self._interrupted:
            return "warn", "the last run was interrupted; `vralphy build` resumes its work"
        changes = uncommitted.changes_of(self._project, scan(self._git))
        if dirty := [path for path, change in changes.items() if not change.untracked]:
            return "warn", f"a run will not see your changes to {listing(dirty)}; commit them, or pass --include-dirty"
        return "ok", f"clean, on branch {branch}"

    async def plan(self) -> Result:
        plan = Plan.of(self._project).validate()
        specs = {spec.path for spec in read_specs(self._project)}
        if not plan.tasks:
            if specs or plan.has_prose:
                return "warn", "no tasks yet, so `build` will plan first; run `vralphy plan` to read it before"
            return "fail", "no tasks and no specs; run `vralphy spec`, then `vralphy plan`"
        if changed := changed_specs(self._project, read_specs(self._project)):
            return "ok", f"`build` will first plan from the changes to {listing(changed)}"
        if not (task := plan.next_task()):
            cure = "vralphy retry --all" if plan.having(BLOCKED) else "vralphy plan"
            return "warn", f"no task is open and ready; run `{cure}`"
        return "ok", f"{count(plan.counts()['open'], 'open task')}; next is {task.label}"

    async def prompts(self) -> Result:
        # These constructors raise Stop if one of the files that they read is broken.
        PromptBuilder(self._project)
        for file in (self._project.root / PLAYBOOK, global_file()):
            Playbook(file)
        try:
            size = len(preview(self._project, self._flags).prompt)
        except Stop as problem:
            if "/prompts/" in str(problem):
                raise
            size = 0  # The problem is not in a prompt, so another check reports it.
        if not size:
            return "ok", "valid"
        return "ok", f"valid; the next one has {size:,} characters"

    async def sandbox(self) -> Result:
        sandbox = Sandbox.choose(self._config)
        if sandbox.weakness:
            return "warn", sandbox.weakness
        return "ok", f"{sandbox.kind} works" if sandbox.kind else "switched off"

    async def disk(self) -> Result:
        free = min(shutil.disk_usage(folder).free for folder in (self._project.root, self._git.common))
        if free >= _LOW_DISK_BYTES:
            return "ok", f"{free / 1e9:.0f} GB free"
        level: Level = "fail" if free < MIN_FREE_BYTES else "warn"
        return level, f"only {free / 1e6:.0f} MB free; free some space"

    def _trial(self) -> AbstractContextManager[tuple[Gate, Tip]]:
        config = self._config
        runner = Runner(
            config=config.gate,
            sandbox=Sandbox.choose(config),
            transcripts=Transcripts(self._git.state, "doctor"),
            emit=lambda _: None,
        )
        return trial_gate(self._project, config, runner)

    async def hooks(self) -> Result:
        if not (branch := current_branch(self._git)):
            return "warn", "cannot be tried while HEAD is detached"
        with self._trial() as (gate, tip):
            complaint = await try_hooks(gate, tip, branch=branch)
        if complaint is None:
            return "ok", "they accept a commit"
        if not complaint.strip():
            return "warn", _SILENT_REFUSAL
        return "fail", str(refuses_everything(complaint))

    async def push(self) -> Result:
        status = scan(self._git)
        if not (remote := push_remote(self._git, status.branch or "")):
            return "fail", "there is no remote; run `git remote add origin URL`, or set push = false"
        if not (status.head and status.branch):
            return "warn", "cannot be tried before there is a commit on a branch"
        if problem := await self._committer.push(remote, status.branch, status.head, "--dry-run"):
            return "fail", f"{problem}; make `git push {remote}` work without a prompt"
        return "ok", f"a dry run to {remote} works"

    async def browser(self) -> Result:
        if missing := browser.what_is_missing():
            return "warn", f"this looks like a web project, and scenarios cannot open its pages; {missing}"
        if self._running:
            return "warn", "not tried while a run is working here"
        with self._trial() as (gate, tip):
            async with gate.scenario_checkout(tip.commit) as checkout:
                opened = await gate.runner.run_with_retries(
                    checkout.project, "scenario", _OPEN_A_PAGE, env=browser.variables()
                )
        if not opened.green:
            output = one_line(opened.output[-400:], 400)
            return "warn", f"{browser.find_program()} does not start in the sandbox: {output}"
        return "ok", f"scenarios can open pages in {browser.find_program()}"

    async def notify(self) -> Result:
        if lacks_apprise(self._config):
            return "fail", NO_APPRISE
        return "ok", "Apprise is installed"

    async def gate(self) -> Result:
        project = self._project
        config = self._config
        candidates = None if config.gate.commands else discovery.find(project)
        if candidates and not candidates.of("test") and candidates.facts.is_empty:
            return "warn", "none yet; the first task must supply it"
        if candidates and not candidates.of("test"):
            return "fail", f"there is none; run `vralphy init`, or set [gate] in {CONFIG}"
        if self._running:
            return "warn", "not tried while a run is working here"
        with self._trial() as (gate, tip):
            commands = gate.commands
            left_out = []
            if candidates:
                choice = await measuring.choose(gate, tip, candidates)
                if choice.problem:
                    return "fail", choice.problem
                gate.use_threads(measuring.threads_with(gate, choice.setup, candidates))
                commands = choice.commands
                left_out = measuring.left_out(candidates, choice)
            spec = gate.spec(tip.commit, tip.tree, tuple(commands.items()))
            report = await gate.run(spec)
            self._gate_run = gate, spec, report
            checks = () if report.red else _open_checks(project)
            tried = await gate.try_checks(tip.commit, tip.tree, checks) if checks else []
        if red := report.red:
            return _explain(red, gate.runner.sandbox)
        if hopeless := [result.why_not for result in tried if result.can_never_start]:
            return "fail", "\n".join(f"{cause}; correct it in {self._project.plan}" for cause in hopeless)
        green = "green"
        if report.counts and report.counts.ran:
            green += f", {count(report.counts.ran, 'test')}"
        if left_out:
            steps = "; ".join(left_out)
            return "warn", f"{green}, but not pinned yet, and it leaves out these steps of the CI: {steps}"
        if config.gate.clean is False:
            return "ok", f"{green} with copies of all your files, as gate.clean = false asks"
        if gate.user_files:
            return "warn", f"{green}, but only with copies of your {listing(gate.user_files)}; {user_files.CURE}"
        return "ok", f"{green} in a clean checkout"

    async def cluster(self) -> Result:
        extra.require()
        from vralphy.commands.cluster_check import try_workers

        if not self._gate_run:
            return "warn", "not tried, since the gate was not; see `vralphy cluster status`"
        with hold(self._project, "doctor") as journal:
            usable, lines, problems = await try_workers(*self._gate_run, self._engines, journal)
        cure = f"there is no worker; start one with `vralphy cluster worker {self._config.cluster.address}`"
        text = "\n".join([*lines, *problems]) or cure
        if not usable:
            return "fail", text
        return "warn" if problems else "ok", text


def _open_checks(project: Project) -> tuple[str, ...]:
    """Return the `check:` commands of the plan's open tasks, each once."""
    try:
        tasks = Plan.of(project).having(OPEN)
    except BadFile:  # The `plan` check reports a broken plan.
        return ()
    return tuple(dict.fromkeys(check for task in tasks for check in task.checks))


def _explain(red: CommandResult, sandbox: Sandbox) -> Result:
    if red.status == NOT_RUN:
        return "fail", f"not tried: {red.start_error}"
    if red.refusal:
        return "fail", f"{red.summary}: {red.refusal}"
    if red.start_error:
        return "fail", f"{red.why_not}; install what it needs, or correct [gate] in {CONFIG}"
    hint = "; if it passes by hand, see sandbox_readable and sandbox_writable" if sandbox.kind else ""
    if withheld := sandbox.withheld(os.environ):
        hint += f". {withheld}"
    if offer := known.offer(red):
        hint += f". {offer}"
    last = "\n".join(red.output.split("\n")[-6:])
    return "fail", f"{red.summary}; fix it, or `build` spends its first step on that{hint}\n{last}"
