"""`dxgb train`."""

import json
from contextlib import suppress
from typing import Any

import click

from dxgb.commands.connecting import cluster_options
from dxgb.commands.options import decimal_option, ignore_option


def _parameters(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for pair in pairs:
        key, _equals, text = (part.strip() for part in pair.partition("="))
        if not key or not text:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE. Write it like max_depth=6.")
        value = _value(text)
        if key == "eval_metric":
            value = [*params.get(key, []), *(value if isinstance(value, list) else [value])]
        params[key] = value
    return params


def _value(text: str) -> Any:
    for parse in (json.loads, float):
        with suppress(ValueError):
            return parse(text)
    return text


@click.command()
@click.argument("data")
@click.option("--label", required=True, metavar="COL", help="The column to predict: numbers or class names.")
@click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parameters,
    help="An XGBoost parameter, such as max_depth=6. Repeatable.",
)
@click.option(
    "--rounds", type=click.IntRange(min=1), default=100, metavar="N", help="Rounds to add.  [default: 100]"
)
@click.option("--valid", multiple=True, metavar="DATA", help="Data to score after each round. Repeatable.")
@click.option(
    "--early-stopping",
    type=click.IntRange(min=1),
    metavar="N",
    help="Stop when the last --valid has not improved for N rounds, and keep the best round.",
)
@click.option("--weight", metavar="COL", help="The column of weights.")
@click.option("--qid", metavar="COL", help="The column of query ids, for ranking.")
@ignore_option
@click.option(
    "--categorical", multiple=True, metavar="COL", help="A column whose values are names. Repeatable."
)
@decimal_option
@click.option("--warm-start", metavar="OLD", help="A model to add the rounds to.")
@click.option(
    "--model",
    default="model.json",
    show_default=True,
    metavar="OUT",
    help="Where to save the model: as JSON if it ends in .json, else as UBJSON.",
)
@click.option("--checkpoint", metavar="DIR", help="Keep checkpoints here, and resume from them.")
@click.option("--report", metavar="FILE", help="Write a performance report to this HTML file.")
@click.option("--quiet", is_flag=True, help="Show no progress.")
@cluster_options
def train(**options: Any) -> None:
    """Train a model on Parquet or CSV files.

    DATA is a file, a folder or a glob, on a disk or at an fsspec URL. Every column that no option names is a
    feature.
    """
    from dxgb.commands.training import Training

    Training(**options).run()
