"""Research, advice, retrospectives and the check against the specs, as hooks of the build loop."""

from collections import defaultdict

import anyio

from vralphy.accept.check import SpecCheck
from vralphy.attempt.types import Assignment, TaskOutcome
from vralphy.context.run import Run
from vralphy.errors import BadFile
from vralphy.files import read_text, signature
from vralphy.journal.events import Advised
from vralphy.learning import reflection
from vralphy.learning.relevance import Index
from vralphy.learning.research import Inquiry, research
from vralphy.paths import PLAYBOOK
from vralphy.project.playbook import MAX_ENTRY_LENGTH, Playbook, global_file
from vralphy.text import clip, one_line

_MAX_NOTE = 6000


class LearningHooks:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._index = Index([])
        self._indexed = object()  # the signatures of the playbooks when the index was built
        for file in (run.project.root / PLAYBOOK, global_file()):
            Playbook(file)  # parsing it now reports a broken playbook before any engine is paid for
        self._positions: dict[str, int] = {}  # the journal's position at the start of each task
        self._spec_check = SpecCheck(run)
        self._researched: set[str] = set()
        self._researching: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    def _refresh_index(self) -> None:
        state = signature(self.run.tip.project.root / PLAYBOOK), signature(global_file())
        if state != self._indexed:
            books = reversed(reflection.books(self.run))  # the project's comes last, so its entry wins for an id
            entries = {entry.id: entry for book in books for entry in book.entries.values()}
            self._index.close()
            self._index = Index(entries.values())
            self._indexed = state

    async def before_task(self, assignment: Assignment) -> str:
        """Return the text to add to the task's prompt: its research notes, and lessons from the playbooks."""
        run = self.run
        advice = ""
        self._positions[run.recorder.task] = run.recorder.journal.position()
        self._spec_check.before_task(assignment)
        for topic in assignment.task.values("research")[:3]:
            advice += await self._note_on(topic, assignment.task.title)
        try:
            self._refresh_index()
        except BadFile as error:
            run.recorder.notice("side", f"the playbook is broken, so its last good state is used: {error}")
        about = assignment.source
        if assignment.failure:
            about += assignment.failure.output
        entries = {entry.id: one_line(entry.text, MAX_ENTRY_LENGTH) for entry in self._index.relevant(about)}
        if entries:
            run.recorder.emit(Advised(entries))
            lessons = "".join(f"- {text}\n" for text in entries.values())
            advice += f"\n## Lessons from earlier tasks\nThey may not apply; the spec comes first.\n{lessons}"
        return advice

    async def _note_on(self, topic: str, title: str) -> str:
        """Return the research note on a topic for a prompt. If there is no note yet, research the topic first."""
        run = self.run
        inquiry = Inquiry(topic=topic, question=topic)
        file = run.tip.project.root / inquiry.path
        wanted = run.config.side.research is not None
        async with self._researching[inquiry.path]:  # two tasks may wait for one note
            if wanted and not file.exists() and inquiry.path not in self._researched:
                self._researched.add(inquiry.path)
                if not await research(run, inquiry, title):
                    run.recorder.notice("side", f"research on {topic} gave no usable answer; going on without")
        note = clip(read_text(file), _MAX_NOTE)
        return f'\n<research path="{inquiry.path}">\n{note}</research>\n' if note else ""

    async def after_task(self, assignment: Assignment, outcome: TaskOutcome | None) -> None:
        await self._reflect()
        with self.run.recorder.about(""):
            await self._spec_check.after_task(assignment, is_done=outcome == "done")

    async def _reflect(self) -> None:
        run = self.run
        recorder = self.run.recorder
        if run.config.side.reflect is None or run.control.request == "stop":
            return
        start = self._positions.pop(recorder.task, 0)
        since = recorder.journal.events(recorder.run, start)[0]
        events = [event for event in since if event.task == recorder.task]
        try:
            if reflection.had_trouble(events):
                await reflection.reflect(run, events)
        except BadFile as error:
            recorder.notice("side", f"no lesson was kept: {error}")

    async def before_exit(self) -> bool:
        return await self._spec_check.before_exit()

    @property
    def unverified(self) -> str:
        return self._spec_check.unverified

    @property
    def caveat(self) -> str:
        number = self._spec_check.not_shown
        return f"; no test or scenario shows {number} of the criteria" if number else ""
