"""`vralphy build --from`: the specs for an idea, as the first step of a build."""

import re
from pathlib import Path

from vralphy.calls.prompts import Prompt
from vralphy.commands.spec import write_specs
from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.paths import PLANNED, SPECS
from vralphy.plan import planned
from vralphy.project.criteria import OPEN_QUESTIONS, listed_in
from vralphy.project.markdown import digest
from vralphy.repo.git import init_repository
from vralphy.text import listing

_ASSUMPTIONS = re.compile(r"\bassumptions?\b", re.IGNORECASE)
_MAX_ASSUMPTIONS = 50


def create_repository(folder: Path) -> None:
    """Run `git init`, but only if the folder is in no repository and holds at most one file, such as the idea."""
    folder = folder.resolve()
    is_in_repository = any((place / ".git").exists() for place in (folder, *folder.parents))
    entries = list(folder.iterdir())
    if not is_in_repository and len(entries) <= 1 and all(map(Path.is_file, entries)):
        init_repository(folder)


async def specs_from_idea(run: Run, idea: str) -> None:
    """Write specs for the idea, unless an earlier run did: users repeat the same command to resume a run."""
    journal = run.recorder.journal
    key = f"idea:{run.project.key}:{digest(idea)}"
    before = run.caller.prompts.specs.all
    paths = journal.get(key, list[str])
    existing = {spec.path for spec in before}
    if not paths or not existing.issuperset(paths):
        if run.tip.plan.tasks and planned.start_record(run.tip.project, before):
            run.train.carry_written(PLANNED)
        paths = await write_specs(run, Prompt("idea.md", {"description": idea}))
        if not paths:
            raise Stop(f"the engine wrote no spec under {SPECS}/")
        journal.put(key, paths)
        run.read_inputs()
        run.recorder.notice("files", f"wrote {listing(paths, 20)}")
    texts = [spec.text for spec in run.caller.prompts.specs.all if spec.path in paths]
    assumptions = [
        item for text in texts for topic in (_ASSUMPTIONS, OPEN_QUESTIONS) for item in listed_in(text, topic)
    ]
    for assumption in assumptions[:_MAX_ASSUMPTIONS]:
        if not re.fullmatch(r"\W*none\W*", assumption, re.IGNORECASE):
            run.recorder.notice("assumption", assumption)
