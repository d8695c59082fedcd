"""`predict`: a model applied to each partition, lazily."""

import threading
import uuid
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xgboost
from dask.base import is_dask_collection
from dask.delayed import Delayed
from distributed import Client

from dxgb.boosting import compat, dictionary
from dxgb.boosting.document import from_bytes, to_bytes
from dxgb.boosting.model_files import last_round, load_model, missing_value
from dxgb.cluster.connection import current_client
from dxgb.data import tables
from dxgb.data.dataset import Dataset, as_table, column_list
from dxgb.data.fields import MARGIN
from dxgb.data.loading import side_by_side
from dxgb.data.schema import Array, Recoder, Schema, match_columns
from dxgb.errors import InputError

_GRAPH_BYTES = 8 * 2**20  # a larger model is scattered; a smaller one in the graph survives any lost worker
_EXPLANATIONS = ("pred_leaf", "pred_contribs", "pred_interactions")


def predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    output_margin: bool = False,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
    base_margin: Any = None,
    missing: float | None = None,
) -> Any:
    """Predict for each row, in the rows' order. The options are those of `Booster.predict`.

    Dask input gives lazy output and local input local output. A frame gives a Series or a DataFrame with
    its index, or an array if a row's result has more than one dimension. A frame's columns are taken by
    name, and others are ignored. A category that the model has not seen counts as a gap. An estimator
    that stopped early, or a file saved by one, predicts with the rounds up to its best.

    `base_margin` is the name of a column, or a collection partitioned as `data` is. `missing` is by default
    the value that the model was trained with. With an asynchronous client, await the result.
    """
    if isinstance(data, Dataset):
        missing = data.reading.missing if missing is None else missing
        margins = {**data.beside, **data.reading.named}.get(MARGIN)
        data, base_margin = _named_features(data), margins if base_margin is None else base_margin
    table, booster = as_table(data), load_model(model)
    if hasattr(table, "columns") and _names_columns(base_margin):
        table, base_margin = table.drop(columns=base_margin), table[base_margin]
    options = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "iteration_range": (iteration_range[0], iteration_range[1] or last_round(model, booster)),
        "strict_shape": strict_shape,
    }
    schema = dictionary.schema_of(booster)
    predictor = Predictor(
        to_bytes(booster), schema, missing_value(model, booster) if missing is None else missing
    )
    table = _model_columns(table, schema)
    found = current_client(client)
    if is_dask_collection(table):
        lazy = _Lazy(predictor, table, base_margin, options, predictor.shape(booster, options))
        return lazy.build_later(found) if found and found.asynchronous else lazy.build(found)
    result = _predict_partition(table, base_margin, predictor, options, predictor.shape(booster, options), 0)
    return _ready(result) if found and found.asynchronous else result


class Predictor:
    """A model as it travels. Each worker parses it once, for all its partitions.

    Dask takes it for a small object, and so brings it to the partitions and not them to it.
    """

    def __init__(self, raw: bytes, schema: Schema, missing: float | None) -> None:
        self.raw, self.schema, self.missing = raw, schema, missing
        self._booster: xgboost.Booster | None = None
        self._parsing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.raw, self.schema, self.missing)

    def shape(self, booster: xgboost.Booster, options: dict[str, Any]) -> tuple[int, ...]:
        """Of one row's result. XGBoost refuses bad options here, before any task runs."""
        try:
            with xgboost.config_context(verbosity=0):
                row = xgboost.DMatrix(np.full((1, self.schema.width), np.nan), nthread=1)
                return tuple(booster.predict(row, validate_features=False, **options).shape[1:])
        except (xgboost.core.XGBoostError, ValueError) as error:
            rounds = booster.num_boosted_rounds()
            raise InputError(
                f"The model, of {rounds} rounds, cannot predict that: {compat.plain_message(error)}"
            ) from None

    def __call__(self, table: Any, margin: Any, options: dict[str, Any], threads: int) -> Array:
        with self._parsing:
            if self._booster is None:
                self._booster = from_bytes(self.raw)
                self._booster.set_param({"nthread": threads})
                self._linear = compat.is_linear(self._booster)
        values, schema = tables.encode(table, self.missing)
        values = Recoder(self.schema, schema, self.missing)(values)
        margin = None if margin is None else tables.numbers(margin)
        if self._linear or any(options[name] for name in _EXPLANATIONS):
            matrix = xgboost.DMatrix(values, base_margin=margin, nthread=threads)
            return self._booster.predict(matrix, validate_features=False, **options)
        return np.asarray(
            self._booster.inplace_predict(
                values,
                iteration_range=options["iteration_range"],
                predict_type="margin" if options["output_margin"] else "value",
                base_margin=margin,
                validate_features=False,
            )
        )


