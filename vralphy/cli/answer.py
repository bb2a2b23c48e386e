import sys

import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options, typed_text
from vralphy.commands.answer import Answered, answer
from vralphy.paths import DECISIONS
from vralphy.plan.questions import Question, open_questions
from vralphy.project.decisions import MAX_DECISION
from vralphy.project.layout import Project
from vralphy.tip import side as sides
from vralphy.views.output import say, say_json
from vralphy.views.report_builder import answer_command, quoted_name


@click.command("answer")
@click.argument("task", required=False)
@click.argument("text", nargs=-1)
@click.option("--question", default="", metavar="WORDS", help="Answer only the question that has these words.")
@click.option("--from-saved", is_flag=True, help="Let a blocked task start from the work that was set aside.")
@shared_options
@pass_shared
def command(shared: Shared, task: str | None, text: tuple[str, ...], question: str, from_saved: bool) -> None:
    """Record your decision on a TASK, and reopen it if it is blocked. Later prompts include it.

    With no arguments, go through the open questions.

    \b
    Example:
      vralphy answer T4 "Tokens expire after one hour"
    """
    project = find_project(shared)
    if task is not None:
        decision = typed_text(text, "an answer", MAX_DECISION)
        answered = answer(project, task, decision, question, from_saved)
        if shared.json:
            say_json(answered)
        else:
            _show(answered)
        return
    with open_journal(project) as journal:
        blocked = sides.blocked(sides.plans(project, journal))
        questions = open_questions(project, journal, blocked)
    if shared.json:
        say_json({"questions": questions})
        return
    if questions and sys.stdin.isatty() and sys.stdout.isatty():
        _ask_each(project, questions, from_saved)
        return
    for asked in questions:
        others = [other.text for other in questions if other.task == asked.task]
        say(asked.task, bold=True)
        say(f"  {asked.text}\n  {answer_command(asked.task, asked.text, others)}")
    if not questions:
        say("No question is open.")


def _ask_each(project: Project, questions: list[Question], from_saved: bool) -> None:
    for number, asked in enumerate(questions, 1):
        say(f"\n[{number}/{len(questions)}] {asked.task}", bold=True)
        say(asked.text)
        typed = click.prompt("Your answer (Enter skips)", default="", show_default=False)
        if typed.strip():
            decision = typed_text((typed,), "an answer", MAX_DECISION)
            _show(answer(project, asked.task, decision, asked.text, from_saved))


def _show(answered: Answered) -> None:
    say(f"Recorded in {DECISIONS}, which goes with the next commit.")
    if answered.state == "reopened":
        say(f"Reopened: {answered.task}")
    elif answered.state == "proposed":
        say(f"It is only proposed. To have it built: vralphy retry {quoted_name(answered.task)}")
    elif answered.state in ("done", ""):
        say("The next `vralphy build` plans what that changes.")
