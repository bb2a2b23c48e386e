"""The run report as Markdown."""

import re

from vralphy.journal.events import Criterion
from vralphy.masking import published
from vralphy.text import as_markdown_text, listing, one_line, plain
from vralphy.views import product
from vralphy.views.report import COLUMNS, cells, details, facts, headline, last_lines, output_lines, results, sections
from vralphy.views.report_types import RunReport


def escape(text: str) -> str:
    return as_markdown_text(one_line(published(text), 600))


def _fenced(lines: list[str]) -> list[str]:
    """Put the lines in an indented code block, whose fence is longer than any run of backticks in them."""
    if not lines:
        return []
    backtick_runs = re.findall("`+", "\n".join(lines))
    longest = max(map(len, backtick_runs), default=0)
    fence = "`" * max(3, longest + 1)
    block = [f"  {published(line)}" for line in (fence, *lines, fence)]
    return ["", *block, ""]


def product_lines(criteria: list[Criterion], *, start: str) -> list[str]:
    """List each criterion with its verdict. Markdown cannot hold a picture, so screenshots are only named."""
    if not criteria:
        return []
    lines = [f"## The product: {product.tally(criteria)}", ""]
    if start:
        lines += ["To start it:", *_fenced([plain(start)])]
    for spec, own in product.by_spec(criteria).items():
        lines += ["", f"### {escape(spec)}", ""]
        for criterion in own:
            files = listing(path.name for path in product.evidence(criterion))
            grounds = product.grounds(criterion)
            if files:
                grounds += f"; it left {files}"
            lines.append(f"- **{criterion.verdict}**: {escape(criterion.criterion)} ({escape(grounds)})")
            lines += _fenced(output_lines(criterion))
    return [*lines, ""]


def _sections_as_markdown(story: RunReport) -> list[str]:
    lines = []
    for title, groups in sections(story):
        lines += ["", f"## {title}" if groups else title]
        for heading, items in groups:
            lines += ["", f"### {heading}", ""]
            for item in items:
                task = f"**{escape(item.task)}**: " if item.task else ""
                lines += [f"- {task}{escape(item.text)}", *_fenced(last_lines(item.output))]
                lines += _fenced([f"{plain(how)}  # to {why}" for why, how in item.commands.items()])
    return lines


def as_markdown(story: RunReport) -> str:
    lines = [f"# {escape(story.project)}: {headline(story)}", ""]
    lines += [f"- {escape(fact)}" for fact in facts(story)]
    lines.append("")
    lines += product_lines(story.criteria, start=story.start)
    lines += _sections_as_markdown(story)
    for name, text in results(story).items():
        lines += ["", f"## The workflow's {escape(name)}", *_fenced(plain(text).split("\n"))]
    lines += ["", "## Tasks", "", f"| Task | {' | '.join(COLUMNS)} |", "| --- | --- | --- |" + " ---: |" * 5]
    lines += [f"| {escape(row.task)} | {' | '.join(cells(row))} |" for row in story.tasks]
    lines.append("")
    lines += [f"- {escape(row.task)}: {escape(text)}" for row in story.tasks for text in details(row)]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip("\n")
