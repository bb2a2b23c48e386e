from pathlib import Path

import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.files import write_file
from vralphy.journal import runs
from vralphy.plan.questions import asked
from vralphy.text import count
from vralphy.views.markdown import as_markdown
from vralphy.views.output import say, say_json, write
from vralphy.views.report import as_terminal
from vralphy.views.report_builder import build_report
from vralphy.views.report_types import ACTION_HEADINGS, ActionItem


@click.command("report")
@click.argument("run", required=False)
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@click.option(
    "--html",
    "page",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write one self-contained page.",
)
@shared_options
@pass_shared
def command(shared: Shared, run: str | None, markdown: bool, page: Path | None) -> None:
    """Show what needs you, what landed and what it cost, for the last run or for RUN.

    A run that picked up after a crash is reported together with the one that crashed.

    \b
    Example:
      vralphy report --html night.html
    """
    if markdown and (shared.json or page):
        raise click.UsageError("--markdown goes with neither --json nor --html")
    project = find_project(shared)
    with open_journal(project) as journal:
        story = build_report(journal, runs.find(journal, run), project.root.name)
        shown = {need.text for need in story.needs}
        earlier = [question for question in asked(project, journal) if question.text not in shown]
        if earlier:
            text = f"from other runs, and still open: {count(len(earlier), 'question')}"
            story.needs.append(
                ActionItem(kind="question", task="", text=text, commands={"go through them": "vralphy answer"})
            )
            story.needs.sort(key=lambda need: list(ACTION_HEADINGS).index(need.kind))
    if page:
        from vralphy.views.page import as_html  # Jinja is slow to import

        page = Path(shared.directory, page)
        write_file(page, as_html(story, project.git))
    if shared.json:
        say_json(story)
    elif page:
        say(f"Wrote {page}")
    else:
        write(as_markdown(story) if markdown else as_terminal(story))
