"""`vralphy spec`: writing a spec with the engine's help."""

import re
import signal
import subprocess
from collections.abc import Mapping

import anyio

from vralphy.calls.caller import Progress, Request
from vralphy.calls.pool import EngineSlot
from vralphy.calls.prompts import Prompt, PromptBuilder
from vralphy.calls.replies import questions_in
from vralphy.context.run import Run
from vralphy.engines.protocol import ExecuteOptions
from vralphy.errors import Exit, Stop
from vralphy.files import normalise, read_raw, write_raw
from vralphy.paths import SPECS
from vralphy.plan.specs import Spec, read_specs
from vralphy.project import approval
from vralphy.project.criteria import OPEN_QUESTIONS, listed_in
from vralphy.project.layout import Project
from vralphy.repo.git import environment
from vralphy.repo.saves import Saves
from vralphy.repo.status import scan
from vralphy.text import count, listing, slug

LONGEST_DESCRIPTION = 200_000
_MAX_QUESTIONS = 30


def _path_for(topic: str) -> str:
    name = topic.lower().removeprefix(f"{SPECS}/").removesuffix(".md")
    return f"{SPECS}/{slug(name) or '<topic>'}.md"


def _save_existing(project: Project, specs: list[Spec]) -> None:
    """Save the uncommitted specs, since the engine may overwrite them."""
    status = scan(project.git)
    paths = [project.prefix + spec.path for spec in specs]
    if uncommitted := [path for path in paths if path in status.changes]:
        Saves(project.git).save_files(None, uncommitted, "specs, before `vralphy spec`")


def _written(project: Project, before: list[Spec]) -> list[str]:
    return [spec.path for spec in read_specs(project) if spec not in before]


def _outcome(written: list[str], questions: int = 0) -> str:
    if not written:
        raise Stop(f"the engine wrote no spec under {SPECS}/")
    settle = f" settle its {count(questions, 'open question')} there or with `vralphy answer`," if questions else ""
    return f"wrote {listing(written)}\nNext: read it,{settle} then run `vralphy plan`"


async def write_specs(run: Run, prompt: Prompt, *, topic: str = "") -> list[str]:
    """Have the engine write specs in one call, and return their paths. They stay uncommitted for now."""
    before = run.caller.prompts.specs.all
    _save_existing(run.project, before)
    await run.open()
    async with run.workspaces.lend() as workspace:
        workspace.files.may_write_specs = True
        (workspace.project.root / SPECS).mkdir(exist_ok=True)

        def collect() -> Progress:
            workspace.collect(notes_only=True)
            return Progress.SOME if _written(workspace.project, before) else Progress.NONE

        reply = await run.caller.call(Request("spec", prompt), workspace, collect)
        texts = {name: read_raw(workspace.project.root / name) or "" for name in _written(workspace.project, before)}
        workspace.end_task()
    if not texts and reply.failure:
        raise Stop(f"the engine wrote no spec: {reply.failure.message}")
    heading = re.match(r"\s*# +(.+)", reply.text)
    if not texts and heading:  # The engine replied with the spec instead of writing a file.
        texts[_path_for(topic or heading[1])] = reply.text.strip() + "\n"
    for name, text in texts.items():
        write_raw(run.tip.project.root / name, text)
        run.train.carry_written(name)
    if not any(map(_open_questions, texts.values())):
        for question in questions_in(reply.text):
            run.recorder.notice("question", question)
    return list(texts)


def _open_questions(spec: str) -> list[str]:
    listed = listed_in(normalise(spec), OPEN_QUESTIONS)
    return [text for text in listed if not re.fullmatch(r"\W*none\W*", text, re.IGNORECASE)]


async def from_description(run: Run, topic: str, description: str) -> str:
    prompt = Prompt("spec.md", {"topic": topic, "path": _path_for(topic), "description": description})
    paths = await write_specs(run, prompt, topic=topic)
    texts = [spec.text for spec in read_specs(run.tip.project) if spec.path in paths]
    questions = [question for text in texts for question in _open_questions(text)]
    for question in questions[:_MAX_QUESTIONS]:
        run.recorder.notice("question", question)
    return _outcome(paths, len(questions))


def interview(project: Project, flags: Mapping[str, str], topic: str) -> str:
    """Hand the terminal to the engine's own interactive mode."""
    slot = EngineSlot.first(approval.load(project, flags), project.root)
    engine = slot.engine
    prompts = PromptBuilder(project)
    if not anyio.run(engine.is_available):
        raise Stop(slot.not_installed, Exit.NO_ENGINE)
    if not engine.supports_interactive():
        raise Stop(f"{slot.name} has no interactive mode; use `vralphy spec --from FILE`")
    _save_existing(project, prompts.specs.all)
    (project.root / SPECS).mkdir(exist_ok=True)
    opening = prompts.render(Prompt("spec.md", {"topic": topic, "path": _path_for(topic), "description": ""}), slot)
    env = environment() | {"PWD": str(project.root), "VRALPHY_PHASE": "spec", "VRALPHY_RUN": "interactive"}
    options = ExecuteOptions(
        cwd=project.root, env=env, mode="interactive", model=slot.model, executor=slot.executor, opening=opening
    )
    previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the engine's to handle
    try:
        subprocess.run([engine.command(), *engine.flags(options)], cwd=project.root, env=engine.environment(options))
    finally:
        signal.signal(signal.SIGINT, previous)
    return _outcome(_written(project, prompts.specs.all))
