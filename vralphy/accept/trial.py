"""Trying the product against one spec: getting scenarios where they are lacking, and running them."""

from msgspec import structs

from vralphy.accept.call import Answers, Question, ask_for_scenarios
from vralphy.accept.review import MAX_CRITERIA, known_criteria
from vralphy.context.run import Run
from vralphy.jobs.scenario_tasks import script_of
from vralphy.journal.events import Criterion
from vralphy.plan.line import DONE
from vralphy.plan.specs import Spec
from vralphy.plan.task import Task
from vralphy.project.criteria import listed_in
from vralphy.project.decisions import Decisions
from vralphy.project.markdown import digest
from vralphy.scenarios.store import UNCONFIRMED, KeptCriterion, Scenario, criterion_id


class Trial:
    """One spec's review results and scenarios during one run.

    A scenario is a script that uses the product to show whether one of the spec's criteria is met.
    """

    def __init__(self, run: Run, spec: Spec) -> None:
        self._run = run
        self._spec = spec
        self._store = run.scenarios.store
        self.reviewed: list[Criterion] = []  # the verdicts of the latest review
        self.unanswered: list[str] = []  # the criteria for which the calls have left neither scenario nor reason
        self._reasons: dict[str, str] = {}  # by a criterion's text, why it cannot be tried
        self._rewritten: set[str] = set()  # the ids of the criteria whose outdated scenarios a call has seen

    @property
    def tasks_left(self) -> list[Task]:
        """The unfinished tasks that may yet build what the spec asks for."""
        plan = self._run.tip.plan
        specs = self._run.caller.prompts.specs
        tasks = (task for task in plan.required() if not task.scenarios)
        return [task for task in tasks if self._spec in specs.affected_by(task, plan.source(task))]

    def _stored_criteria(self) -> dict[str, KeptCriterion]:
        """Return this spec's criteria that have stored scenarios, by a digest of their text."""
        current = self._store.current(self._run.caller.prompts.specs.all)
        return {digest(kept.text): kept for kept in current if kept.spec == self._spec.path}

    def _criteria(self) -> list[str]:
        """Return the criteria to try. One that only a review names counts if it is not met, or if none is known."""
        known = known_criteria(self._run, self._spec)
        worded = (each.criterion for each in self.reviewed if each.verdict == "not met" or not known)
        criteria = list(dict.fromkeys([*known, *worded]))
        has_body = "\n" in self._spec.text or not self._spec.text.startswith("#")
        if not criteria and has_body and self._run.config.side.review is None:
            return [f"The product does what {self._spec.path} describes."]
        return criteria[:MAX_CRITERIA]

    async def get_scenarios(self, *, has_new_work: bool) -> None:
        """Ask an engine for scenarios: always after new work, and otherwise only if a criterion needs a new one."""
        if has_new_work:
            self._reasons.clear()
        plan = self._run.tip.plan
        being_mended = {name for task in plan.tasks if task.state != DONE for name in task.scenarios}
        kept = self._stored_criteria()
        questions: list[Question] = []
        for text in self._criteria():
            own = kept.get(digest(text))
            if text not in self._reasons and not (own and own.id in being_mended):
                questions.append(await self._question(len(questions) + 1, text, own, has_new_work=has_new_work))
        self.unanswered = []
        if not any(has_new_work or question.is_required for question in questions):
            return
        tasks_left = [task.label for task in self.tasks_left]
        answers = await ask_for_scenarios(self._run, self._spec, questions, tasks_left=tasks_left)
        if answers.start:
            self._store.note_start_command(answers.start)
        for question in questions:
            await self._store_answer(question, answers, kept.get(digest(question.text)))

    async def _question(self, number: int, text: str, kept: KeptCriterion | None, *, has_new_work: bool) -> Question:
        suspicion = ""
        reviewed = self.reviewed if has_new_work else []
        for each in reviewed:
            if each.criterion == text and each.verdict == "not met":
                problem = each.problem or each.task or "It may not be met."
                suspicion = f"{problem} {each.file}" if each.file else problem
        if not kept:
            return Question(number=number, text=text, is_required=True, suspicion=suspicion)
        outdated = await self._outdated(kept)
        old = outdated
        if not outdated and kept.was_shown:
            # The engine that fixed the code has seen the scenario and may have fitted the code to it, so get another.
            old = kept.scenarios[-1:]
        return Question(
            number=number,
            text=text,
            is_required=bool(old or suspicion),
            suspicion=suspicion,
            old_scripts="".join(script_of(self._store, kept, scenario) for scenario in old),
            is_rewrite=bool(outdated),
        )

    async def _outdated(self, kept: KeptCriterion) -> list[Scenario]:
        """Return the failing scenarios that are unconfirmed, or older than the user's latest decisions."""
        decisions = Decisions(self._run.tip.project.root).digest
        if kept.id in self._rewritten or all(scenario.decisions == decisions for scenario in kept.scenarios):
            return []
        results = await self._run.scenarios.results(kept, self._run.tip.tip.commit)
        pairs = zip(kept.scenarios, results, strict=True)
        return [scenario for scenario, result in pairs if not result.passed and scenario.decisions != decisions]

    async def has_outdated_scenarios(self) -> bool:
        if self.tasks_left:
            return False
        outdated = [await self._outdated(kept) for kept in self._stored_criteria().values()]
        return any(outdated)

    async def _store_answer(self, question: Question, answers: Answers, kept: KeptCriterion | None) -> None:
        """Store the engine's answer for one criterion. Only a new scenario removes outdated ones; a reason does not."""
        outdated = await self._outdated(kept) if kept and question.is_rewrite else []
        if kept and outdated:
            self._rewritten.add(kept.id)
        if names := answers.written.scenarios_for(question.number):
            kept = kept or self._new_criterion(question.text)
            decisions = UNCONFIRMED if self.tasks_left else Decisions(self._run.tip.project.root).digest
            self._store.add(kept, answers.written, names, decisions=decisions)
            kept.scenarios = [scenario for scenario in kept.scenarios if scenario not in outdated]
            self._store.save(kept)
        elif question.number in answers.reasons:
            self._reasons[question.text] = answers.reasons[question.number]
        elif question.is_required:
            self.unanswered.append(question.text)

    def _new_criterion(self, text: str) -> KeptCriterion:
        spec = self._spec
        return KeptCriterion(
            id=criterion_id(spec.path, text),
            spec=spec.path,
            text=text,
            spec_digest="" if text in listed_in(spec.text) else digest(spec.text),
        )

    async def verdicts(self, *, with_scenarios_only: bool) -> list[Criterion]:
        """Judge each criterion by running its scenarios. For one that has none, the review's verdict stands."""
        reviewed = {each.criterion: each for each in self.reviewed}
        kept = self._stored_criteria()
        verdicts = []
        for text in dict.fromkeys([*self._criteria(), *reviewed]):
            if own := kept.get(digest(text)):
                verdicts.append(await self._run_scenarios(own, text))
            elif not with_scenarios_only:
                unknown = Criterion(criterion=text, met=False, spec=self._spec.path, verdict="not shown")
                verdict = reviewed.get(text, unknown)
                verdicts.append(structs.replace(verdict, untried=self._reasons.get(text, "")))
        return verdicts

    async def _run_scenarios(self, kept: KeptCriterion, text: str) -> Criterion:
        criterion = await self._run.scenarios.try_on_tip(kept, self._run.tip.tip.commit)
        if criterion.met and any(scenario.decisions == UNCONFIRMED for scenario in kept.scenarios):
            decisions = Decisions(self._run.tip.project.root).digest
            kept.scenarios = [structs.replace(scenario, decisions=decisions) for scenario in kept.scenarios]
            self._store.update(kept)
        return structs.replace(criterion, criterion=text)
