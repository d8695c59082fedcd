"""`dxgb train`."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import click
lazy import pandas as pd
lazy import xgboost
lazy from distributed import Client

import dxgb
from dxgb.cli.connecting import cluster_options, connect
from dxgb.cli.options import decimal_option, ignore_option
from dxgb.errors import ClusterError, InputError, listing
lazy from dxgb.cli.features import DECIMAL_MARKS, model_features
lazy from dxgb.cli.tasks import map_on, partitions_in_order
lazy from dxgb.events import History
lazy from dxgb.io.columns import Column, Kind
lazy from dxgb.io.reading import Table
lazy from dxgb.io.writing import Output
lazy from dxgb.model import attributes
lazy from dxgb.model.document import Document
lazy from dxgb.model.files import load_model, save_model
lazy from dxgb.report.wording import counted, redacted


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
    TrainCommand(**options).run()


@dataclass(frozen=True)
class TrainCommand:
    """The options of `dxgb train`, and what it does with them."""

    data: str
    label: str
    params: dict[str, Any]
    rounds: int
    valid: tuple[str, ...]
    early_stopping: int | None
    weight: str | None
    qid: str | None
    ignore: tuple[str, ...]
    categorical: tuple[str, ...]
    decimal: str | None
    warm_start: str | None
    model: str
    checkpoint: str | None
    report: str | None
    quiet: bool
    scheduler: str | None
    workers: int | None

    def run(self) -> None:
        if self.early_stopping and not self.valid:
            raise click.UsageError("--early-stopping needs data to score. Add --valid DATA.")
        old = None if self.warm_start is None else load_model(self.warm_start)
        tables = [Table(place, DECIMAL_MARKS[self.decimal]) for place in (self.data, *self.valid)]
        fields = self._fields(tables[0], old)
        columns = [*self._features(tables[0], fields, old), *fields.values()]
        for table in tables:
            table.check(columns)
        inputs = [file for table in tables for file in table.files]
        output = Output(self.model, inputs)
        history: History = {}
        with connect(self.scheduler, self.workers) as client, ExitStack() as stack:
            if self.report is not None:
                taken = [self.model, *filter(None, [self.warm_start]), *(file.path for file in inputs)]
                stack.enter_context(dxgb.performance_report(self.report, keep_clear=taken))
            datasets = [stack.enter_context(d) for d in self._datasets(client, tables, columns, fields, old)]
            with self._keeping_unfinished(output):
                booster = dxgb.train(
                    client,
                    self.params,
                    datasets[0],
                    evals_result=history,
                    num_boost_round=self.rounds,
                    xgb_model=old,
                    eval_set=datasets[1:] or None,
                    early_stopping_rounds=self.early_stopping,
                    verbose_eval=not self.quiet,
                    n_workers=self.workers,
                    checkpoint=self.checkpoint,
                )
            kept = _up_to_best(booster) if self.early_stopping else booster
            _save(kept, self.model)
        dropped = booster.num_boosted_rounds() - kept.num_boosted_rounds()
        click.echo(_outcome(kept, redacted(self.model), history, dropped))

    @contextmanager
    def _keeping_unfinished(self, output: Output) -> Iterator[None]:
        """Saves the rounds of a run that the cluster failed, but never under a finished model's name."""
        try:
            yield
        except ClusterError as error:
            cause = _without_python(str(error))
            if error.model is None:
                raise ClusterError(cause) from error
            place = f"{self.model}.unfinished{output.suffix}"
            try:
                _save(error.model, place)
            except InputError as failure:
                raise ClusterError(f"{cause} {failure}") from error
            raise ClusterError(
                f"{cause} The model so far, of {counted(error.model.num_boosted_rounds(), 'round')}, is "
                f"saved as {redacted(place)}. --warm-start adds rounds to it."
            ) from error

    def _fields(self, table: Table, old: xgboost.Booster | None) -> dict[str, Column]:
        """The columns that are not features, by their argument of `Dataset`."""
        label = Column(table.find(self.label))
        classes = (attributes.classes(old) if old is not None else None) or []
        if any(isinstance(name, str) for name in classes):
            label = replace(label, kind=Kind.CATEGORY, known=tuple(classes))
        elif old is None and label.name in map(table.find, self.categorical):
            label = replace(label, kind=Kind.CATEGORY)
        fields = {"labels": label}
        if self.weight is not None:
            fields["weight"] = Column(table.find(self.weight), Kind.NUMBER)
        if self.qid is not None:
            fields["qid"] = Column(table.find(self.qid), Kind.CATEGORY)
        if len({column.name for column in fields.values()}) < len(fields):
            raise click.UsageError("--label, --weight and --qid must name different columns.")
        return fields

    def _features(self, table: Table, fields: dict[str, Column], old: xgboost.Booster | None) -> list[Column]:
        not_features = [*(column.name for column in fields.values()), *self.ignore]
        names = table.others(not_features)
        if old is None:
            if not names:
                raise InputError(f"{table.files[0].path} has no columns left for features. Add some.")
            categorical = set(map(table.find, self.categorical))
            return [Column(name, Kind.CATEGORY if name in categorical else Kind.ANY) for name in names]
        features = model_features(old, table, not_features)
        if taken := [column.name for column in features if table.find(column.name) not in names]:
            raise InputError(
                f"The old model has {listing(taken)} among its features, so they must stay that."
            )
        if extra := table.others([*not_features, *(column.name for column in features)]):
            raise InputError(
                f"The data has columns that the old model lacks: {listing(extra)}. Leave them out with "
                "--ignore, or train a new model."
            )
        return features

    def _datasets(
        self,
        client: Client,
        tables: list[Table],
        columns: list[Column],
        fields: dict[str, Column],
        old: xgboost.Booster | None,
    ) -> list[dxgb.Dataset]:
        mapper = partial(map_on, client)
        frame = tables[0].read(columns, mapper, ignored=self.ignore)
        alike = [_as_read(column, frame.dtypes[column.name]) for column in columns]
        if self.valid:
            lacking = [
                c for c in columns if c.kind is Kind.CATEGORY and not c.known and c != fields.get("qid")
            ]
            known = _names_in(client, tables[0], lacking)
            alike = [replace(column, known=known.get(column.name, column.known)) for column in alike]
        frames = [frame, *(table.read(alike, mapper) for table in tables[1:])]
        options: dict[str, Any] = {argument: column.name for argument, column in fields.items()}
        if old is not None:
            named = attributes.classes(old) is not None
        else:
            named = frame.dtypes[options["labels"]].kind == "b" and "objective" not in self.params
        return [dxgb.Dataset(each, classes="infer" if named else None, **options) for each in frames]


