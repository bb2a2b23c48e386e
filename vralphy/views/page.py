"""The run report as one self-contained HTML file, without scripts."""

import base64
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import jinja2
from markupsafe import Markup

from vralphy.journal.events import Criterion
from vralphy.masking import published
from vralphy.repo.git import Git
from vralphy.text import clip, plain
from vralphy.units import show_cost, show_duration
from vralphy.utf8 import to_text
from vralphy.views import product, report
from vralphy.views.report_types import RunReport, Span

WIDTH = 1000
HEIGHT = 100  # SVG units; a chart is stretched to fit the page
_LANES = {"Engine": ("engine",), "Gate": ("green", "red", "proof", "dropped"), "Waiting": ("waiting", "down")}
_LAYERS = {"queued": -1, "red": 1, "down": 1}  # Higher layers are drawn on top. Other kinds of bar are in layer 0.
_MIN_BAR_WIDTH = 3
_MAX_DIFFS = 200
_MAX_DIFF_LENGTH = 40_000
_MAX_CHANGED_LINES = 20_000
_MAX_ROWS = 1000
_MAX_PICTURE_BYTES = 20_000_000  # for all screenshots together
_DIFF_HEADERS = ("index ", "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null")
_DIFF_STYLES = {"+": "add", "-": "del", "@": "hunk", "d": "file"}


def as_html(story: RunReport, git: Git) -> str:
    jinja = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: published(plain(value)) if type(value) is str else value,
    )
    jinja.filters["with_code"] = _with_code
    template = jinja.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    length = max(story.ended - story.started, 1e-6)
    clock = "%H:%M" if length > 600 else "%H:%M:%S"

    def x(moment: float) -> float:
        return max(moment - story.started, 0) / length * WIDTH

    return template.render(
        story=story,
        report=report,
        product=product,
        pictures=_pictures(story.criteria),
        lanes={name: _bars(spans, x) for name, spans in _lanes(story.spans).items()},
        ticks=[f"{datetime.fromtimestamp(story.started + length * n / 2):{clock}}" for n in range(3)],
        charts=_charts(story, x),
        diffs=_diffs(story, git),
        rows=story.tasks[-_MAX_ROWS:],
    )


def _charts(story: RunReport, x: Callable[[float], float]) -> list[tuple[str, str, str]]:
    """Return each chart's name, the figure shown beside it, and its SVG path. `x` turns a time into a position."""
    charts = []
    if story.costs:
        name = "Estimated cost" if story.cost_estimated else "Cost"
        _, total = story.costs[-1]
        charts.append((name, show_cost(total), _step_path([(story.started, 0), *story.costs], x)))
    if story.tests:
        _, first = story.tests[0]
        _, last = story.tests[-1]
        charts.append(("Tests", f"{first:,} → {last:,}", _step_path(story.tests, x)))
    return charts


def _with_code(text: str) -> Markup:
    """Escape the text for HTML, and turn each part between backticks into a <code> element."""
    parts = re.split(r"`([^`]+)`", published(plain(text)))
    return Markup().join(Markup("<code>%s</code>") % part if index % 2 else part for index, part in enumerate(parts))


def _pictures(criteria: list[Criterion]) -> dict[Path, Markup]:
    """Encode screenshots as data URLs until the size limit is reached. Those of failing criteria come first."""
    pictures = {}
    room = _MAX_PICTURE_BYTES
    for criterion in sorted(criteria, key=lambda criterion: criterion.met):
        for path in (*product.evidence(criterion), *product.files_of(criterion.mended)):
            kind = product.PICTURE_TYPES.get(path.suffix.lower())
            if not kind:
                continue
            room -= path.stat().st_size
            if room >= 0:
                encoded = base64.b64encode(path.read_bytes()).decode()
                # Markup is not searched for secrets, so no part of the base64 can be mistaken for a key and masked.
                pictures[path] = Markup(f"data:image/{kind};base64,{encoded}")
    return pictures


def _lanes(spans: list[Span]) -> dict[str, list[Span]]:
    """Sort the spans into the rows of the timeline: one for each kind of activity, and one for each thread."""
    lanes = {name: [span for span in spans if span.kind in kinds] for name, kinds in _LANES.items()}
    if queued := [span for span in spans if span.kind == "queued"]:
        lanes = {"Engine": lanes["Engine"], "Queue": queued} | lanes
    numbers = sorted({span.lane for span in spans} - {0})
    return lanes | {f"Thread {number}": [span for span in spans if span.lane == number] for number in numbers}


def _duration(span: Span) -> float:
    return span.end - span.start


def _bars(spans: list[Span], x: Callable[[float], float]) -> list[tuple[str, float, float, str]]:
    """Each bar's kind, left edge, width and tooltip. Of bars that start at one point, the longest is drawn."""
    distinct = {(span.kind, int(x(span.start))): span for span in sorted(spans, key=_duration)}
    bars: list[tuple[str, float, float, str]] = []
    for (kind, left), span in distinct.items():
        width = round(max(x(span.end) - left, _MIN_BAR_WIDTH), 1)
        tooltip = f"{span.label} ({show_duration(_duration(span))})"
        bars.append((kind, min(left, WIDTH - _MIN_BAR_WIDTH), width, tooltip))
    return sorted(bars, key=lambda bar: _LAYERS.get(bar[0], 0))


def _step_path(points: Sequence[tuple[float, float]], x: Callable[[float], float]) -> str:
    """An SVG path that holds each value until the next, on a scale from zero."""
    top = max(value for _, value in points) or 1
    heights = {int(x(at)): round(HEIGHT - value / top * (HEIGHT - 4), 1) for at, value in points}
    start = min(heights)
    moves = "".join(f"H{left}V{height}" for left, height in heights.items())
    return f"M{start} {HEIGHT}{moves}H{WIDTH}"


def _diffs(story: RunReport, git: Git) -> dict[str, list[tuple[str, str]]]:
    """The diffs of the latest commits that git still has, as (CSS class, line) pairs by commit."""
    rows = [row for row in story.tasks if row.added + row.removed <= _MAX_CHANGED_LINES]
    ids = [commit.id for row in rows for commit in row.commits]
    commits = "".join(f"{commit}\n" for commit in ids[-_MAX_DIFFS:])
    options = "--stdin", "-p", "--root", "--find-renames", "--no-ext-diff", "--no-color"
    output = git.raw("diff-tree", *options, stdin=commits.encode(), allow=(128,)).stdout
    # Git prints each commit's id on a line before its diff, so after the first piece, ids and diffs alternate.
    pieces = re.split(r"(?m)^([0-9a-f]{40,64})\n", to_text(output))
    diffs = {}
    for commit, text in zip(pieces[1::2], pieces[2::2], strict=True):
        lines = clip(text.rstrip(), _MAX_DIFF_LENGTH).split("\n")
        shown = (line for line in lines if not line.startswith(_DIFF_HEADERS))
        diffs[commit] = [(_DIFF_STYLES.get(line[:1], ""), line) for line in shown]
    return diffs
