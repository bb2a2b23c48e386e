import click
from click.shell_completion import get_completion_class

from vralphy.views.output import write


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    \b
    Examples:
      eval "$(vralphy completion bash)"   # in ~/.bashrc; the same for zsh
      vralphy completion fish > ~/.config/fish/completions/vralphy.fish
    """
    completion = get_completion_class(shell)
    assert completion
    completer = completion(ctx.find_root().command, ctx_args={}, prog_name="vralphy", complete_var="_VRALPHY_COMPLETE")
    write(completer.source())
