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
    """What the verdict rests on."""
    if criterion.scenarios:
        outcomes = (
            f"the scenario {one_line(result.name)} " + ("passes" if result.passed else f"fails ({result.status})")
            for result in criterion.scenarios
        )
        history = ["it failed at first, and the run has mended it"] if criterion.mended else []
        return "; ".join([*dict.fromkeys(outcomes), *history])
    if criterion.verdict == "met":
        text = f"a review names the test {criterion.test}" if criterion.test else "a review says so"
    elif criterion.verdict == "not met":
        text = f"a review finds a gap: {criterion.problem or criterion.task or criterion.test}"
    else:
        text = "no test or scenario shows it" + (f"; a review names {criterion.test}" if criterion.test else "")
    text = text.rstrip(": .") + (f" ({criterion.file})" if criterion.file else "")
    return f"{text}; it could not be tried: {criterion.untried}" if criterion.untried else text


def output(criterion: Criterion) -> str:
    """That of the failing scenarios, or else that of the latest."""
    shown = [result for result in criterion.scenarios if not result.passed] or criterion.scenarios[-1:]
    return "\n".join(result.output for result in shown).strip()


def evidence(criterion: Criterion) -> list[Path]:
    """The files that its failing scenarios have left, or else those of its latest call."""
    latest = {result.name: result for result in criterion.scenarios}.values()
    return files_of([result for result in criterion.scenarios if not result.passed] or list(latest))


def files_of(results: list[ScenarioResult]) -> list[Path]:
    """As far as they are still kept."""
    paths = (Path(path) for result in results for path in result.evidence)
    return [path for path in paths if path.is_file()]
