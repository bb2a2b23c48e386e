"""`vralphy init`: the scaffold, the guide and the gate."""

from vralphy.calls.caller import Progress, Request
from vralphy.calls.prompts import Prompt
from vralphy.errors import Stop
from vralphy.files import read_text, write_file
from vralphy.gate import known, pinning
from vralphy.gate.gate import Gate
from vralphy.gate.types import CommandResult
from vralphy.journal.events import Saved
from vralphy.project import config as configuration
from vralphy.project import guide, other_tasks
from vralphy.project.choice import choose
from vralphy.project.config import pin
from vralphy.project.detect import Facts, detect, worktree_needs
from vralphy.project.layout import CONFIG, GUIDE, PLAN, SPECS, Project
from vralphy.project.scaffold import starter_files
from vralphy.repo.saves import Saves
from vralphy.run.context import Run
from vralphy.text import listing, unlinted
from vralphy.workspace.workspace import Workspace

_GREEN = "the gate is green"
_EMPTY = "the project is empty, so its first task will supply the gate"


def clear_for_rewrite(project: Project) -> Saved | None:
    """For --force: save and remove what `init` writes. The plan is never among it."""
    names = [name for name in (*starter_files(None), GUIDE) if name != PLAN]
    paths = [project.prefix + name for name in names if (project.root / name).is_file()]
    if not paths:
        return None
    reason = "the files that `init --force` replaced"
    number = Saves(project.git).save_files(None, paths, reason)
    for path in paths:
        (project.git.top / path).unlink()
    return Saved(number, reason)


def _write_starter_files(project: Project, facts: Facts, engine: str | None) -> tuple[set[str], list[str]]:
    """Gives the names of all that `init` writes, and of those that were there already."""
    root, files = project.root, starter_files(engine)
    if project.plan != PLAN:
        del files[PLAN]
    kept = [name for name in (*files, GUIDE) if (root / name).exists()]
    (root / SPECS).mkdir(exist_ok=True)
    for name in files.keys() - kept:
        write_file(root / name, files[name])
    if CONFIG not in kept and (needs := worktree_needs(project, facts.stacks)):
        pin(root, "threads", needs)
    return {*files, GUIDE}, kept


def set_up_quietly(project: Project, engine: str | None) -> None:
    """For `build --from`: the files of `init --no-ai`. The build itself finds and tries the gate."""
    facts = detect(project)
    _, kept = _write_starter_files(project, facts, engine)
    if GUIDE not in kept:
        write_file(project.root / GUIDE, _detected_guide(facts))


async def init(run: Run, use_engine: bool) -> str:
    root, recorder = run.project.root, run.recorder
    facts = detect(run.project)
    names, kept = _write_starter_files(run.project, facts, run.invocation.flags.get("engine"))
    if GUIDE not in kept:
        written = await _ask_for_guide(run, facts) if use_engine and not facts.is_empty else None
        write_file(root / GUIDE, written or _detected_guide(facts))
    if created := names.difference(kept):
        recorder.notice("files", f"created {listing(created)}")
    if kept:
        recorder.notice("files", f"kept as they are: {listing(kept)}")
    for hint in other_tasks.hints(run.project):
        recorder.notice("other_tasks", hint)
    state = await _set_up_gate(run, facts)
    has_specs = bool(run.caller.prompts.specs.all)
    step = "" if has_specs else f"write a spec in {SPECS}/ (`vralphy spec` helps), then "
    first = "" if state in (_GREEN, _EMPTY) else "see to that and run `vralphy init` again; then "
    return f"{state}\nNext: {first}{step}run `vralphy plan`, then `vralphy build`"


def _detected_guide(facts: Facts) -> str:
    try:
        return facts.guide(choose(facts))
    except Stop:  # setting the gate up asks the question
        return facts.guide({})


async def _ask_for_guide(run: Run, facts: Facts) -> str | None:
    """The engine's guide, or None after a notice that says why."""
    try:
        await run.open()
        run.caller.pool.may_wait = False
        async with run.workspaces.lend() as workspace:
            text = await _guide_from(run, workspace, facts)
            workspace.end_task()
    except Stop as problem:
        run.recorder.notice("engine", f"the engine gave no guide, so it is written from what was detected: {problem}")
        return None
    return unlinted(text) if facts.lints_markdown else text + "\n"


async def _guide_from(run: Run, workspace: Workspace, facts: Facts) -> str:
    file = workspace.project.root / GUIDE

    def collect() -> Progress:
        workspace.collect(notes_only=True)
        return Progress.SOME if file.exists() else Progress.NONE

    prompt = Prompt("init.md", {"facts": facts.describe(), "gate": [*run.gate.commands.values()]})
    for _ in range(2):
        reply = await run.caller.call(Request("init", prompt), workspace, collect)
        answer = reply.text if not reply.failure and reply.text.lstrip().startswith("#") else ""
        text = (read_text(file) or answer).strip()
        if not text:
            raise Stop(reply.failure.message if reply.failure else "it wrote nothing")
        if (lines := text.count("\n") + 1) <= guide.MAX_LINES:
            return text
        run.recorder.tell_engine(f"Your guide has {lines} lines. Cut it to {guide.MAX_LINES}.")
    raise Stop(f"its guide is longer than {guide.MAX_LINES} lines")


async def _set_up_gate(run: Run, facts: Facts) -> str:
    config = configuration.load(run.project.root, run.invocation.flags)  # with the [threads] that were just written
    await run.open(needs_engine=False)
    run.tip.reopen()  # with the guide
    tip, root = run.tip.tip, run.project.root
    gate = Gate(run.store, config, run.gate.runner, inputs=lambda: tip.inputs)
    gate.note_tip(tip.tree)
    if gate.commands:
        if text := pinning.proposal(gate, "", root=root):
            run.recorder.notice("gate_proposal", text)
        report = await gate.judge(tip.commit, tip.tree, tuple(gate.commands.items()))
        return _explain(report.red, facts) if report.red else _GREEN
    try:
        pinned = await pinning.try_and_pin(gate, tip, choose(facts), root=root)
    except Stop as problem:
        return f"no gate is pinned yet: {problem}"
    return _EMPTY if not pinned else _explain(pinned.red, facts) if pinned.red else _GREEN


def _explain(red: CommandResult, facts: Facts) -> str:
    if not (red.missing or red.start_error):
        cure = f"Fix it or edit {CONFIG}; otherwise `build` starts by repairing it"
        return ". ".join(filter(None, (f"the gate is red: {red.summary}", cure, known.offer(red))))
    setup = f"; `{facts.setup}` may install it" if facts.setup else ""
    return f"the gate is red because something is missing: {red.start_error or listing(red.missing)}{setup}"
