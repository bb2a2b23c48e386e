"""The command line. A command's module is imported only when it is used."""

import errno
import gc
import importlib
import sys
from typing import TYPE_CHECKING, Any

import click

from vralphy import __version__
from vralphy.cli.shared import Shared, shared_options
from vralphy.errors import Exit, Stop

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

GROUPS = {
    "Every day": {
        "do": "Do one thing, and commit it on green.",
        "build": "Work through the plan, committing only on green.",
        "status": "Show the plan's counts, the next task and the last run.",
        "report": "Show what needs you, what landed and what it cost.",
        "answer": "Answer a question, and reopen its task.",
        "reject": "Revert a task, and reopen it with your reason.",
    },
    "Setting up": {
        "init": "Set a project up: guide, config and gate.",
        "spec": "Write a spec with the engine's help.",
        "plan": "Compare the specs with the code, and write the plan.",
        "import": "Add tasks from a prd.json, Task Master or GitHub issues.",
        "doctor": "Check for problems that would stop an unattended run.",
        "baseline": "List the tests that fail today, so that a build can start.",
        "demo": "Run the real loop on a small example project.",
    },
    "During a run": {
        "log": "Show a run's events, or a task's prompts and output.",
        "tell": "Leave a message for the engine's next prompt.",
        "pause": "Pause the run after its current task.",
        "resume": "Let a paused run go on.",
        "stop": "Stop the run after its current task, or now.",
        "threads": "List, wait for, kill and merge threads.",
    },
    "After a run": {
        "blocked": "Show why tasks are blocked, and what was tried.",
        "retry": "Reopen blocked tasks, or approve a proposed one.",
        "restore": "List saved work, or bring some back.",
        "runs": "List past runs.",
        "review": "Check the code against the specs, or for a concern.",
        "scenarios": "List, run, export and drop the scripts that try the product.",
        "reflect": "Learn from the tasks that had trouble.",
    },
    "Other ways to work": {
        "fuse": "Give one prompt to several candidates, and land the best.",
        "run": "Run a .prose workflow.",
        "cluster": "Set up other machines to run a build's threads.",
        "research": "Research a topic, and write a note on it.",
        "playbook": "List and edit the lessons that go into prompts.",
        "trust": "Show whether past results allow --auto-merge.",
    },
    "Engines and this machine": {
        "engines": "Show which engines are installed and logged in.",
        "agents": "Create and list small, focused agents.",
        "skills": "List the skills that the engine will find.",
        "completion": "Print the script for shell completion.",
        "cleanup": "Remove vralphy's files from a project.",
    },
}
COMMANDS = {name: text for group in GROUPS.values() for name, text in group.items()}


class Commands(click.Group):
    """The top-level group. It lists commands from GROUPS, and imports only the one that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = "reflect" if cmd_name == "retrospective" else cmd_name
        if cmd_name not in COMMANDS:
            return None
        module = "import_tasks" if cmd_name == "import" else cmd_name
        # Modules are never freed, so letting the garbage collector scan them would only slow start-up and exit.
        gc.disable()
        command: click.Command = importlib.import_module(f"vralphy.cli.{module}").command
        gc.freeze()
        gc.enable()
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Complete names from COMMANDS. Click's own method would import every command at each press of Tab."""
        from click.shell_completion import CompletionItem

        found = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return [*found, *click.Command.shell_complete(self, ctx, incomplete)]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), text) for name, text in group.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where an expected error becomes a message and an exit code."""
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
        try:
            return super().invoke(ctx)
        except Stop as error:
            stop = error
        except KeyboardInterrupt:
            stop = Stop("interrupted", 130)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            stop = Stop(str(error), Exit.ERROR)
        from vralphy.views.output import say, say_json

        if ctx.ensure_object(Shared).json:
            say_json({"event": "error", "code": int(stop.code), "reason": str(stop)})
        say(f"vralphy: {stop}", error=True, fg="red")
        ctx.exit(stop.code)
        return None


@click.group("vralphy", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="vralphy")
@shared_options
def main() -> None:
    """Runs a coding agent over your plan, one task at a time, and commits only on green.

    \b
    Examples:
      vralphy do "Reject expired tokens"
      vralphy init && vralphy spec login && vralphy plan && vralphy build
    """