def _save(booster: xgboost.Booster, place: str) -> None:
    """If the place has failed since it was tried, the error names a copy in the temporary folder."""
    try:
        save_model(booster, place)
    except InputError as error:
        with suppress(OSError):
            with tempfile.NamedTemporaryFile(prefix="dxgb-model-", suffix=".ubj", delete=False) as copy:
                copy.write(booster.save_raw("ubj"))
            raise InputError(f"{error} The model is saved as {copy.name} instead.") from error
        raise


def _without_python(message: str) -> str:
    """Without the clause about the error's `model`, and with an option for an argument."""
    clause = r"[;.] [^;.]*(`model`|error\.model)[^;.]*"
    return re.sub(clause, "", message).replace("checkpoint=", "--checkpoint")


def _names_in(client: Client, table: Table, columns: list[Column]) -> dict[str, tuple[str, ...]]:
    """How the training data spells its categories, which validation data may spell otherwise."""
    if not columns:
        return {}
    frame = table.read(columns, partial(map_on, client))
    found: dict[str, set[str]] = {column.name: set() for column in columns}
    for part in partitions_in_order(client, _categories, frame):
        for column, names in part.items():
            found[column].update(names)
    return {column: tuple(sorted(names)) for column, names in found.items()}


def _categories(frame: pd.DataFrame) -> dict[str, list[str]]:
    return {name: cells.cat.categories.tolist() for name, cells in frame.items()}


def _as_read(column: Column, dtype: Any) -> Column:
    """Validation data must read a column as the training data turned out to have it."""
    if column.kind is not Kind.ANY:
        return column
    return replace(column, kind=Kind.TEXT if pd.api.types.is_string_dtype(dtype) else Kind.NUMBER)


def _up_to_best(booster: xgboost.Booster) -> xgboost.Booster:
    """Without the rounds after the best, so that every reader and the next warm start use the best."""
    if not Document.of(booster).is_additive:
        return booster
    best = booster[: booster.best_iteration + 1]
    best.set_attr(**booster.attributes())
    best.set_attr(**{attributes.STAGES: json.dumps(attributes.stages(best))})
    return best


def _outcome(booster: xgboost.Booster, place: str, history: History, dropped: int) -> str:
    facts = [counted(booster.num_boosted_rounds(), "round"), counted(booster.num_features(), "feature")]
    if (classes := attributes.classes(booster)) is not None:
        facts.append(f"classes {listing(classes)}")
    for name, metrics in history.items():
        facts += [f"{name}-{metric} {scores[-1 - dropped]:.6g}" for metric, scores in metrics.items()]
    return f"Saved {place}: {'; '.join(facts)}."
