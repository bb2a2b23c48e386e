"""The first part of a report: how to start the product, and each criterion with its verdict and evidence."""

from collections import Counter
from pathlib import Path

from vralphy.journal.events import Criterion, ScenarioResult
from vralphy.text import one_line

PICTURE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
COLOURS = {"met": "green", "not met": "red", "not shown": "yellow"}


def tally(criteria: list[Criterion]) -> str:
    verdicts = Counter(criterion.verdict for criterion in criteria)
    others = (f"{verdicts[verdict]} {verdict}" for verdict in ("not met", "not shown") if verdicts[verdict])
    return ", ".join([f"{verdicts['met']} of {len(criteria)} criteria met", *others])


def by_spec(criteria: list[Criterion]) -> dict[str, list[Criterion]]:
    specs: dict[str, list[Criterion]] = {}
    for criterion in criteria:
        specs.setdefault(criterion.spec, []).append(criterion)
    return specs


def grounds(criterion: Criterion) -> str:
    """Say what the criterion's verdict rests on: its scenarios, or else a review."""
    if criterion.scenarios:
        outcomes = list(dict.fromkeys(map(_outcome, criterion.scenarios)))
        if criterion.mended:
            outcomes.append("it failed at first, and the run has mended it")
        return "; ".join(outcomes)
    if criterion.verdict == "met":
        text = f"a review names the test {criterion.test}" if criterion.test else "a review says so"
    elif criterion.verdict == "not met":
        text = f"a review finds a gap: {criterion.problem or criterion.task or criterion.test}"
    else:
        text = "no test or scenario shows it"
        if criterion.test:
            text += f"; a review names {criterion.test}"
    text = text.rstrip(": .")
    if criterion.file:
        text += f" ({criterion.file})"
    if criterion.untried:
        text += f"; it could not be tried: {criterion.untried}"
    return text


def _outcome(result: ScenarioResult) -> str:
    verdict = "passes" if result.passed else f"fails ({result.status})"
    return f"the scenario {one_line(result.name)} {verdict}"


def output(criterion: Criterion) -> str:
    """Return the output of the criterion's failing scenarios or, if none fails, of its last one."""
    shown = [result for result in criterion.scenarios if not result.passed] or criterion.scenarios[-1:]
    return "\n".join(result.output for result in shown).strip()


def evidence(criterion: Criterion) -> list[Path]:
    """Return the files left by the failing scenarios or, if none fails, by the latest scenario of each name."""
    failing = [result for result in criterion.scenarios if not result.passed]
    latest_by_name = {result.name: result for result in criterion.scenarios}
    return files_of(failing or list(latest_by_name.values()))


def files_of(results: list[ScenarioResult]) -> list[Path]:
    """Return the screenshots and other files that these scenarios left, if they still exist."""
    paths = (Path(path) for result in results for path in result.evidence)
    return [path for path in paths if path.is_file()]
