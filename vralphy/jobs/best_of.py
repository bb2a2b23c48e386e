"""One job, several candidates. Only the green ones compete, and only the winner lands."""

from dataclasses import dataclass, field
from functools import partial

import anyio
from msgspec import structs

from vralphy.attempt.types import Assignment, Candidate, TaskOutcome
from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.calls.replies import Choice
from vralphy.errors import MustWait, Stop
from vralphy.gate.cases import is_test_file
from vralphy.gate.types import Red, TestResult
from vralphy.jobs.landing import would_land
from vralphy.jobs.place import Place
from vralphy.jobs.scheduler import Scheduler
from vralphy.jobs.threads import Thread
from vralphy.journal.events import Score, Scored
from vralphy.land.commit import Green
from vralphy.land.proof import reviews_are_on, shrinks
from vralphy.process.task_group import together
from vralphy.proof import suite
from vralphy.proof.short_runs import ShortRuns
from vralphy.repo.git import Difference
from vralphy.repo.prompt_diff import prompt_diff
from vralphy.text import one_line

_ALL_DIFFS = 80_000  # characters in the judge's prompt


@dataclass(frozen=True)
class BestOf:
    count: int = 1
    strategy: str = "best-of-n"  # or first, judge
    engines: tuple[str, ...] = ()  # taken in turn


@dataclass
class _Rival:
    """One of the threads that compete for the job."""

    thread: Thread
    score: Score
    engine: str
    green: Green | None = None
    tests: dict[str, Difference] = field(default_factory=dict)  # the test files that it changed
    new_tests: dict[str, TestResult] = field(default_factory=dict)  # the tests in those files to run on other rivals
    shrinks_suite: bool = False
    has_ended: bool = False
    is_accepted: bool | None = None  # by the review; None before that
    called: anyio.Event = field(default_factory=anyio.Event)  # set when it is to be reviewed, or has won
    picked: anyio.Event = field(default_factory=anyio.Event)  # set when it has won

    @property
    def outcome(self) -> TaskOutcome:
        return self.green.candidate.outcome if self.green else "done"

    @property
    def rank(self) -> tuple[object, ...]:
        """A sort key that puts the best rival first."""
        score = self.score
        finished = ("done", "progress", "blocked").index(self.outcome)
        failed = score.of - score.passes
        return (
            not score.won,
            not score.green,
            finished,
            self.shrinks_suite,
            failed,
            score.attempts,
            score.lines,
            not self.tests,
        )


