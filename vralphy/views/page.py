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
_MAX_DIFFS = 200
_MAX_DIFF_LENGTH = 40_000
_MAX_CHANGED_LINES = 20_000
_MAX_ROWS = 1000
_MAX_PICTURE_BYTES = 20_000_000  # of all together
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
        charts=[
            *(
                [
                    (
                        "Estimated cost" if story.cost_estimated else "Cost",
                        show_cost(story.costs[-1][1]),
                        _step_path([(story.started, 0), *story.costs], x),
                    )
                ]
                if story.costs
                else []
            ),
            *(
                [("Tests", f"{story.tests[0][1]:,} → {story.tests[-1][1]:,}", _step_path(story.tests, x))]
                if story.tests
                else []
            ),
        ],
        diffs=_diffs(story, git),
        rows=story.tasks[-_MAX_ROWS:],
    )


def _with_code(text: str) -> Markup:
    """Text in which what stands between backticks is shown as code."""
    parts = re.split(r"`([^`]+)`", published(plain(text)))
    return Markup().join(Markup("<code>%s</code>") % part if index % 2 else part for index, part in enumerate(parts))


def _pictures(criteria: list[Criterion]) -> dict[Path, Markup]:
    """The screenshots as data addresses, as far as they fit. Those of failing criteria come first."""
    pictures = {}
    room = _MAX_PICTURE_BYTES
    for criterion in sorted(criteria, key=lambda criterion: criterion.met):
        for path in (*product.evidence(criterion), *product.files_of(criterion.mended)):
            kind = product.PICTURE_TYPES.get(path.suffix.lower())
            if kind and (room := room - path.stat().st_size) >= 0:
                # As Markup it skips the masking of secrets, which could take a run of its letters for a key.
                pictures[path] = Markup(f"data:image/{kind};base64,{base64.b64encode(path.read_bytes()).decode()}")
    return pictures


def _lanes(spans: list[Span]) -> dict[str, list[Span]]:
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
    bars = [
        (
            span.kind,
            min(left, WIDTH - 3),
            round(max(x(span.end) - left, 3), 1),
            f"{span.label} ({show_duration(_duration(span))})",
        )
        for (_, left), span in distinct.items()
    ]
    return sorted(
        bars, key=lambda bar: (bar[0] in ("red", "down"), bar[0] != "queued")
    )  # failures are drawn last, on top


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
    commits = "".join([f"{commit.id}\n" for row in rows for commit in row.commits][-_MAX_DIFFS:])
    options = "--stdin", "-p", "--root", "--find-renames", "--no-ext-diff", "--no-color"
    output = git.raw("diff-tree", *options, stdin=commits.encode(), allow=(128,)).stdout
    pieces = re.split(r"(?m)^([0-9a-f]{40,64})\n", to_text(output))
    diffs = {}
    for commit, text in zip(pieces[1::2], pieces[2::2], strict=True):
        lines = clip(text.rstrip(), _MAX_DIFF_LENGTH).split("\n")
        shown = (
            line
            for line in lines
            if not line.startswith(("index ", "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null"))
        )
        diffs[commit] = [(_DIFF_STYLES.get(line[:1], ""), line) for line in shown]
    return diffs
