"""`vralphy init`: writing the starter files and the guide, and finding the commands of the gate."""

from vralphy.calls.caller import Progress, Request
from vralphy.calls.prompts import Prompt
from vralphy.context.run import Run
from vralphy.discovery import guide
from vralphy.discovery.detect import Facts, detect, usual_setup
from vralphy.errors import Stop
from vralphy.files import read_text, write_file
from vralphy.gate import known, pinning
from vralphy.gate.types import CommandResult, GateReport
from vralphy.importing import other_tasks
from vralphy.journal.events import Saved
from vralphy.paths import CONFIG, GUIDE, PLAN, SPECS
from vralphy.project.layout import Project
from vralphy.project.scaffold import starter_files
from vralphy.repo.saves import Saves
from vralphy.run.first_gate import find_and_pin
from vralphy.settings.loading import pin
from vralphy.text import listing, unlinted
from vralphy.workspace.workspace import Workspace

_GREEN = "the gate is green"
_EMPTY = "the project is empty, so its first task will supply the gate"


def clear_for_rewrite(project: Project) -> Saved | None:
    """For --force: save and remove what `init` writes. The plan is always kept."""
    names = [name for name in (*starter_files(None), GUIDE) if name != PLAN]
    paths = [project.prefix + name for name in names if (project.root / name).is_file()]
    if not paths:
        return None
    reason = "the files that `init --force` replaced"
    number = Saves(project.git).save_files(None, paths, reason)
    for path in paths:
        (project.git.top / path).unlink()
    return Saved(id=number, reason=reason)


def _write_starter_files(project: Project, engine: str | None) -> tuple[set[str], list[str]]:
    """Write the missing starter files. Return the names of all files of `init`, and of those that already existed."""
    root = project.root
    files = starter_files(engine)
    if project.plan != PLAN:
        del files[PLAN]
    kept = [name for name in (*files, GUIDE) if (root / name).exists()]
    (root / SPECS).mkdir(exist_ok=True)
    for name in files.keys() - kept:
        write_file(root / name, files[name])
    return {*files, GUIDE}, kept


def set_up_quietly(project: Project, engine: str | None) -> None:
    """Write the files of `init --no-ai`, for `build --from`. The build itself finds and tries the gate."""
    _, kept = _write_starter_files(project, engine)
    if GUIDE not in kept:
        write_file(project.root / GUIDE, detect(project).guide(pinning.guess(project)))


async def init(run: Run, use_engine: bool) -> str:
    project = run.project
    recorder = run.recorder
    facts = detect(project)
    names, kept = _write_starter_files(project, run.invocation.flags.get("engine"))
    if GUIDE not in kept and use_engine and not facts.is_empty:
        written = await _ask_for_guide(run, facts)
        if written:
            write_file(project.root / GUIDE, written)
    for hint in other_tasks.hints(project):
        recorder.notice("other_tasks", hint)
    state = await _set_up_gate(run, facts)
    if not (project.root / GUIDE).exists():
        commands = run.gate.commands or pinning.guess(project)
        write_file(project.root / GUIDE, facts.guide(commands, setup=run.gate.pinned_setup_settings.setup))
    if CONFIG not in kept and run.gate.commands and not run.gate.pinned_setup_settings.setup:
        needs = {"setup": usual_setup(project, facts.stacks), "copy": list(facts.files_to_copy)}
        if any(needs.values()):
            pin(project.root, "threads", {key: value for key, value in needs.items() if value})
    if created := names.difference(kept):
        recorder.notice("files", f"created {listing(created)}")
    if kept:
        recorder.notice("files", f"kept as they are: {listing(kept)}")
    has_specs = bool(run.caller.prompts.specs.all)
    step = "" if has_specs else f"write a spec in {SPECS}/ (`vralphy spec` helps), then "
    first = "" if state in (_GREEN, _EMPTY) else "see to that and run `vralphy init` again; then "
    return f"{state}\nNext: {first}{step}run `vralphy plan`, then `vralphy build`"


async def _ask_for_guide(run: Run, facts: Facts) -> str | None:
    """Have the engine write the guide. If that fails, tell the user why and return None."""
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
        # An engine may reply with the guide instead of writing the file.
        reply_is_guide = not reply.failure and reply.text.lstrip().startswith("#")
        answer = reply.text if reply_is_guide else ""
        text = (read_text(file) or answer).strip()
        if not text:
            raise Stop(reply.failure.message if reply.failure else "it wrote nothing")
        lines = text.count("\n") + 1
        if lines <= guide.MAX_LINES:
            return text
        run.recorder.tell_engine(f"Your guide has {lines} lines. Cut it to {guide.MAX_LINES}.")
    raise Stop(f"its guide is longer than {guide.MAX_LINES} lines")


async def _set_up_gate(run: Run, facts: Facts) -> str:
    """Run the gate, after finding its commands if the config has none. Return a sentence on how it went."""
    await run.open(needs_engine=False)
    run.tip.reopen()  # Read the user's files again, since the guide may have just been written.
    gate = run.gate
    tip = run.tip.tip
    if gate.commands:
        gate.note_tip(tip.tree)
        report: GateReport | None = await gate.judge(tip.commit, tip.tree, tuple(gate.commands.items()))
        if run.invocation.test:
            pin(run.project.root, "gate", {"test": run.invocation.test})
    else:
        try:
            # The engine is not asked for the commands: it has had its chance to name them in the guide.
            report = await find_and_pin(run, root=run.project.root, may_ask=False)
        except Stop as problem:
            return f"no gate is pinned yet: {problem}"
    if not report:
        return _EMPTY
    return _explain(report.red, facts) if report.red else _GREEN


def _explain(red: CommandResult, facts: Facts) -> str:
    if not (red.missing or red.start_error):
        cure = f"Fix it or edit {CONFIG}; otherwise `build` starts by repairing it"
        sentences = [f"the gate is red: {red.summary}", cure]
        if offer := known.offer(red):
            sentences.append(offer)
        return ". ".join(sentences)
    setup = f"; `{facts.setup}` may install it" if facts.setup else ""
    return f"the gate is red because something is missing: {red.start_error or listing(red.missing)}{setup}"
