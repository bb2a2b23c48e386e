"""One task, several candidates. Only the green ones compete, and only the winner is merged."""

from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from vralphy.attempt.actors import PromptActor
from vralphy.attempt.attempt import Assignment, Outcome, Step
from vralphy.calls.ask import Choice, ask
from vralphy.calls.caller import Request
from vralphy.errors import Stop
from vralphy.gate.cases import is_test_file
from vralphy.journal.events import Score, Scored
from vralphy.project.plan import BLOCKED, DONE, OPEN, Plan
from vralphy.repo.git import drop_bytecode
from vralphy.run.context import Run
from vralphy.run.executors import Thread
from vralphy.run.pool import Pool
from vralphy.run.task_group import together
from vralphy.text import clip, one_line
from vralphy.workspace.workspace import Candidate

_ALL_DIFFS = 80_000  # characters in the judge's prompt


@dataclass(frozen=True)
class Rules:
    count: int = 1
    strategy: str = "best-of-n"  # or first, judge
    engines: tuple[str, ...] = ()  # taken in turn


@dataclass
class _Entrant:
    thread: Thread
    score: Score
    work: Candidate | None = None  # set once it is green
    state: str = DONE  # of its task's box
    gone: bool = False
    picked: anyio.Event = field(default_factory=anyio.Event)

    @property
    def rank(self) -> tuple[object, ...]:
        score = self.score
        finished = (DONE, OPEN, BLOCKED).index(self.state)
        untested = not (self.work and any(map(is_test_file, self.work.changes)))
        failed = score.of - score.passes
        return not score.won, not score.green, finished, failed, score.attempts, score.lines, untested


