"""`vralphy baseline`: listing the tests that fail today, so that a build can start."""

from msgspec import structs

from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.files import MAX_BYTES, read_raw, write_file
from vralphy.gate import known, pinning
from vralphy.paths import CONFIG, KNOWN_FAILURES
from vralphy.text import count

# The gate may have to run several times: a command such as `a && b` reveals the failures of `b` only once those of `a`
# are on the list.
_MAX_ROUNDS = 20
_LINT_CURE = "to lint only what a task changes, give the linter the files that $VRALPHY_CHANGED_FILES lists"


async def baseline(run: Run, result: dict[str, object]) -> str:
    """Write the list of known failures. Raise Stop, and write nothing, if the gate is red even with that list."""
    project = run.project
    failures = frozenset[str]()
    commands = run.gate.commands or pinning.guess(project)
    if not commands:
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
        text = read_raw(file) or ""
        text = known.without(text, before - failures)
        text = known.with_added(text, failures - before)
        if len(text.encode()) > MAX_BYTES:
            size = f"{count(len(failures), 'failing test')} would be over the limit of {MAX_BYTES // 10**6} MB"
            raise Stop(f"a list of {size}; leave those tests out of the gate's command instead")
        write_file(file, text)
    if not failures:
        return "the gate is green, so there is no failure to note"
    return f"{KNOWN_FAILURES} lists {count(len(failures), 'failing test')}; green now means that no other fails"
