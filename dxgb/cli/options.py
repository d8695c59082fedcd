"""The options that `train` and `predict` share."""

import click

ignore_option = click.option(
    "--ignore", multiple=True, metavar="COL", help="A column that is not a feature. Repeatable."
)
decimal_option = click.option(
    "--decimal",
    type=click.Choice(["point", "comma"]),
    help="The decimal mark of CSV files whose numbers do not show it.",
)
