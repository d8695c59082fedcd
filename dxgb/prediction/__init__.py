"""`predict`: a model applied to each partition, lazily."""

import math
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xgboost
from dask.base import is_dask_collection
from distributed import Client

from dxgb import config
from dxgb.data import tables
from dxgb.data.containers import as_column, as_table, has_index
from dxgb.data.dataset import Dataset, column_list
from dxgb.data.fields import MARGIN, NOUNS
from dxgb.data.graphs import Graph
from dxgb.data.schema import Schema, match_columns
from dxgb.driver.connection import current_client
from dxgb.errors import InputError, listing
from dxgb.model import attributes, configuration, dictionary
from dxgb.model.document import to_bytes
from dxgb.model.files import last_round, load_model, missing_value
from dxgb.prediction.lazy import Lazy
from dxgb.prediction.partition import MarginColumns, Predictor, predict_partition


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
    its index, or an array if it has none, as in Polars, or if a row's result has more than one dimension.
    A table's columns are taken by name, and others are ignored. A category that the model has not seen
    counts as a missing value. An estimator that stopped early, or a file saved by one, predicts with the
    rounds up to its best.

    `base_margin` is the name of a column, or a collection partitioned as `data` is. `missing` is by default
    the value that the model was trained with. With an asynchronous client, await the result.
    """
    booster = load_model(model)
    if isinstance(data, Dataset):
        missing = data.reading.missing if missing is None else missing
        margins = {**data.beside, **data.reading.named}.get(MARGIN)
        data, base_margin = _named_features(data, booster), margins if base_margin is None else base_margin
    table = as_table(data)
    options = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "iteration_range": (iteration_range[0], iteration_range[1] or last_round(model, booster)),
        "strict_shape": strict_shape,
    }
    booster = dictionary.migrated(booster)
    schema = dictionary.schema_of(booster)
    says_what_zeros_are = missing is not None and math.isnan(missing)
    missing = missing_value(model, booster) if missing is None else missing
    sparsity = None if says_what_zeros_are or missing == 0 else attributes.sparsity(booster)
    own_device = getattr(model, "device", None) or configuration.learner(booster)["generic_param"]["device"]
    device = config.setting("predict-device") or own_device
    predictor = Predictor(to_bytes(booster), schema, missing, sparsity, str(device))
    margin = _checked_margin(base_margin, table)
    table = _model_columns(table, schema, margin)
    found = current_client(client)
    if is_dask_collection(table):
        result = Lazy(predictor, table, margin, options, predictor.shape(booster, options)).build(found)
    else:
        result = predict_partition(table, margin, predictor, options, predictor.shape(booster, options), 0)
        result = result if has_index(table) else np.asarray(result)
    return _ready(result) if found and found.asynchronous else result


def _named_features(dataset: Dataset, booster: xgboost.Booster) -> Any:
    """Return a `Dataset`'s data with its `feature_names` applied.

    A frame's columns are renamed, and an array's are put in the model's order.
    """
    data, names = dataset.data, dataset.reading.feature_names
    if names is None:
        return data
    width = data.shape[1] if dataset.reading.columns is None else len(dataset.features)
    described = tables.describe(Schema(width), names, None)
    if dataset.reading.columns is not None:
        return data.rename(columns=dict(zip(dataset.features, names, strict=True)))
    known = Schema(booster.num_features(), tuple(booster.feature_names or ()))
    sources = match_columns(known, described, "The data")
    return data[:, sources] if isinstance(sources, list) else data


def _checked_margin(margin: Any, table: Any) -> Any:
    if margin is None:
        return None
    if isinstance(margin, str) or (isinstance(margin, list) and all(isinstance(n, str) for n in margin)):
        if absent := [name for name in column_list(margin) if name not in getattr(table, "columns", ())]:
            raise InputError(f"The data has no column {listing(absent)} for base_margin. Check the name.")
        return MarginColumns(tuple(column_list(margin)))
    margin = as_column(margin, NOUNS[MARGIN])
    indexed = isinstance(margin, dd.Series | dd.DataFrame)
    if isinstance(table, dd.DataFrame):
        if not indexed or margin.npartitions != table.npartitions:
            raise InputError(
                f"base_margin is a {type(margin).__name__} without the data's {table.npartitions} "
                "partitions. Make it a column and pass its name."
            )
        return margin
    if indexed and isinstance(table, pd.DataFrame):
        raise InputError("base_margin is a Dask collection and the data is local. Compute it first.")
    if not indexed and abs(np.shape(margin)[0] - table.shape[0]) > 0:  # an unknown length is NaN
        raise InputError(
            f"There are {table.shape[0]:,} rows but {np.shape(margin)[0]:,} base margins. Give one a row."
        )
    if isinstance(margin, pd.Series | pd.DataFrame) and not has_index(margin):
        return margin.to_numpy()
    if isinstance(margin, da.Array):
        Graph().add_collections({"features": table, MARGIN: margin})  # refuses separate shuffles
    return margin


def _model_columns(table: Any, schema: Schema, margin: Any) -> Any:
    """Return the table with the model's columns in the model's order, followed by any columns of margins."""
    if not hasattr(table, "columns"):
        match_columns(schema, Schema(table.shape[1]), "The data")
        return table
    margins = list(margin.names) if isinstance(margin, MarginColumns) else []
    features = [column for column in table.columns if column not in margins]
    columns = dict(zip(tables.column_names(table), table.columns, strict=True))
    names = tuple(name for name, column in columns.items() if column not in margins)
    match_columns(schema, Schema(len(features), names), "The data")
    wanted = ([columns[name] for name in schema.names] if schema.names else features) + margins
    return table if wanted == list(table.columns) else table[wanted]


async def _ready(result: Any) -> Any:
    return result
