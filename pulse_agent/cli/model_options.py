"""The options of the commands that use a model. Each is a setting of the same name."""

from __future__ import annotations

import click

from pulse_agent.cli.option_sets import option_set

model_options = option_set(
    click.option("--model", "-m", metavar="NAME", help="A litellm model name, such as anthropic/claude-sonnet-5."),
    click.option("--approver", metavar="NAME", help='Another model, or "human". By default, the same model.'),
    click.option("--api-base", metavar="URL", help="The model's server, if it is not the provider's own."),
    click.option("--max-turns", type=int, metavar="N", help="Replies to one task. By default, 100."),
    click.option("--max-cost", type=float, metavar="USD", help="Cost of one task. By default, 5."),
    click.option("--max-seconds", type=float, metavar="SECONDS", help="Time for one task. By default, 3600."),
)
