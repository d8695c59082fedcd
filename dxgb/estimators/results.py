"""Handling results that may be awaitable, and predictions that may be lazy."""

from collections.abc import Callable, Mapping
from inspect import iscoroutine
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from dask.dataframe.utils import make_meta
from distributed import Client

from dxgb.data.block import join
from dxgb.data.dataset import Dataset
from dxgb.data.fields import LABEL, check_filled
from dxgb.data.schema import Array
from dxgb.driver import connection
from dxgb.driver.loading import load


def then(result: Any, step: Callable[[Any], Any]) -> Any:
    """`step(result)`, or a coroutine for that if `result` is one. Dask's collections, too, are awaitable."""

    async def later() -> Any:
        following = step(await result)
        return await following if iscoroutine(following) else following

    return later() if iscoroutine(result) else step(result)


def map_rows(function: Callable[[Array], Array], values: Any, *, as_array: bool = False) -> Any:
    """Apply a function of arrays. A Dask frame keeps its index, unless `as_array`."""
    if isinstance(values, dd.Series | dd.DataFrame):
        if not as_array:
            meta = _on_frame(make_meta(values), function)
            return dd.map_partitions(_on_frame, values, function, meta=meta, enforce_metadata=False)
        values = values.to_dask_array()
    if not isinstance(values, da.Array):
        return function(np.asarray(values))
    meta = function(np.empty((0, *values.shape[1:]), values.dtype))
    axes = "rb"[: meta.ndim]
    return da.blockwise(
        *(function, axes, values, "ra"[: values.ndim]),
        new_axes=dict(zip(axes[1:], meta.shape[1:], strict=True)),
        concatenate=True,
        meta=meta,
    )


def collect(client: Client | None, predictions: Any, fields: Mapping[str, Any], as_classes: bool) -> Any:
    """Bring predictions and their rows' fields to the client as arrays, paired as `train` would pair them."""
    fields = {name: column for name, column in fields.items() if column is not None}
    if not any(map(is_dask_collection, (predictions, *fields.values()))):
        for name, column in fields.items():
            check_filled(name, column, 0)
        return np.asarray(predictions), {name: np.asarray(column) for name, column in fields.items()}
    flat = predictions.ndim == 1
    table = predictions[:, None] if flat and isinstance(predictions, da.Array | np.ndarray) else predictions

    async def gather(client: Client) -> tuple[Array, dict[str, Array]]:
        with Dataset(table, classes="infer" if as_classes else None) as dataset:
            dataset.add_fields(fields)
            loaded = await load(client, dataset, points=0)
            contents = loaded.summary.contents
            block = join(await client.gather(loaded.survey.blocks), 0, contents.schema, contents.classes)
        arrays = block.read_fields()
        if block.classes is not None:
            arrays[LABEL] = np.array(block.classes.tolist())[arrays[LABEL].astype(np.intp)]
        return block.values()[:, 0] if flat else block.values(), arrays

    return connection.run(client, gather)


def _on_frame(frame: Any, function: Callable[[Array], Array]) -> Any:
    result = function(frame.to_numpy())
    return (
        pd.Series(result, frame.index, name="prediction")
        if result.ndim == 1
        else pd.DataFrame(result, frame.index)
    )
