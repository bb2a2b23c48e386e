"""Prints docs/reference/commands.md. `make docs` writes it, and a test checks it for drift."""

import click

from vralphy.cli import main

WIDTH = 96


def reference():
    root = click.Context(main, info_name="vralphy", terminal_width=WIDTH, **main.context_settings)
    pages = {"vralphy": main.get_help(root)}
    shared = {parameter.name for parameter in main.params}
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        pages |= _pages(command, root, shared)
    intro = "Generated from the program by `make docs`. The options of `vralphy` also work after a command."
    sections = (f"## {title}\n\n```\n{text}\n```\n" for title, text in pages.items())
    return "\n".join(["# Commands\n", f"{intro}\n", *sections])


def _pages(command, parent, shared):
    own = [parameter for parameter in command.params if parameter.name not in shared]
    shown = click.Command(command.name, params=own, help=command.help, add_help_option=False)
    context = click.Context(shown, parent, command.name)
    pages = {context.command_path: shown.get_help(context)}
    for inner in getattr(command, "commands", {}).values():
        pages |= _pages(inner, context, shared)
    return pages


if __name__ == "__main__":
    print(reference(), end="")