@dataclass(frozen=True)
class _Lazy:
    predictor: Predictor
    table: Any
    margin: Any
    options: dict[str, Any]
    shape: tuple[int, ...]

    def build(self, client: Client | None) -> Any:
        if client is not None and len(self.predictor.raw) > _GRAPH_BYTES:
            return self._map(dask.delayed(client.scatter(self.predictor, broadcast=True, hash=False)))
        return self._map(self._in_graph())

    async def build_later(self, client: Client) -> Any:
        if len(self.predictor.raw) > _GRAPH_BYTES:
            return self._map(dask.delayed(await client.scatter(self.predictor, broadcast=True, hash=False)))
        return self._map(self._in_graph())

    def _in_graph(self) -> Delayed:
        model: Delayed = dask.delayed(self.predictor, name=f"dxgb-model-{uuid.uuid4().hex}", traverse=False)
        return model

    def _map(self, model: Delayed) -> Any:
        table, margin, fixed = self.table, self.margin, (self.options, self.shape, 1)
        if isinstance(table, dd.DataFrame):
            if not (margin is None or isinstance(margin, dd.Series | dd.DataFrame)):
                raise InputError(
                    f"base_margin is a {type(margin).__name__}, which has no partitions. Pass the name of a "
                    "column, or a Dask Series that is partitioned as the data is."
                )
            if len(self.shape) < 2:
                meta = _predict_partition(table._meta, None, self.predictor, *fixed)
                return dd.map_partitions(
                    _predict_partition, table, margin, model, *fixed, meta=meta, enforce_metadata=False
                )
            margins = [None] * table.npartitions if margin is None else margin.to_delayed()  # type: ignore[no-untyped-call]
            parts = (
                dask.delayed(_predict_partition)(*p, model, *fixed)
                for p in zip(table.to_delayed(), margins, strict=True)
            )
            return da.concatenate(
                [da.from_delayed(part, (np.nan, *self.shape), np.float32) for part in parts]
            )
        if margin is not None:
            margin = da.asarray(margin)
            margin = margin.rechunk((table.chunks[0], *margin.shape[1:]))
        axes = "rabc"[: 1 + len(self.shape)]
        return da.blockwise(
            *(
                _predict_tiles,
                axes,
                table,
                "rx",
                margin,
                None if margin is None else "ry"[: margin.ndim],
                model,
                None,
            ),
            fixed=fixed,
            new_axes=dict(zip(axes[1:], self.shape, strict=True)),
            align_arrays=False,
            meta=np.empty((0,) * len(axes), np.float32),
        )


def _named_features(dataset: Dataset) -> Any:
    reading = dataset.reading
    if reading.feature_names is None or reading.columns is None:
        return dataset.data
    fields = column_list(*reading.named.values())
    features = [column for column in reading.columns if column not in fields]
    return dataset.data.rename(columns=dict(zip(features, reading.feature_names, strict=False)))


def _names_columns(given: Any) -> bool:
    return isinstance(given, str) or (
        isinstance(given, list) and all(isinstance(name, str) for name in given)
    )


def _model_columns(table: Any, schema: Schema) -> Any:
    if not hasattr(table, "columns"):
        match_columns(schema, Schema(table.shape[1]), "The data")
        return table
    columns = dict(zip(tables.column_names(table), table.columns, strict=True))
    match_columns(schema, Schema(len(table.columns), tuple(columns)), "The data")
    wanted = [columns[name] for name in schema.names] if schema.names else list(table.columns)
    return table if wanted == list(table.columns) else table[wanted]


def _predict_tiles(tiles: list[Any], margin: Any, predictor: Predictor, fixed: tuple[Any, ...]) -> Any:
    return _predict_partition(
        side_by_side(tiles), margin[0] if isinstance(margin, list) else margin, predictor, *fixed
    )


def _predict_partition(
    table: Any,
    margin: Any,
    predictor: Predictor,
    options: dict[str, Any],
    shape: tuple[int, ...],
    threads: int,
) -> Any:
    rows = table.shape[0]
    if (
        isinstance(table, pd.DataFrame)
        and isinstance(margin, pd.Series | pd.DataFrame)
        and not table.index.equals(margin.index)
    ):
        raise InputError(
            "The index of base_margin is not that of the data. Make it a column and pass its name."
        )
    result = predictor(table, margin, options, threads) if rows else np.empty(0, np.float32)
    result = result.reshape(rows, *shape)
    if not isinstance(table, pd.DataFrame) or len(shape) > 1:
        return result
    if not shape:
        return pd.Series(result, table.index, name="prediction")
    names = (
        [*(predictor.schema.names or tables.column_names(table)), "bias"]
        if options["pred_contribs"]
        else None
    )
    return pd.DataFrame(result, table.index, names)


async def _ready(result: Any) -> Any:
    return result
