"""Research notes: a read-only call gives the findings as JSON, and vralphy writes the page."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.context.run import Run
from vralphy.files import write_file
from vralphy.journal.events import Saved
from vralphy.paths import RESEARCH
from vralphy.repo.saves import Saves
from vralphy.text import one_line, plain, slug, unlinted

DEPTHS = {"quick": (3, 0.5), "standard": (10, 2.0), "thorough": (30, 8.0)}  # minutes, US dollars


@dataclass(frozen=True)
class Inquiry:
    topic: str
    question: str
    material: str = ""  # a text to check
    depth: str = "standard"

    @property
    def path(self) -> str:
        return f"{RESEARCH}/{slug(self.topic) or 'note'}.md"


class _Source(Struct):
    title: str
    location: str


class _Findings(Struct):
    answer: str
    today: str  # what the code does today
    sources: list[_Source]
    comparison: list[list[str]]  # the first row is the header
    recommendations: list[str]
    avoid: list[str]
    confidence: Literal["high", "medium", "low"]
    doubts: str = ""

    def __post_init__(self) -> None:
        if len({len(row) for row in self.comparison}) > 1 or [] in self.comparison:
            raise ValueError("the table is ragged")


async def research(run: Run, inquiry: Inquiry, title: str = "") -> bool:
    """Research a question and write its note. Return False, with nothing changed, if there is no valid answer."""
    minutes, dollars = DEPTHS[inquiry.depth]
    prompt = Prompt("research.md", {"question": inquiry.question, "material": inquiry.material, "minutes": minutes})
    engine = run.config.side.research
    request = Request(
        phase="research", prompt=prompt, title=title, engine=engine, web=True, timeout=minutes * 60, max_cost=dollars
    )
    if not (findings := await run.ask(request, _Findings)):
        return False
    project = run.tip.project
    if (project.root / inquiry.path).exists():
        reason = "an older research note"
        saved = Saves(project.git).save_files(None, [project.prefix + inquiry.path], reason)
        run.recorder.emit(Saved(id=saved, reason=reason))
    write_file(project.root / inquiry.path, plain(_page(inquiry, findings)))
    run.train.carry_when_free(inquiry.path, "Add a research note")
    return True


def _page(inquiry: Inquiry, findings: _Findings) -> str:
    def bullets(items: list[str]) -> str:
        return "\n".join(f"- {one_line(item, 1000)}" for item in items)

    cells = [[one_line(cell, 400).replace("|", "\\|") for cell in row] for row in findings.comparison]
    if cells:
        cells.insert(1, ["---"] * len(cells[0]))  # the rule under a Markdown table's header
    sections = {
        "Recommendations": bullets(findings.recommendations),
        "What not to do": bullets(findings.avoid),
        "What the code does today": one_line(findings.today, 4000),
        "Comparison": "\n".join(f"| {' | '.join(row)} |" for row in cells),
        "Confidence": f"{findings.confidence.capitalize()}. {one_line(findings.doubts, 2000)}".strip(),
        "Sources": bullets([f"{source.title}: {source.location}" for source in findings.sources]),
    }
    origin = f"Written by a model, at depth {inquiry.depth}. vralphy has not checked its sources."
    parts = [f"# {one_line(inquiry.topic)}", origin, one_line(findings.answer, 4000)]
    parts += [f"## {heading}\n\n{text or 'None.'}" for heading, text in sections.items()]
    return unlinted("\n\n".join(parts))
