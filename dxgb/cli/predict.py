"""`dxgb predict`."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import click
lazy import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import xgboost

import dxgb
from dxgb.cli.connecting import cluster_options, connect
from dxgb.cli.options import decimal_option, ignore_option
from dxgb.errors import InputError
lazy from dxgb.cli.features import DECIMAL_MARKS, model_features
lazy from dxgb.cli.tasks import map_on, partitions_in_order
lazy from dxgb.io.columns import Column, Kind
lazy from dxgb.io.locations import locate
lazy from dxgb.io.reading import Table
lazy from dxgb.io.writing import Output
lazy from dxgb.model import attributes, configuration
lazy from dxgb.model.classes import ClassDecoder
lazy from dxgb.model.files import last_round, load_model
lazy from dxgb.report.wording import counted, redacted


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
    PredictCommand(**options).run()


@dataclass(frozen=True)
class PredictCommand:
    """The options of `dxgb predict`, and what it does with them."""

    model: str
    data: str
    output: str
    ids: tuple[str, ...]
    margin: bool
    shap: bool
    ignore: tuple[str, ...]
    decimal: str | None
    scheduler: str | None
    workers: int | None

    def run(self) -> None:
        if self.margin and self.shap:
            raise click.UsageError("--margin and --shap are different outputs. Give one of them.")
        booster = load_model(self.model)
        table = Table(self.data, DECIMAL_MARKS[self.decimal], keep_empty_rows=True)
        features = model_features(booster, table, [*self.ids, *self.ignore])
        # An id may be a feature too, and is then read twice: as it is written, and as the model knows it.
        ids = [Column(name, Kind.VERBATIM, alias=f"<id> {name}") for name in dict.fromkeys(self.ids)]
        table.check([*features, *ids])
        output = Output(self.output, inputs=[*table.files, locate(self.model)])
        heading = _Heading.of(booster, features, "margin" if self.margin else "shap" if self.shap else None)
        with connect(self.scheduler, self.workers) as client:
            frame = table.read([*features, *ids], partial(map_on, client))
            values = dxgb.predict(
                client,
                booster,
                frame[[column.name for column in features]],
                output_margin=self.margin or heading.names_classes,
                pred_contribs=self.shap,
                iteration_range=(0, last_round(self.model, booster)),
            )
            finish = partial(_rows, ids=ids, heading=heading)
            rows = output.write_table(partitions_in_order(client, finish, frame, values))
        click.echo(f"Wrote {counted(rows, 'row')} to {redacted(self.output)}.", err=True)


@dataclass(frozen=True)
class _Heading:
    """What the columns of a model's output mean."""

    prefix: str | None  # None for plain predictions
    objective: str
    classes: list[Any] | None
    features: list[str]

    @classmethod
    def of(cls, booster: xgboost.Booster, features: list[Column], prefix: str | None) -> _Heading:
        objective = configuration.learner(booster)["objective"]["name"]
        return cls(prefix, objective, attributes.classes(booster), [column.name for column in features])

    @property
    def names_classes(self) -> bool:
        """Whether the output is each row's class. `columns` then takes margins."""
        return self.prefix is None and self.classes is not None

    def columns(self, values: Any) -> dict[str, Any]:
        if self.names_classes:
            return self._classified(values, self.classes or [])
        # Each class's SHAP values follow the class before.
        shap = self.prefix == "shap"
        count = values.shape[1] // (len(self.features) + 1 if shap else 1)
        names = []
        for output in [""] if count == 1 else [f"_{name}" for name in self.classes or range(count)]:
            if shap:
                names += [*(f"shap{output}_{feature}" for feature in self.features), f"bias{output}"]
            else:
                names.append(f"{self.prefix or 'prediction'}{output}")
        return dict(zip(names, values.T, strict=True))

    def _classified(self, margins: Any, classes: list[Any]) -> dict[str, Any]:
        decoder = ClassDecoder(np.array(classes), self.objective.startswith("multi:"))
        margins = margins if decoder.multiclass else margins[:, 0]
        columns = {"prediction": pa.array(classes).take(decoder.positions(margins))}
        if self.objective in ("multi:softmax", "binary:hinge", "binary:logitraw"):
            return columns
        shares = decoder.probabilities(margins).T
        return columns | {f"probability_{name}": share for name, share in zip(classes, shares, strict=True)}


def _rows(frame: pd.DataFrame, values: Any, ids: list[Column], heading: _Heading) -> Any:
    predicted = heading.columns(np.asarray(values).reshape(len(frame), math.prod(values.shape[1:])))
    for column in ids:
        if column.name in predicted:
            raise InputError(f"The id column {column.name!r} has the name of a column of results. Rename it.")
    return pa.table({column.name: pa.array(frame[column.alias]) for column in ids} | predicted)
