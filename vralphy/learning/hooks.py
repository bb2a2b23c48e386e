"""Research, advice, retrospectives and the final review, as hooks of the build loop."""

from collections import defaultdict
from functools import partial

import anyio

from vralphy.attempt.types import Assignment
from vralphy.errors import BadFile
from vralphy.files import read_text, signature
from vralphy.journal.events import Advised
from vralphy.learning import reflection, review
from vralphy.learning.relevance import Index
from vralphy.learning.research import Inquiry, research
from vralphy.project.layout import PLAYBOOK
from vralphy.project.playbook import MAX_ENTRY_LENGTH, Playbook, global_file
from vralphy.project.specs import INLINE_CHARACTERS
from vralphy.repo.prompt_diff import prompt_diff
from vralphy.run.context import Run
from vralphy.text import clip, count, listing, one_line

MAX_REVIEWS = 2
_MAX_NOTE = 6000


class LearningHooks:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._index, self._indexed = Index([]), object()
        for file in (run.project.root / PLAYBOOK, global_file()):
            Playbook(file)  # a broken playbook is an error before any call
        self._positions: dict[str, int] = {}  # in the journal, at each task's start
        self._reviews, self._done_when_reviewed = 0, run.recorder.tally["done"]
        self._unreviewed_key = f"unreviewed:{run.project.key}"  # set while landed work awaits a review
        self._done_when_reviewed -= bool(run.recorder.journal.get(self._unreviewed_key, bool))
        self.unverified = ""
        self._researched: set[str] = set()
        self._researching: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._first_base = run.project.git.resolve("HEAD")

    def _refresh_index(self) -> None:
        state = signature(self.run.tip.project.root / PLAYBOOK), signature(global_file())
        if state != self._indexed:
            entries = {e.id: e for b in reversed(reflection.books(self.run)) for e in b.entries.values()}
            self._index.close()
            self._index, self._indexed = Index(entries.values()), state

    async def before_task(self, assignment: Assignment) -> str:
        run, advice = self.run, ""
        self._positions[run.recorder.task] = run.recorder.journal.position()
        if run.config.side.review is not None:
            run.recorder.journal.put(self._unreviewed_key, True)
        for topic in assignment.task.values("research")[:3]:
            advice += await self._note_on(topic, assignment.task.title)
        try:
            self._refresh_index()
        except BadFile as error:
            run.recorder.notice("side", f"the playbook is broken, so its last good state is used: {error}")
        about = assignment.source + (assignment.failure.output if assignment.failure else "")
        if entries := {e.id: one_line(e.text, MAX_ENTRY_LENGTH) for e in self._index.relevant(about)}:
            run.recorder.emit(Advised(entries))
            lessons = "".join(f"- {text}\n" for text in entries.values())
            advice += f"\n## Lessons from earlier tasks\nThey may not apply; the spec comes first.\n{lessons}"
        return advice

    async def _note_on(self, topic: str, title: str) -> str:
        run, inquiry = self.run, Inquiry(topic, topic)
        file, wanted = run.tip.project.root / inquiry.path, run.config.side.research is not None
        async with self._researching[inquiry.path]:  # two tasks may wait for one note
            if wanted and not file.exists() and inquiry.path not in self._researched:
                self._researched.add(inquiry.path)
                if not await research(run, inquiry, title):
                    run.recorder.notice("side", f"research on {topic} gave no usable answer; going on without")
        note = clip(read_text(file), _MAX_NOTE)
        return f'\n<research path="{inquiry.path}">\n{note}</research>\n' if note else ""

    async def after_task(self) -> None:
        run, recorder = self.run, self.run.recorder
        if run.config.side.reflect is None or run.control.request == "stop":
            return
        since = recorder.journal.events(recorder.run, self._positions.pop(recorder.task, 0))[0]
        events = [event for event in since if event.task == recorder.task]
        try:
            if reflection.had_trouble(events):
                await reflection.reflect(run, events)
        except BadFile as error:
            recorder.notice("side", f"no lesson was kept: {error}")

    async def before_exit(self) -> bool:
        run, done = self.run, self.run.recorder.tally["done"]
        if run.config.side.review is None or done == self._done_when_reviewed or not run.caller.prompts.specs.all:
            return False
        self._done_when_reviewed = done
        self.unverified = ""
        look_again = await self._review()
        if not self.unverified:
            run.recorder.journal.put(self._unreviewed_key, None)
        return look_again

    async def _review(self) -> bool:
        run = self.run
        if self._reviews == MAX_REVIEWS:
            run.recorder.notice("not_verified", "not verified: the last gaps' fixes were not reviewed again")
            return False
        self._reviews += 1
        base, report = run.tip.tip.head, await run.train.tip_report()
        landed = prompt_diff(
            run.project.git, self._first_base, base, limit=INLINE_CHARACTERS // 2, without=run.project.is_input
        )
        check = partial(review.against_specs, run, landed=landed, tests=report.tests)
        if (criteria := await check() or await check()) is None:
            cause = run.caller.budget.exhausted() or "the review gave no readable answer"
            self.unverified = f"not verified against the specs: {cause}; the next run asks again"
            run.recorder.notice("not_verified", self.unverified)
        elif run.tip.plan.required():
            # New tasks for these gaps would double the ones that wait, or get round a question to the user.
            if unmet := [criterion.criterion for criterion in criteria if not criterion.met]:
                run.recorder.notice("not_verified", f"not met, while tasks are still left: {listing(unmet)}")
            return False
        elif gaps := review.tasks_for_gaps(criteria):
            ids = review.add_tasks(run, gaps[: review.MAX_NEW_TASKS])
            run.recorder.notice("plan", f"{count(len(ids), 'gap')} added to the plan: {', '.join(ids)}")
            if left := len(gaps[review.MAX_NEW_TASKS :]):
                text = f"{count(left, 'more gap')} did not become tasks; run `vralphy plan`"
                run.recorder.notice("not_verified", text)
        return True