class Contest:
    """Runs one job in several threads. Each waits once its work is green; the best then lands, and the others end."""

    def __init__(self, scheduler: Scheduler, best_of: BestOf, assignment: Assignment) -> None:
        self._scheduler = scheduler
        self._run = scheduler.run
        self._strategy = best_of.strategy
        self._assignment = assignment
        self._rivals: list[_Rival] = []
        for number in range(best_of.count):
            engine = best_of.engines[number % len(best_of.engines)] if best_of.engines else ""
            thread = Thread(self._run, "fusion", assignment.task.label, engine)
            score = Score(thread=thread.id, engine=thread.engine, green=False)
            self._rivals.append(_Rival(thread=thread, score=score, engine=engine))
        self._changed = anyio.Event()
        self._outcome: TaskOutcome | None = None
        self._stops: list[Stop] = []
        self._reason = ""  # why the judge chose the winner

    async def run(self) -> TaskOutcome | None:
        """The job's outcome. None if the thread whose result would have counted was killed."""
        async with together() as group:
            for rival in self._rivals:
                group.start_soon(self._compete, rival)
            await self._decide()
        for rival in self._rivals:
            rival.score.saved = rival.thread.saved
        if not self._outcome and self._stops:
            raise self._stops[0]
        scores = [rival.score for rival in sorted(self._rivals, key=lambda rival: rival.rank)]
        self._run.recorder.emit(
            Scored(strategy=self._strategy, scores=scores, reason=self._reason, task=self._assignment.task.label)
        )
        return self._outcome

    async def _compete(self, rival: _Rival) -> None:
        async def work(place: Place) -> None:
            assignment = structs.replace(self._assignment, engine=rival.engine)
            before_landing = partial(self._enter, rival, place)
            # A rival gets no recovery rounds, since the other rivals already give a second opinion.
            result = await self._scheduler.work_on(assignment, place, before_landing, may_recover=False)
            rival.thread.result = result
            rival.has_ended = True
            rival.score.attempts = rival.score.attempts or result.attempts
            have_all_lost = all(other.has_ended and not other.score.won for other in self._rivals)
            if rival.score.won or have_all_lost:
                await self._scheduler.finish(result, place)
                self._outcome = result.outcome

        try:
            await rival.thread.do(work)
        except Stop as stop:
            self._stops.append(stop)
        finally:
            rival.has_ended = True
            self._changed.set()

    async def _enter(self, rival: _Rival, place: Place, candidate: Candidate, _: str) -> Red | None:
        """Gate the candidate and, if it is green, hold it back until it has won."""
        if rival.score.won:
            return None
        baseline = self._run.train.baseline
        old_tests = baseline.tests if baseline else {}
        green = await self._run.train.verify(candidate)
        if isinstance(green, Red):
            return green
        project = self._run.project
        score = rival.score
        lost = []
        if not candidate.may_change_tests:
            lost = suite.shrinking(project.git, green.tip.tree, baseline, green.report)
        if lost and not reviews_are_on(self._run.config):
            return shrinks(lost)
        rival.shrinks_suite = bool(lost)
        changes = project.git.diff(candidate.patch.base, candidate.patch.tree)
        code = [change for path, change in changes.items() if not (project.is_note(path) or is_test_file(path))]
        rival.green = green
        rival.tests = {path: change for path, change in changes.items() if is_test_file(path)}
        own = {
            name: test
            for name, test in green.report.tests.items()
            if project.prefix + test.file in rival.tests and test.can_run_alone and test.outcome == "passed"
        }
        rival.new_tests = {name: test for name, test in own.items() if name not in old_tests} or own
        score.green = True
        score.attempts = place.workspace.in_hand.attempt
        score.lines = sum(change.added + change.removed for change in code)
        self._changed.set()
        await rival.called.wait()
        if not score.won:
            rival.is_accepted = await self._is_accepted(green, place)
            self._changed.set()
        await rival.picked.wait()
        return None

    async def _is_accepted(self, green: Green, place: Place) -> bool:
        try:
            return await would_land(self._run, self._assignment, green, place.workspace)
        except MustWait:  # no other rival's review would answer either, so this one wins and waits for its review
            return True

    async def _first_accepted(self, ranked: list[_Rival]) -> list[_Rival]:
        """Review the best, then the next, until one gets a yes. If none does, the best gets to fix its work."""
        for rival in ranked:
            rival.called.set()
            while rival.is_accepted is None and not rival.has_ended:
                self._changed = anyio.Event()
                await self._changed.wait()
            if rival.is_accepted:
                return [rival, *ranked]
        return ranked

    def _finalists(self) -> list[_Rival] | None:
        """The green rivals to choose from. None while it is too early to choose."""
        green = [rival for rival in self._rivals if rival.green and not rival.has_ended]
        finished = [rival for rival in green if rival.outcome == "done"]
        if self._strategy == "first" and finished:
            return finished[:1]
        if all(rival.green or rival.has_ended for rival in self._rivals):
            return green
        return None

    async def _decide(self) -> None:
        while (green := self._finalists()) is None:
            self._changed = anyio.Event()
            await self._changed.wait()
        if len(green) > 1:
            green = await self._rank(green)
            if reviews_are_on(self._run.config):
                green = await self._first_accepted(green)
        winner = next((rival for rival in green if not rival.has_ended), None)
        if winner:
            winner.score.won = True
            for rival in self._rivals:
                if rival is not winner:
                    rival.thread.end("completed" if rival.green else "killed", f"{winner.thread.id} won")
            winner.called.set()
            winner.picked.set()

    async def _rank(self, green: list[_Rival]) -> list[_Rival]:
        """Sort the rivals, best first: by the judge's choice, or else by running each one's tests on the others."""
        if self._strategy == "judge":
            chosen = await self._ask_judge(green)
            if chosen:
                return [chosen, *green]
        async with together() as group:
            for rival in green:
                for other in green:
                    if other is not rival:
                        group.start_soon(self._cross_test, rival, other)
        return sorted(green, key=lambda rival: rival.rank)

    async def _cross_test(self, rival: _Rival, other: _Rival) -> None:
        """Run the tests that `other` wrote against the code of `rival`, and add the result to the score of `rival`."""
        assert rival.green
        gate = self._run.gate
        own = rival.green.report.tree
        tests = {path: change.new for path, change in other.tests.items() if change.new}
        if not (tests and "test" in gate.commands):
            return
        runs = ShortRuns(gate, gate.commands, is_gated=True)
        what = f"the tests of {other.thread.id} on {rival.thread.id}"
        tree = gate.project.git.make_tree(own, tests)
        if tree == own:
            has_passed = True
        elif any(test.can_run_alone for test in rival.green.report.tests.values()):
            files = {test.file for test in other.new_tests.values()}
            if not files:
                return
            report = await runs.run(what, tree, files)
            has_passed = other.new_tests.keys() <= report.having("passed")
        else:  # this test runner can only run the whole suite
            report = await runs.run_all(what, tree)
            has_passed = not report.red
        rival.score.of += 1
        if has_passed:
            rival.score.passes += 1

    async def _ask_judge(self, green: list[_Rival]) -> _Rival | None:
        run = self._run
        task = self._assignment.task
        material = f"The task:\n{self._assignment.source}\n"
        patches = [rival.green.candidate.patch for rival in green if rival.green]
        for number, patch in enumerate(patches, 1):
            limit = _ALL_DIFFS // len(green)
            is_plan = run.project.plan_path.__eq__
            diff = prompt_diff(run.project.git, patch.base, patch.tree, limit=limit, without=is_plan)
            material += f"\nCandidate {number}:\n{diff}\n"
        question = "All of these candidates pass the tests. Which does the task best: correct, complete, then simple?"
        options = [f"Candidate {number}" for number in range(1, len(green) + 1)]
        prompt = Prompt("judge.md", {"question": question, "material": material, "options": options})
        answer = await run.ask(Request(phase="judge", prompt=prompt, title=task.title), Choice)
        index = answer.index_in(options) if answer else None
        if answer and index is not None:
            self._reason = one_line(answer.reason, 500)
            return green[index]
        run.recorder.notice("side", "the judge gave no readable answer, so the measured facts decide")
        return None
