import click

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options, typed_text
from vralphy.plan.line import BLOCKED, OPEN
from vralphy.plan.plan import Plan
from vralphy.views.output import say, say_json

LONGEST = 4000


@click.command("tell")
@click.argument("text", nargs=-1, required=True)
@click.option("--task", metavar="TASK", help="Keep it for this task, named by its id or a part of its title.")
@shared_options
@pass_shared
def command(shared: Shared, text: tuple[str, ...], task: str | None) -> None:
    """Leave a message for the engine's next prompt, during a run or before one.

    It stays in the prompts until that task ends. Put lasting rules in the guide instead.

    \b
    Examples:
      vralphy tell "use the existing http client"
      vralphy tell --task T27 "the export format is CSV"
    """
    message = typed_text(text, "a message", LONGEST)
    project = find_project(shared)
    label = ""
    if task is not None:
        plan = Plan.of(project)
        addressee = plan.named(task, [*plan.having(OPEN), *plan.having(BLOCKED)], "open or blocked")
        label = addressee.label
        if reason := addressee.why_blocked:
            # `retry` removes the reason from the plan, so the message has to carry it.
            message += f" (The task had been blocked with: {reason})"
    with open_journal(project) as journal:
        journal.leave_message(message, label)
        waiting = list(journal.messages(label).values())
    if shared.json:
        say_json({"messages": waiting})
    elif label:
        say(f"It goes into the next prompt for {label}.")
    else:
        say("It goes into the next prompt.")
