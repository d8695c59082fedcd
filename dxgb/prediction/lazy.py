"""The tasks that apply a model to a Dask collection."""

import uuid
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.base import is_dask_collection
from dask.dataframe.utils import make_meta
from dask.delayed import Delayed
from distributed import Client

from dxgb.data.graphs import identity
from dxgb.data.loading import side_by_side
from dxgb.prediction.partition import Predictor, predict_partition

_GRAPH_BYTES = 8 * 2**20  # a larger model goes to the scheduler once, and not with each graph


@dataclass(frozen=True)
class Lazy:
    """One call of `predict` on a Dask collection. `shape` is that of one row's result."""

    predictor: Predictor
    table: Any
    margin: Any
    options: dict[str, Any]
    shape: tuple[int, ...]

    def build(self, client: Client | None) -> Any:
        name = f"dxgb-model-{uuid.uuid4().hex}"
        if client is None or len(self.predictor.raw) <= _GRAPH_BYTES:
            return self._map(dask.delayed(self.predictor, name=name, traverse=False))
        # A task and not a scattered object, which Dask could not compute again after losing its worker.
        with dask.config.set(
            {"distributed.admin.large-graph-warning-threshold": 2 * len(self.predictor.raw) + 2**30}
        ):
            return self._map(dask.delayed(client.submit(identity, self.predictor, key=name)))

    def _map(self, model: Delayed) -> Any:
        spread = self._over_frame if isinstance(self.table, dd.DataFrame) else self._over_array
        return spread(self.table, self.margin, model, (self.options, self.shape, 1))

    def _over_frame(self, table: Any, margin: Any, model: Delayed, fixed: tuple[Any, ...]) -> Any:
        lazy = is_dask_collection(margin)
        if len(self.shape) < 2:
            meta = predict_partition(make_meta(table), None if lazy else margin, self.predictor, *fixed)
            return dd.map_partitions(
                predict_partition, table, margin, model, *fixed, meta=meta, enforce_metadata=False
            )
        # Dask's optimiser would give the frame and the margins a shuffle each, with different row orders.
        frames = table.to_delayed(optimize_graph=not lazy)
        margins = margin.to_delayed(optimize_graph=False) if lazy else [margin] * len(frames)
        parts = (
            dask.delayed(predict_partition)(*p, model, *fixed) for p in zip(frames, margins, strict=True)
        )
        return da.concatenate([da.from_delayed(part, (np.nan, *self.shape), np.float32) for part in parts])

    def _over_array(self, table: Any, margin: Any, model: Delayed, fixed: tuple[Any, ...]) -> Any:
        if margin is not None:
            margin = da.asarray(margin)
            margin = margin.rechunk((table.chunks[0], *margin.shape[1:]))
        axes = "rabc"[: 1 + len(self.shape)]
        return da.blockwise(
            *(_predict_tiles, axes, table, "rx"),
            *(margin, None if margin is None else "ry"[: margin.ndim], model, None),
            fixed=fixed,
            new_axes=dict(zip(axes[1:], self.shape, strict=True)),
            align_arrays=False,
            meta=np.empty((0,) * len(axes), np.float32),
        )


def _predict_tiles(tiles: list[Any], margin: Any, predictor: Predictor, fixed: tuple[Any, ...]) -> Any:
    return predict_partition(
        side_by_side(tiles), margin[0] if isinstance(margin, list) else margin, predictor, *fixed
    )
