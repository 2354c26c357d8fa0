"""`pulse completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the completion script for SHELL.

    \b
    bash: eval "$(pulse completion bash)"   in ~/.bashrc
    zsh:  eval "$(pulse completion zsh)"    in ~/.zshrc
    fish: pulse completion fish > ~/.config/fish/completions/pulse.fish
    """
    click.echo(SHELLS[shell](ctx.find_root().command, {}, "pulse", "_PULSE_COMPLETE").source())
