import click
import msgspec

from vralphy.cli.reading import find_project, open_journal
from vralphy.cli.shared import Shared, pass_shared, shared_options
from vralphy.journal import runs
from vralphy.views import history
from vralphy.views.lines import LineView
from vralphy.views.output import say, say_json


@click.command("log")
@click.argument("run", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option("--task", metavar="T", help="One task, with each prompt, transcript and gate output.")
@shared_options
@pass_shared
def command(shared: Shared, run: str | None, follow: bool, task: str | None) -> None:
    """Show the events of the last run, or of RUN. With --json, one per line.

    \b
    Examples:
      vralphy log -f
      vralphy log --task T4 | less
    """
    project = find_project(shared)
    view = LineView()
    attachments = history.Attachments(project.git.state)
    with open_journal(project) as journal:
        label = None
        if task:
            record, label = history.find_task(journal, run, task)
        else:
            record = runs.find(journal, run, refusals=True)
        for event in history.replay(journal, record.id, follow):
            if label not in (None, event.task):
                continue
            texts = attachments.of(event) if label else {}
            if shared.json:
                say_json(msgspec.to_builtins(event) | texts)
            else:
                view(event)
                _show(texts)
    if not shared.json:
        _show(attachments.unfinished())


def _show(texts: dict[str, str]) -> None:
    for name, text in texts.items():
        say(f"----- {name.replace('_', ' ')} -----", fg="cyan")
        say(text.rstrip() or "(empty)")
        say("-----", fg="cyan")
