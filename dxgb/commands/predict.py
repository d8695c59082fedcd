"""`dxgb predict`."""

from typing import Any

import click

from dxgb.commands.connecting import cluster_options
from dxgb.commands.options import decimal_option, ignore_option


@click.command()
@click.argument("model")
@click.argument("data")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="The file to write: Parquet if it ends in .parquet, else CSV.",
)
@click.option("--id", "ids", multiple=True, metavar="COL", help="A column to copy to the output. Repeatable.")
@click.option("--margin", is_flag=True, help="Write raw margins in place of predictions.")
@click.option("--shap", is_flag=True, help="Write SHAP values in place of predictions.")
@ignore_option
@decimal_option
@cluster_options
def predict(**options: Any) -> None:
    """Write a model's predictions for Parquet or CSV files.

    DATA is a file, a folder or a glob, on a disk or at an fsspec URL. The output has one row for each of its
    rows, in order.
    """
    from dxgb.commands.predicting import Predicting

    Predicting(**options).run()
