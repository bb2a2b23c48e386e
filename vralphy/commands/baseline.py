"""`vralphy baseline`: noting the tests that fail today, so that a build can start."""

from msgspec import structs

from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.files import MAX_BYTES, read_raw, write_file
from vralphy.gate import known, pinning
from vralphy.paths import CONFIG, KNOWN_FAILURES
from vralphy.text import count

# A command that stops at a failure, such as `a && b`, shows the next ones only once that one is known.
_MAX_ROUNDS = 20
_LINT_CURE = "to lint only what a task changes, give the linter the files that $VRALPHY_CHANGED_FILES lists"


async def baseline(run: Run, result: dict[str, object]) -> str:
    """Raises Stop, and writes nothing, if the gate would be red even so."""
    project = run.project
    failures = frozenset[str]()
    if not (commands := run.gate.commands or pinning.guess(project)):
        raise Stop(f"there is no gate; run `vralphy init`, or set [gate] in {CONFIG}")
    await run.open(needs_engine=False)
    tip = run.tip.tip
    run.gate.note_tip(tip.tree)
    for _ in range(_MAX_ROUNDS):
        spec = run.gate.spec(tip.commit, tip.tree, tuple(commands.items()))
        report = await run.gate.run(structs.replace(spec, known_failures=failures))
        if not report.red or report.failed <= failures:
            break
        failures |= report.failed
    if red := report.red:
        cure = _LINT_CURE if red.name == "lint" else "no list of failing tests makes it green"
        raise Stop(f"{red.why_not}; {cure}")
    file = project.root / KNOWN_FAILURES
    before = known.read(project.root)
    result["failures"] = sorted(failures)
    if failures or before:
        text = known.with_added(known.without(read_raw(file) or "", before - failures), failures - before)
        if len(text.encode()) > MAX_BYTES:
            size = f"{count(len(failures), 'failing test')} would be over the limit of {MAX_BYTES // 10**6} MB"
            raise Stop(f"a list of {size}; leave those tests out of the gate's command instead")
        write_file(file, text)
    if not failures:
        return "the gate is green, so there is no failure to note"
    return f"{KNOWN_FAILURES} lists {count(len(failures), 'failing test')}; green now means that no other fails"