class Contest:
    def __init__(self, pool: Pool, rules: Rules, assignment: Assignment, plan: Plan | None = None) -> None:
        """`plan` holds the task, unless it is an errand."""
        self._pool, self._run, self._rules = pool, pool.run, rules
        self._assignment, self._plan = assignment, plan
        self._entrants: list[_Entrant] = []
        self._news = anyio.Event()
        self._outcome: Outcome | None = None
        self._stops: list[Stop] = []
        self._reason = ""

    async def hold(self) -> Outcome | None:
        """None if the thread that had the last word was killed."""
        run, rules, label = self._run, self._rules, self._assignment.task.label
        for number in range(rules.count):
            roster = run.other(rules.engines[number % len(rules.engines)]) if rules.engines else None
            thread = Thread(self._pool, "fusion", label, roster)
            self._entrants.append(entrant := _Entrant(thread, Score(thread.id, thread.roster.slots[0].name, False)))
            thread.on_green = partial(self._enter, entrant)
        async with together() as group:
            for entrant in self._entrants:
                group.start_soon(self._compete, entrant)
            await self._decide()
        for entrant in self._entrants:
            entrant.score.saved = entrant.thread.saved
        if not self._outcome and self._stops:
            raise self._stops[0]
        scores = [entrant.score for entrant in sorted(self._entrants, key=lambda entrant: entrant.rank)]
        run.recorder.emit(Scored(rules.strategy, scores, self._reason, task=label))
        return self._outcome

    async def _compete(self, entrant: _Entrant) -> None:
        async def work(run: Run) -> None:
            # Its rivals are the second opinion that recovery rounds would be.
            run.config = replace(run.config, side=replace(run.config.side, recover=None))
            outcome = await (Step if self._plan else PromptActor)(run, self._assignment).take()
            entrant.gone = True
            entrant.score.attempts = entrant.score.attempts or run.attempt
            if entrant.score.won or all(rival.gone and not rival.score.won for rival in self._entrants):
                await entrant.thread.hand_in()
                self._outcome = outcome

        try:
            await entrant.thread.do(work, self._plan, self._assignment.task)
        except Stop as stop:
            self._stops.append(stop)
        finally:
            entrant.gone = True
            self._news.set()

    async def _enter(self, entrant: _Entrant, work: Candidate) -> None:
        """It is green: keep its work, and wait for the decision."""
        run, score, thread = entrant.thread.run, entrant.score, entrant.thread
        code = {path: change for path, change in work.changes.items() if not run.project.is_note(path)}
        if code:
            entries, reason = {path: change.new for path, change in code.items()}, f"fusion candidate {thread.id}"
            thread.saved = run.workspace.tree.save_entries(run.workspace.state.base, entries, reason)
        own = run.plans.review().own
        entrant.work, entrant.state = work, own.state if own else DONE
        score.green, score.attempts = True, run.attempt
        score.lines = sum(change.added + change.removed for path, change in code.items() if not is_test_file(path))
        self._news.set()
        await entrant.picked.wait()
        thread.saved = None

    def _finalists(self) -> list[_Entrant] | None:
        """None while it is too early to say."""
        green = [entrant for entrant in self._entrants if entrant.work and not entrant.gone]
        if self._rules.strategy == "first" and (finished := [entrant for entrant in green if entrant.state == DONE]):
            return finished[:1]
        return green if all(entrant.work or entrant.gone for entrant in self._entrants) else None

    async def _decide(self) -> None:
        while (green := self._finalists()) is None:
            self._news = anyio.Event()
            await self._news.wait()
        if len(green) > 1:
            green = await self._compare(green)
        if winner := next((entrant for entrant in green if not entrant.gone), None):
            winner.score.won = True
            for loser in (entrant for entrant in self._entrants if entrant is not winner):
                loser.thread.end("completed" if loser.work else "killed", f"{winner.thread.id} won")
            winner.picked.set()

    async def _compare(self, green: list[_Entrant]) -> list[_Entrant]:
        """The best first."""
        if self._rules.strategy == "judge" and (chosen := await self._ask_judge(green)):
            return [chosen, *green]
        async with together() as group:
            for entrant in green:
                group.start_soon(self._cross_test, entrant, [rival for rival in green if rival is not entrant])
        return sorted(green, key=lambda entrant: entrant.rank)

    async def _cross_test(self, entrant: _Entrant, rivals: list[_Entrant]) -> None:
        """Run the tests that each rival wrote against this one's code."""
        run, work = entrant.thread.run, entrant.work
        assert work
        git, command = run.project.git, run.gate.commands.get("test")
        runner = replace(run.gate.runner, emit=lambda _: None)  # a failure here is a score, and no red gate
        entrant.thread.is_lent = True
        for rival in rivals:
            assert rival.work
            theirs = {path: c for path, c in rival.work.changes.items() if c.new and is_test_file(path)}
            if theirs and command:
                git.check_out({path: change.new for path, change in theirs.items()})
                drop_bytecode(git.top, theirs)
                entrant.score.of += 1
                entrant.score.passes += (await runner.run("test", command)).green
                git.check_out({p: work.changes[p].new if p in work.changes else c.old for p, c in theirs.items()})
                drop_bytecode(git.top, theirs)
        if entrant.score.of:
            run.workspace.sweep(work)
        entrant.thread.is_lent = False

    async def _ask_judge(self, green: list[_Entrant]) -> _Entrant | None:
        run, task, material = self._run, self._assignment.task, f"The task:\n{self._assignment.source}\n"
        for number, entrant in enumerate(green, 1):
            assert entrant.work
            trees = entrant.thread.run.workspace.state.floor, entrant.work.tree
            diff = run.project.git.raw("diff-tree", "-p", "--no-ext-diff", "--no-color", *trees).stdout
            material += f"\nCandidate {number}:\n{clip(diff.decode(errors='replace'), _ALL_DIFFS // len(green))}\n"
        question = "All of these candidates pass the tests. Which does the task best: correct, complete, then simple?"
        options = [f"Candidate {number}" for number in range(1, len(green) + 1)]
        prompt = partial(
            run.prompts.general, "judge.md", gate=[], question=question, material=material, options=options
        )
        async with self._pool.turn():
            with run.recorder.about(task.label):
                answer = await ask(run, Request("judge", prompt, task.title), Choice, None)
                if answer and (index := answer.index_in(options)) is not None:
                    self._reason = one_line(answer.reason, 500)
                    return green[index]
                run.recorder.notice("side", "the judge gave no readable answer, so the measured facts decide")
        return None
